"""The stock widgets that views are made of, at one comm each."""

import re
from collections.abc import Callable, Iterable, Iterator
from html import escape
from importlib.resources import files
from itertools import count
from typing import Any

import ipywidgets
from traitlets import Bool, Unicode

from kernel_ext.values.base import Json
from kernel_ext_widgets import closed

_SOURCE = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
_CSS = " ".join(re.sub(r"/\*.*?\*/", "", _SOURCE).split())
_BOX_SIZE = 8
# Without this script, a key on a focused button is taken for a command, such as "cut the cell".
# JupyterLab listens as the event bubbles. Notebook 7 listens before that, but heeds the attribute.
_KEEP_KEYS = """
    const view = this.closest('.kx');
    if (!view) return;
    view.onkeydown = event => { if (!event.ctrlKey && !event.metaKey) event.stopPropagation() };
    view.addEventListener('focusin', ({ target }) =>
        target.toggleAttribute('data-lm-suppress-shortcuts', target.matches('button')));
"""


class _Bare:
    """Drops the layout and style widgets that each widget would open: the style sheet does both."""

    layout = style = None
    comm: Any

    def __init__(self, classes: str = "", **traits: Any) -> None:
        super().__init__(**traits | {"_dom_classes": classes.split()})

    def close(self) -> None:
        if self.comm is not None:
            closed.recent.append(self.comm.comm_id)
        super().close()  # type: ignore[misc]


class Html(_Bare, ipywidgets.HTML):  # type: ignore[misc]
    pass


class MathHtml(_Bare, ipywidgets.HTMLMath):  # type: ignore[misc]
    pass


class Output(_Bare, ipywidgets.Output):  # type: ignore[misc]
    pass


class Toggle(_Bare, ipywidgets.ToggleButton):  # type: ignore[misc]
    pass


class Text(_Bare, ipywidgets.Text):  # type: ignore[misc]
    pass


class Textarea(_Bare, ipywidgets.Textarea):  # type: ignore[misc]
    pass


class Button(_Bare, ipywidgets.Button):  # type: ignore[misc]
    def __init__(self, label: str, clicked: Callable[[], None], classes: str = "") -> None:
        super().__init__(classes, description=label)
        self.on_click(lambda _: clicked())


class Press(Button):
    """A button that the page draws as pressed until the kernel has dealt with the click.

    The page needs no kernel for that, so it works while the kernel is busy. In the page, the click
    is a change of `value`, which a widget link can pass on to another widget.
    """

    _view_name = Unicode("ToggleButtonView").tag(sync=True)
    value = Bool().tag(sync=True)
    tooltip = Unicode().tag(sync=True)  # this view would show a missing one as "null"

    def __init__(self, label: str, clicked: Callable[[], None], classes: str = "") -> None:
        super().__init__(label, clicked, f"kx-press {classes}")

    def set_state(self, sync_data: Json) -> None:
        """A press is neither kept nor echoed, or another page would take it for its own."""
        if sync_data.get("value"):
            self.pressed()

    def pressed(self) -> None:
        self.click()

    def release(self) -> None:
        self.send_state("value")

    def is_pressed_by(self, message: Json) -> bool:
        """Whether the content of a comm message is a click on this button."""
        if self.comm is None or message.get("comm_id") != self.comm.comm_id:
            return False
        data = message["data"]
        return bool(data.get("state", {}).get("value") or data.get("content") == {"event": "click"})


class Box(_Bare, ipywidgets.Box):  # type: ignore[misc]
    """A box that closes its children with itself."""

    children: tuple[ipywidgets.Widget, ...]

    def __init__(
        self, classes: str, children: Iterable[ipywidgets.Widget] = (), model_id: str | None = None
    ) -> None:
        super().__init__(classes, children=tuple(children), model_id=model_id)

    def hold(self, children: Iterable[ipywidgets.Widget]) -> None:
        """Show these children, and close those that are no longer among them."""
        before, self.children = self.children, tuple(children)
        for child in set(before) - set(self.children):
            child.close()

    def close(self) -> None:
        super().close()
        for child in self.children:
            child.close()


class Column:
    """Widgets one below another, in boxes of a few, since a change resends all a box's children."""

    def __init__(self, classes: str = "") -> None:
        self.widget = Box(f"kx-column {classes}")
        self._vacancies = _vacancies(self.widget)
        self._homes: dict[ipywidgets.Widget, Box] = {}

    def append(self, widget: ipywidgets.Widget) -> None:
        home = self._homes[widget] = next(self._vacancies)
        home.children += (widget,)

    def remove(self, widget: ipywidgets.Widget) -> None:
        home = self._homes.pop(widget)
        home.hold(child for child in home.children if child is not widget)


def _vacancies(box: Box) -> Iterator[Box]:
    """Give the box for each next widget. Each box that continues the column holds deeper trees."""
    for depth in count():
        yield from _tree(box, depth)
        box = _box_in(box)


def _tree(box: Box, depth: int) -> Iterator[Box]:
    for _ in range(_BOX_SIZE):
        yield from _tree(_box_in(box), depth - 1) if depth else [box]


def _box_in(box: Box) -> Box:
    box.children += (inner := Box("kx-more"),)
    return inner


def rich_output(shown: Json) -> Output | Html:
    """Draw a display. The last front end of ipywidgets 7 fails on every `Output` widget."""
    if not ipywidgets.__version__.startswith("7."):
        return Output("kx-output", outputs=(shown,))
    if picture := shown["data"].get("image/png"):
        return Html("kx-output", value=f'<img src="data:image/png;base64,{escape(str(picture))}">')
    text = escape(str(shown["data"].get("text/plain", "")))
    return Html("tex2jax_ignore", value=f'<pre class="kx-stream">\n{text}</pre>')


def style_sheet() -> Html:
    return Html("kx-hidden", value=f'<style onload="{escape(_KEEP_KEYS)}">{_CSS}</style>')
