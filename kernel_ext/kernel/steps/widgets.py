"""Widgets in a step. Their state lives on after they are displayed, and only a page can draw it.

So each gets its last state as plain text when the step ends, for the model and the saved notebook.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.outputs.bundles import PICTURES, WIDGET_VIEW, Emit, Json, without_markup, words
from kernel_ext.outputs.collector import TEXT_CHARACTERS, Collector
from kernel_ext.outputs.text import NoMask

_BAR_CHARACTERS = 10
_SYNC_SECONDS = 0.2


class WidgetOutputs:
    """Owns a step's displayed widgets, and routes outputs to `Output` widgets as a page does."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._displayed: dict[str, tuple[Any, Json]] = {}  # a widget and its bundle, by display id
        self._areas: list[_Area] = []
        self._entered: list[_Area] = []

    def watch(self, shell: Any, patches: Patches) -> None:
        """See `with output:` begin and end as a page does, by the `msg_id` that it sends."""
        session: Any = getattr(getattr(shell, "kernel", None), "session", None)
        if session is None:
            return
        send = session.send

        def notice(
            stream: Any, msg_or_type: Any, content: Any = None, *args: Any, **kw: Any
        ) -> Any:
            sent = send(stream, msg_or_type, content, *args, **kw)
            with suppress(KeyError, TypeError):  # it is any other message
                self._on_msg_id(content["comm_id"], content["data"]["state"]["msg_id"])
            return sent

        patches.divert(session, "send", notice)

    def emit(self, msg_type: str, content: Json) -> None:
        if self._entered and msg_type not in ("error", "update_display_data"):
            self._entered[-1].add(msg_type, content)
            return
        if msg_type != "stream" and "data" in content:
            content = self._followed(content)
        self._emit(msg_type, content)

    def finish(self) -> None:
        """Bring the displays up to date, and show what went to an `Output` elsewhere."""
        self._entered.clear()
        for area in self._areas:
            area.sync()
        seen: list[Any] = []
        for display_id, (widget, data) in list(self._displayed.items()):
            with suppress(Exception):  # a third-party widget that raises keeps its first text
                seen += _leaves(widget)
                content = {
                    "data": _last_state(widget, data),
                    "transient": {"display_id": display_id},
                }
                self._emit("update_display_data", content)
        for area in self._areas:
            if area.widget not in seen:
                for output in area.collector.outputs:
                    self._emit(output["output_type"], output)

    def _followed(self, content: Json) -> Json:
        """Give a widget's display an id, by which `finish` can update it."""
        display_id = (content.get("transient") or {}).get("display_id")
        if (widget := _viewed(content["data"])) is None:
            self._displayed.pop(display_id or "", None)
            return content
        display_id = display_id or widget.model_id
        self._displayed[display_id] = widget, content["data"]
        return {**content, "transient": {"display_id": display_id}}

    def _on_msg_id(self, model_id: str, msg_id: str) -> None:
        if not _is(widget := _find(model_id), "Output"):
            return
        area = next((each for each in self._areas if each.is_current(widget)), None)
        if msg_id and area is None:
            self._areas.append(area := _Area(widget))
        if msg_id and area:
            self._entered.append(area)
        for left in [each for each in self._entered if not msg_id and each.widget is widget]:
            self._entered.remove(left)
            left.sync()


class _Area:
    """What the step has written inside one `Output` widget."""

    def __init__(self, widget: Any) -> None:
        self.widget = widget
        self.collector = Collector(TEXT_CHARACTERS, NoMask())
        self._earlier = self._synced = widget.outputs
        self._synced_at = 0.0

    def is_current(self, widget: Any) -> bool:
        """False once other code has set the outputs, as `append_stdout` does."""
        return widget is self.widget and widget.outputs is self._synced

    def add(self, msg_type: str, content: Json) -> None:
        self.collector.add(msg_type, content)
        if msg_type == "clear_output":
            self._earlier = ()
        if time.monotonic() - self._synced_at > _SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        self._synced_at = time.monotonic()
        if self.is_current(self.widget):
            self.widget.outputs = (*self._earlier, *self.collector.outputs)
            self._synced = self.widget.outputs


def _last_state(widget: Any, data: Json) -> Json:
    """The bundle that a widget's display is left with. A finished progress bar is only text."""
    if widget.comm is None:
        return {}
    if _is_foreign(widget) and not _is(widget, "Box"):
        return data
    leaves = list(_leaves(widget))
    text = {"text/plain": _describe(widget) or data.get("text/plain", "")}
    bars = [leaf for leaf in leaves if _is_bar(leaf)]
    if bars and all(_is_finished(leaf) if leaf in bars else _is_label(leaf) for leaf in leaves):
        return text
    shown = [out.get("data", {}) for leaf in leaves if _is(leaf, "Output") for out in leaf.outputs]
    pictures = {kind: each[kind] for each in shown for kind in PICTURES if kind in each}
    return {**data, **pictures, **text}


def _describe(widget: Any, *, in_row: bool = False) -> str:
    if _is(widget, "Box"):
        is_row = _is(widget, "HBox")
        parts = (_describe(child, in_row=is_row) for child in widget.children)
        return (" " if is_row else "\n").join(filter(None, parts))
    if _is(widget, "Output"):
        return "\n".join(filter(None, map(_describe_output, widget.outputs)))
    if _is_label(widget):
        value = widget.value if _is(widget, "Label") else without_markup(widget.value)
        return f"{widget.description} {value}".strip()
    if _is_bar(widget) and in_row and not widget.description:
        share = (widget.value - widget.min) / (widget.max - widget.min or 1)
        return f"|{'█' * int(share * _BAR_CHARACTERS):{_BAR_CHARACTERS}}|"
    return f"<{type(widget).__name__}>" if _is_foreign(widget) else repr(widget)


def _describe_output(output: Json) -> str:
    data = output.get("data")
    if data is None:
        return str(output.get("text") or "\n".join(output.get("traceback", ()))).rstrip("\n")
    if (widget := _viewed(data)) is not None:
        return _describe(widget)
    return str(data.get("text/plain", "")) if data.keys() & PICTURES else words(data)


def _leaves(widget: Any) -> Iterator[Any]:
    if _is(widget, "Box"):
        for child in widget.children:
            yield from _leaves(child)
    else:
        yield widget


def _viewed(data: Json) -> Any:
    view = data.get(WIDGET_VIEW) if isinstance(data, dict) else None
    return _find(view.get("model_id")) if isinstance(view, dict) else None


def _find(model_id: object) -> Any:
    """Give the open widget with this id, or None."""
    if ipywidgets := sys.modules.get("ipywidgets"):
        found = ipywidgets.widget_serialization["from_json"](f"IPY_MODEL_{model_id}", None)
        return found if _is(found, "Widget") else None
    return None


def _is(widget: object, *classes: str) -> bool:
    ipywidgets = sys.modules.get("ipywidgets")
    return bool(ipywidgets) and isinstance(widget, tuple(getattr(ipywidgets, c) for c in classes))


def _is_foreign(widget: object) -> bool:
    """Whether another library defines it. Such a widget's `repr` may hold all of its data."""
    return not type(widget).__module__.startswith(("ipywidgets.", "__main__"))


def _is_label(widget: object) -> bool:
    return _is(widget, "HTML", "HTMLMath", "Label")


def _is_bar(widget: object) -> bool:
    return _is(widget, "IntProgress", "FloatProgress")


def _is_finished(bar: Any) -> bool:
    """tqdm marks a bar that was cut short as "danger", and one with no known end as "info"."""
    is_full = bar.value >= bar.max and bar.bar_style != "info"
    return bool(is_full or bar.bar_style in ("success", "danger"))
