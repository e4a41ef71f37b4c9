"""An Altair or Vega-Lite chart in words: its titles, marks and encodings."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from kernel_ext.outputs.charts.specs import MOST_PARTS, decode, in_brief, title
from kernel_ext.values.text import count, headline

_MIME_TYPE = re.compile(r"application/vnd\.vega(lite)?\.v\d+[.+]json")
# Where Altair's pages hand the spec to vega-embed.
_SPEC = re.compile(r'(?:\}\)\(|\b(?:var|const) spec = )(?=\{\s*")')
_GROUPS = ("layer", "hconcat", "vconcat", "concat")


def describe(data: dict[str, Any]) -> str:
    """Describe the chart in a MIME bundle. Give nothing if it holds none."""
    spec = next((data[kind] for kind in data if _MIME_TYPE.fullmatch(kind)), None)
    page, is_whole = data.get("text/html"), True
    text, start = (spec, 0) if isinstance(spec, str) else ("", 0)  # as a page sends it
    if not spec and isinstance(page, str) and "vegaEmbed" in page and (call := _SPEC.search(page)):
        text, start = page, call.end()
    if text:
        spec, end = decode(text, start, depth=1)
        is_whole = end is not None
        if not is_whole and spec is not None:
            spec = {**_after_cut(text), **spec}
    if not spec:
        return ""
    name = title(spec.get("title"))
    kind = "Vega" if "marks" in spec else "Vega-Lite"
    lines = [f"The user sees a {kind} chart{f' titled {name}' if name else ''}."]
    views = _views({**spec, "title": None}, {}, spec.get("datasets") or {})
    lines += islice(views, 5 * MOST_PARTS)
    if next(views, None):
        lines.append("The rest of it is left out.")
    if not is_whole:
        lines.append("It is too large to read whole, so its data is left out.")
    return "[" + "\n".join(lines) + "]"


def _after_cut(text: str) -> dict[str, Any]:
    """A saved notebook sorts a spec's keys, which puts the chart itself after its data."""
    tail = text.rpartition("\n")[2]
    first = re.search(r'"(encoding|facet|hconcat|layer|mark|repeat|spec|vconcat)": ?[\[{"]', tail)
    return (decode("{" + tail[first.start() :])[0] if first else None) or {}


def _views(spec: dict[str, Any], outer: dict[str, Any], datasets: dict[str, Any]) -> Iterator[str]:
    """Describe a view and those inside it, which inherit its data and its encodings."""
    encoding = {**outer.get("encoding", {}), **(spec.get("encoding") or {})}
    view = {"data": spec.get("data") or outer.get("data"), "encoding": encoding}
    if name := title(spec.get("title")):
        yield f"Part titled {name}:"
    for key in ("transform", "facet", "repeat"):
        if key in spec:
            yield f"{key.title()}: {headline(json.dumps(spec[key], ensure_ascii=False), 300)}"
    if "mark" in spec:
        yield from _mark(spec["mark"], view, datasets)
    for axis in spec.get("axes") or ():  # these two are of Vega itself
        if name := title(axis.get("title")):
            yield f"{axis.get('scale')} axis: {name}"
    for mark in spec.get("marks") or ():
        yield f"Mark {mark.get('type')}"
    for key in _GROUPS:
        if key in spec:
            yield f"{key.title()} of {len(spec[key])}:"
            for part in spec[key]:
                yield from (f"  {line}" for line in _views(part, view, datasets))
    if "spec" in spec:
        yield from _views(spec["spec"], view, datasets)


def _mark(mark: Any, view: dict[str, Any], datasets: dict[str, Any]) -> Iterator[str]:
    data = view["data"] or {}
    rows = data.get("values", datasets.get(data.get("name", "")))
    source = f", from {headline(data['url'], 200)}" if "url" in data else ""
    if isinstance(rows, list):
        source = f", from {count(len(rows), 'row')}"
    yield f"Mark {mark.get('type') if isinstance(mark, dict) else mark}{source}"
    for channel, given in view["encoding"].items():
        if isinstance(given, list):
            yield f"  {channel}: {', '.join(_field(each) for each in given[:MOST_PARTS])}"
        elif given:
            yield f"  {channel}: {_channel(given, rows if isinstance(rows, list) else [])}"


def _channel(given: dict[str, Any], rows: list[Any]) -> str:
    guide, scale = given.get("axis") or given.get("legend") or {}, given.get("scale") or {}
    name = title(guide.get("title") or given.get("title"))
    facts: list[Any] = [
        _field(given),
        given.get("type"),
        given.get("bin") and "binned",
        name and f"titled {name}",
        scale.get("type") and f"{scale['type']} scale",
        isinstance(scale.get("domain"), list) and f"domain {in_brief(scale['domain'])}",
    ]
    text, field = ", ".join(filter(None, facts)), given.get("field")
    records = [row for row in rows if isinstance(row, dict)]
    if isinstance(field, str) and any(field in row for row in records):
        # The browser filters and aggregates, so these are not always the values that are drawn.
        where = f"{headline(field)} before that" if "aggregate" in given else "in the data"
        text += f"; {where}: {in_brief([row.get(field) for row in records])}"
    return text


def _field(given: dict[str, Any]) -> str:
    if not given.keys() & {"field", "aggregate"}:
        return headline(json.dumps(given, ensure_ascii=False), 200)
    text = headline(str(given.get("field", "")))
    for key in ("timeUnit", "aggregate"):
        text = f"{given[key]}({text})" if key in given else text
    return text
