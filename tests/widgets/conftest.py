import json
from html.parser import HTMLParser

import comm
import ipywidgets
import pytest
from comm.base_comm import BaseComm
from ipywidgets.widgets import widget as registry

from kernel_ext.values.undo import Forecast
from kernel_ext_widgets.actions import Actions

ENVELOPE = 750  # bytes of a message's header, parent header and signature


class Front:
    """What a front end would be sent and would draw, and what its clicks ask for."""

    def __init__(self):
        self.sent = []
        self.open = set()
        self.answers = []
        self.cancelled = []
        self.edits = []
        self.told = []
        self.actions = Actions(
            lambda card, answer: self.answers.append((card, answer)),
            self.cancelled.append,
            lambda card, code: Forecast([name for name in ("df", "x") if f"{name} =" in code]),
            lambda card, text: self.edits.append((card, text)),
            lambda task, text, ticket: self.told.append((task, text)),
            True,
        )

    @property
    def bytes(self):
        return sum(len(message.encode()) + ENVELOPE for message in self.sent)

    def widgets(self, view, kind=ipywidgets.Widget):
        def walk(widget):
            yield widget
            for child in getattr(widget, "children", ()):
                yield from walk(child)

        return [w for w in walk(registry._instances[view.model_id]) if isinstance(w, kind)]

    def html(self, view):
        pieces = self.widgets(view, (ipywidgets.HTML, ipywidgets.HTMLMath))
        return "\n".join(piece.value for piece in pieces if not piece.value.startswith("<style"))

    def text(self, view):
        pieces = []
        parser = HTMLParser()
        parser.handle_data = pieces.append
        parser.feed(self.html(view))
        parser.close()
        return "".join(pieces)

    def labels(self, view):
        return [button.description for button in self.widgets(view, ipywidgets.Button)]

    def click(self, view, label, nth=0):
        buttons = self.widgets(view, ipywidgets.Button)
        [button for button in buttons if button.description == label][nth].click()


@pytest.fixture
def front(monkeypatch):
    front = Front()

    class Recorded(BaseComm):
        def publish_msg(self, msg_type, data=None, metadata=None, buffers=None, **keys):
            front.sent.append(json.dumps(data, ensure_ascii=False))
            if msg_type == "comm_open":
                front.open.add(self.comm_id)
            elif msg_type == "comm_close":
                front.open.discard(self.comm_id)

    monkeypatch.setattr(comm, "create_comm", Recorded)
    yield front
    ipywidgets.Widget.close_all()
