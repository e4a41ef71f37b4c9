"""A Plotly figure in words: its titles, axes and traces."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import Any

from kernel_ext.outputs.charts.specs import MOST_PARTS, decode, in_brief, title
from kernel_ext.values.text import count

_MIME_TYPE = "application/vnd.plotly.v1+json"
_CALL = re.compile(r'Plotly\.newPlot\(\s*"[^"]*",\s*(?=\[)')
_AXIS = re.compile(r"[xyz]axis\d*")
_ARRAYS = (
    "x", "y", "z", "r", "theta", "a", "b", "c", "lat", "lon", "locations", "labels", "parents",
    "values", "open", "high", "low", "close", "q1", "median", "q3", "value",
)  # fmt: skip
_FORMATS: dict[str, Any] = {
    "i1": "b", "u1": "B", "u1c": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "f4": "f",
    "f8": "d",
}  # fmt: skip


def describe(data: dict[str, Any]) -> str:
    """Describe the figure in a MIME bundle. Give nothing if it holds none."""
    figure, page = data.get(_MIME_TYPE), data.get("text/html")
    if isinstance(figure, str):  # as a page sends it
        figure = _from_json(figure)
    if not figure and isinstance(page, str) and (call := _CALL.search(page)):
        figure = _from_call(page, call.end())
    return f"[The user sees a {in_words(figure)}]" if figure else ""


def in_words(figure: dict[str, Any]) -> str:
    traces, layout = figure.get("data") or [], figure.get("layout") or {}
    name = title(layout.get("title"))
    lines = [f"Plotly figure{f' titled {name}' if name else ''}.", *_layout(layout)]
    lines += (f"Trace {n}: {_trace(trace)}" for n, trace in enumerate(traces[:MOST_PARTS], 1))
    if rest := traces[MOST_PARTS:]:
        names = in_brief([trace.get("name") for trace in rest])
        lines.append(f"{count(len(rest), 'more trace')}, named: {names}")
    if frames := figure.get("frames"):
        lines.append(f"It is animated, with {count(len(frames), 'frame')}.")
    if "after_cut" in figure:
        kinds = ", ".join(dict.fromkeys(re.findall(r'"type": ?"(\w+)"', figure["after_cut"])))
        lines.append(
            "It is too large to read whole, so values and traces are left out"
            + (f", of type {kinds}." if kinds else ".")
        )
    return "\n".join(lines)


def _from_json(text: str) -> Any:
    figure, end = decode(text, depth=3)
    if end is None and figure:
        before, found, after = text.rpartition("\n")[2].partition('"layout":')
        figure.setdefault("layout", decode(after.lstrip())[0])
        figure["after_cut"] = before if found else ""
    return figure


def _from_call(page: str, start: int) -> Any:
    """Read the arguments of `Plotly.newPlot`, which is all that some renderers give."""
    traces, end = decode(page, start, depth=2)
    between = re.compile(r"\],\s+(?=\{)").search(page, start if end is None else end - 1)
    figure = {"data": traces, "layout": decode(page, between.end())[0] if between else None}
    return figure if end else {**figure, "after_cut": ""}


def _layout(layout: dict[str, Any]) -> Iterator[str]:
    settings = {**layout, **(layout.get("scene") or {})}
    for key in [key for key in settings if _AXIS.fullmatch(key)][:MOST_PARTS]:
        axis = settings[key]
        shown = f"range {in_brief(axis['range'])}" if axis.get("range") else ""
        if facts := ", ".join(filter(None, (title(axis.get("title")), axis.get("type"), shown))):
            yield f"{key.replace('axis', '')} axis: {facts}"
    colours = (layout.get("coloraxis") or {}).get("colorbar")
    for label, part in (("Legend", layout.get("legend")), ("Colour bar", colours)):
        if name := title((part or {}).get("title")):
            yield f"{label}: {name}"
    if notes := list(filter(None, map(title, layout.get("annotations") or ()))):
        yield f"Annotations: {', '.join(notes[:MOST_PARTS])}{', …' * (len(notes) > MOST_PARTS)}"


def _trace(trace: dict[str, Any]) -> str:
    """A trace that was cut short may have lost its type, which otherwise is always there."""
    axes = "/".join(trace[key] for key in ("xaxis", "yaxis") if trace.get(key, "")[1:])
    kind = (
        trace.get("type"),
        trace.get("mode"),
        title(trace.get("name")),
        "horizontal" if trace.get("orientation") == "h" else "",
        trace.get("histfunc"),
        axes and f"on {axes}",
    )
    arrays = {key: trace[key] for key in _ARRAYS if key in trace}
    marker = trace.get("marker") or {}
    for key in ("color", "size"):
        if isinstance(marker.get(key), (list, dict)):
            arrays[key] = marker[key]
    for dimension in (trace.get("dimensions") or ())[:MOST_PARTS]:
        arrays[title(dimension.get("label"))] = dimension.get("values")
    facts = (f"{key}: {_array(values)}" for key, values in arrays.items())
    return "; ".join(filter(None, [" ".join(filter(None, kind)), *facts]))


def _array(values: Any) -> str:
    shape = ""
    if isinstance(values, dict) and values.get("dtype") in _FORMATS:  # since Plotly 6
        shape = str(values.get("shape", "")).replace(", ", " × ")
        values = memoryview(base64.b64decode(values["bdata"])).cast(_FORMATS[values["dtype"]])
    elif not isinstance(values, list):
        values = [values]
    elif values and all(isinstance(row, list) for row in values):
        shape, values = f"{len(values)} × {len(values[0])}", [v for row in values for v in row]
    return f"{shape} grid, {in_brief(values)}" if "×" in shape else in_brief(values)
