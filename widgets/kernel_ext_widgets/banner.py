"""Open cards on a page that has lost their cell's output, as one reloaded before it was saved."""

import functools
import threading
from collections.abc import Sequence
from importlib.resources import files
from importlib.util import find_spec
from typing import Any

import traitlets

from kernel_ext.values.cards import Card
from kernel_ext_widgets.actions import Actions
from kernel_ext_widgets.cards import CardsView


def available() -> bool:
    return find_spec("anywidget") is not None


class Banner:
    """Owns a hidden widget whose script shows, in a corner, the open cards that a page lacks.

    A page runs the script when it restores the kernel's widgets. The widget exists only while a
    card is open, and the cards are drawn only once a page reports that it lacks them.
    """

    def __init__(self, actions: Actions, notebook: str) -> None:
        self._actions = actions
        self._notebook = notebook
        self._lock = threading.Lock()
        self._cards: Sequence[Card] = ()
        self._lookout: Any = None
        self._view: CardsView | None = None

    def show(self, cards: Sequence[Card]) -> None:
        with self._lock:
            self._cards = tuple(cards)
            if not cards:
                self._take_down()
                return
            roots = sorted({card.root for card in cards})
            if self._lookout is None:
                self._lookout = _lookout_class()(notebook=self._notebook, roots=roots)
                self._lookout.on_msg(self._missed)
            self._lookout.roots = roots
            if self._view:
                self._view.show(cards)

    def close(self) -> None:
        self.show(())

    def _missed(self, *_: object) -> None:
        with self._lock:
            if self._lookout and self._view is None:
                self._view = CardsView(self._actions)
                self._view.show(self._cards)
                self._lookout.view = self._view.model_id

    def _take_down(self) -> None:
        if self._lookout:
            self._lookout.close()
        if self._view:
            self._view.close()
        self._lookout = self._view = None


@functools.cache
def _lookout_class() -> Any:
    import anywidget

    class Lookout(anywidget.AnyWidget):
        _esm = files(__package__).joinpath("banner.js").read_text(encoding="utf-8")
        layout = None
        notebook = traitlets.Unicode().tag(sync=True)
        roots = traitlets.List(traitlets.Int()).tag(sync=True)
        view = traitlets.Unicode().tag(sync=True)

    return Lookout
