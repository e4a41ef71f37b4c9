"""Text fields whose text reaches the kernel together with the click that submits it.

A page sends one change of a widget at a time, and holds back the next until the kernel has taken
that. So while the kernel is busy, an ordinary click overtakes the latest edit. Here the page turns
the click into a change of the field itself, which cannot arrive before the text that it goes with.
"""

from collections.abc import Callable
from typing import Any

import ipywidgets
from traitlets import Bool, HasTraits

from kernel_ext.values.base import Json
from kernel_ext_widgets.parts import Press, Text, Textarea


class _Submits(HasTraits):
    """A field has a flag for each of the two buttons that may submit it."""

    first = Bool().tag(sync=True)
    second = Bool().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits, continuous_update=False)
        self.typed_in = False
        self._buttons: dict[str, Press] = {}  # by flag

    def button(self, label: str, clicked: Callable[[], None], classes: str = "") -> Press:
        flag = ("first", "second")[len(self._buttons)]
        self._buttons[flag] = _Submit(self, flag, label, clicked, classes)
        return self._buttons[flag]

    def set_state(self, sync_data: Json) -> None:
        if "value" in sync_data:
            self.typed_in = True
            super().set_state({"value": sync_data["value"]})  # type: ignore[misc]
        for flag, button in self._buttons.items():
            if sync_data.get(flag) and not button.disabled:
                button.click()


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
        # A first edit is never held back. So if none has come, there is none to wait for.
        if not self._field.typed_in and not self.disabled:
            self.click()

    def close(self) -> None:
        self._link.close()
        super().close()
