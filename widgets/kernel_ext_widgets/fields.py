"""Text fields whose text reaches the kernel together with the click that submits it.

A page sends one change of a widget at a time, and holds back the next until the kernel has taken
that. So while the kernel is busy, an ordinary click overtakes the latest edit. Here the page turns
the click into a change of the field itself, which cannot arrive before the text that it goes with.
"""

from collections.abc import Callable
from typing import Any

import ipywidgets
from traitlets import Bool, HasTraits, Unicode

from kernel_ext.values.base import Json
from kernel_ext_widgets.parts import Press, Text, Textarea


class _Submits(HasTraits):
    """A field has a flag for each of the three buttons that may submit it."""

    first = Bool().tag(sync=True)
    second = Bool().tag(sync=True)
    third = Bool().tag(sync=True)
    shown = Unicode().tag(sync=True)  # each page copies `value` here, whoever has changed it
    value: str

    def __init__(self, value: str = "", **traits: Any) -> None:
        super().__init__(**traits, value=value, shown=value, continuous_update=False)
        self.texts: dict[str, str] = {}  # what each page shows, once that has changed
        self._page = ""  # the page whose message is being handled
        self._submitted: str | None = None
        self._buttons: dict[str, Press] = {}  # by flag
        self._link = ipywidgets.jsdlink((self, "value"), (self, "shown"))

    @property
    def text(self) -> str:
        """During a click, the clicking page's text, which may lack another page's edit."""
        return self.value if self._submitted is None else self._submitted

    def button(self, label: str, clicked: Callable[[], None], classes: str = "") -> Press:
        flag = ("first", "second", "third")[len(self._buttons)]
        self._buttons[flag] = _Submit(self, flag, label, clicked, classes)
        return self._buttons[flag]

    def _handle_msg(self, msg: Json) -> None:
        """ipywidgets has no public way to tell which page a change comes from."""
        self._page = msg["header"].get("session", "")
        super()._handle_msg(msg)  # type: ignore[misc]

    def set_state(self, sync_data: Json) -> None:
        if (text := sync_data.get("value", sync_data.get("shown"))) is not None:
            self.texts[self._page] = text
        if "value" in sync_data:
            super().set_state({"value": text})  # type: ignore[misc]
        for flag, button in self._buttons.items():
            if sync_data.get(flag) and not button.disabled:
                self._submitted = self.texts.get(self._page, self.shown)
                try:
                    button.click()
                finally:
                    self._submitted = None

    def close(self) -> None:
        self._link.close()
        super().close()  # type: ignore[misc]


class Line(_Submits, Text):
    pass


class Editor(_Submits, Textarea):
    pass


class _Submit(Press):
    def __init__(
        self, field: Any, flag: str, label: str, clicked: Callable[[], None], classes: str
    ) -> None:
        super().__init__(label, clicked, classes)
        self._field = field
        self._link = ipywidgets.jsdlink((self, "value"), (field, flag))

    def pressed(self) -> None:
        # A page never holds back a first edit. So if no edit has come, the click need not wait.
        if not self._field.texts and not self.disabled:
            self.click()

    def close(self) -> None:
        self._link.close()
        super().close()
