"""Describing the frames, series and arrays of pandas, polars and numpy."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps.objects import fitted, kind_of, library, type_name
from kernel_ext.redaction import marker
from kernel_ext.values.text import count

_SAMPLE = 10_000
_HEAD = 5


def outline(table: Any, preview: Preview, room: int) -> str:
    """Give the shape and the columns, at a cost that does not grow with the rows."""
    if kind_of(table) != "frame":
        return f"shape {table.shape}, dtype {_dtype_name(table.dtype)}"
    labels = _labels(table, room // 8)
    parts = (
        f"{_label(label, preview)} ({_dtype_name(dtype)})"
        for label, dtype in zip(labels, table.dtypes, strict=False)
    )
    rows, columns = table.shape
    return f"{count(rows, 'row')}, {count(columns, 'column')}: {fitted(parts, columns, room)}"


def details(table: Any, preview: Preview, room: int) -> str:
    """Give each column's first values and what a sample of it holds."""
    kind, lines = kind_of(table), []
    if library(table) == "pandas" and kind != "index" and type_name(table.index) != "RangeIndex":
        known = kind_of(table.index) == "index"
        first = preview(table.index[:_HEAD].tolist(), 200) if known else type_name(table.index)
        lines.append(f"Index {preview(list(table.index.names)) if known else ''}: {first}")
    length = table.size if kind == "array" else len(table)
    if length > _SAMPLE:
        lines.append(f"Figures are from a sample: one value in every {_stride(length):,}.")
    if kind == "frame":
        lines.append(fitted(_columns(table, preview, room), table.shape[1], room, "\n"))
    else:
        lines.append(_column(table, length, preview, head=4 * _HEAD))
    return "\n".join(lines)


def _columns(frame: Any, preview: Preview, room: int) -> Iterator[str]:
    for place, label in enumerate(_labels(frame, room // 8)):
        column = frame.iloc[:, place] if library(frame) == "pandas" else frame.to_series(place)
        title = f"{_label(label, preview)} ({_dtype_name(column.dtype)})"
        name = label if type(label) is str else ""
        yield f"{title}: {_column(column, len(frame), preview, _HEAD, name)}"


def _column(column: Any, length: int, preview: Preview, head: int, name: str = "") -> str:
    if library(column.dtype) not in ("numpy", "pandas", "polars"):
        return "not read, as its dtype is another library's"
    values = _take(column, slice(head))
    first = preview(values, 40 * head, name=name)
    nested = any(kind_of(value) in ("mapping", "collection") for value in values)
    if nested or marker(name) in first:
        return f"first {first}"
    return f"{_figures(_take(column, slice(None, None, _stride(length))), preview)}first {first}"


def _figures(values: list[Any], preview: Preview) -> str:
    present = [value for value in values if not _is_missing(value)]
    figures = [f"{len(values) - len(present):,} missing"] if len(present) < len(values) else []
    if present and all(type(value) is int or type(value) is float for value in present):
        mean = sum(present) / len(present)
        figures.append(f"min {preview(min(present))}, max {preview(max(present))}, mean {mean:.6g}")
    elif present and all(type(value) is str or type(value) is bool for value in present):
        tally = Counter(present)
        common = (f"{preview(value, 40)} ×{times:,}" for value, times in tally.most_common(_HEAD))
        examples = f" ({fitted(common, len(tally), 200)})" if len(tally) < len(present) else ""
        figures.append(f"{len(tally):,} distinct{examples}")
    return "".join(f"{figure}; " for figure in figures)


def _is_missing(value: Any) -> bool:
    return kind_of(value) == "missing" or (type(value) is float and math.isnan(value))


def _take(column: Any, rows: slice) -> list[Any]:
    if kind_of(column) == "array":
        part = column.flat[rows]
        return list(part) if column.dtype.kind in "mM" else part.tolist()
    by_position = library(column) == "pandas" and kind_of(column) == "series"
    return list((column.iloc if by_position else column)[rows].to_list())


def _stride(length: int) -> int:
    """The sampling step. It is odd, so as not to align with data that repeats in twos or tens."""
    return math.ceil(length / _SAMPLE) | 1


def _labels(frame: Any, most: int) -> list[Any]:
    return list(frame.columns[:most])


def _label(label: Any, preview: Preview) -> str:
    plain = type(label) is str and label.isidentifier()
    return preview.cut(label, 80) if plain else preview(label, 80)


def _dtype_name(dtype: Any) -> str:
    match library(dtype):
        case "numpy" | "pandas":
            return str(dtype.name)
        case "polars" if not dtype.is_nested():
            return str(dtype.base_type())
    return type_name(dtype)
