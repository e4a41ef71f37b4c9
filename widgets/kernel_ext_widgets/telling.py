"""The field in which the user tells an open turn something. `telling.js` is its page's half.

A stock text field will not do. Only the kernel could empty it, and a page holds back a widget's
second change while the kernel is busy. So the field is plain HTML, and its script hands each
message to a hidden widget, a carrier. The kernel answers with a new one, which is not held back.
"""

import threading
from collections.abc import Callable
from html import escape
from importlib.resources import files

import msgspec

from kernel_ext.values.base import Json
from kernel_ext_widgets.parts import Box, Html, Text

_SOURCE = files(__package__).joinpath("telling.js").read_text(encoding="utf-8")
_SCRIPT = " ".join(line.strip() for line in _SOURCE.splitlines() if "//" not in line)
_HINT = "Tell the agent something while it works"
# The script shows the form. Without the script, submitting it would reload the page.
_FORM = (
    f'<style onload="{escape(_SCRIPT)} connect(this.nextElementSibling)"></style><form hidden>'
    f'<input placeholder="{_HINT}" aria-label="{_HINT}" autocomplete="off"><button>Tell</button>'
    "</form>"
)


class TellField:
    """Owns the form and its carriers, and passes each message on once, from any thread."""

    def __init__(self, root: Box, tell: Callable[[str, str], None]) -> None:
        """`tell` takes a message's text and ticket."""
        self._root, self._tell = root, tell
        self._lock = threading.Lock()
        self._taken: list[str] = []  # tickets
        self._confirmed = 0  # how many of them the newest carrier names
        carrier = _Carrier(self._take, "")
        self._carriers = {carrier.model_id}
        root.children += (Html("kx-tell", value=_FORM), carrier)

    def confirm(self) -> None:
        """Let the pages know which messages have arrived, if any have since the last call."""
        if len(taken := self._taken.copy()) > self._confirmed:
            self._confirmed, carrier = len(taken), _Carrier(self._take, " ".join(taken))
            self._carriers.add(carrier.model_id)
            self._root.children += (carrier,)

    def action_for(self, message: Json) -> Callable[[], None] | None:
        """What to do about the content of a comm message, if that comes from this field."""
        if message.get("comm_id") not in self._carriers:
            return None
        return lambda: self._take(message["data"].get("state", {}))

    def _take(self, state: Json) -> None:
        """A carrier's value lists all the messages that its page has not seen confirmed."""
        messages = msgspec.json.decode(state.get("value") or "[]", type=list[tuple[str, str]])
        with self._lock:
            for ticket, text in messages:
                if ticket not in self._taken:
                    self._taken.append(ticket)
                    self._tell(text, ticket)


class _Carrier(Text):
    def __init__(self, take: Callable[[Json], None], confirmed: str) -> None:
        super().__init__(placeholder=confirmed, continuous_update=False)
        self._take = take

    def set_state(self, sync_data: Json) -> None:
        """Nothing is kept or echoed: the text is not masked yet, and widget state can be saved."""
        self._take(sync_data)
