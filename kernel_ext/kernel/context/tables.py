"""Describing the frames, series and arrays of pandas, polars and numpy."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps.objects import fitted, kind_of, library, type_name
from kernel_ext.redaction import marker
from kernel_ext.values.text import count

if TYPE_CHECKING:
    from kernel_ext.kernel.context.figures import Figures

_HEAD = 5


def outline(table: Any, preview: Preview, room: int) -> str:
    """Give the shape and the columns, at a cost that does not grow with the rows."""
    size = count(table.shape[0], "row") if kind_of(table) == "frame" else f"shape {table.shape}"
    return f"{size}, {layout(table, preview, room)}"


def layout(table: Any, preview: Preview, room: int) -> str:
    """Give the columns and their types."""
    if kind_of(table) != "frame":
        return f"dtype {_dtype_name(table.dtype)}"
    pairs = zip(_labels(table, room // 8), table.dtypes, strict=False)
    return typed_columns(pairs, table.shape[1], preview, room)


def typed_columns(pairs: Iterable[tuple[Any, Any]], total: int, preview: Preview, room: int) -> str:
    titles = (_title(label, dtype, preview) for label, dtype in pairs)
    return f"{count(total, 'column')}: {fitted(titles, total, room)}"


def details(table: Any, preview: Preview, room: int) -> str:
    """Give each column's first values, and figures on what it holds."""
    from kernel_ext.kernel.context.figures import Figures

    kind, lines = kind_of(table), []
    if library(table) == "pandas" and kind != "index" and type_name(table.index) != "RangeIndex":
        known = kind_of(table.index) == "index"
        first = preview(table.index[:_HEAD].tolist(), 200) if known else type_name(table.index)
        lines.append(f"Index {preview(list(table.index.names)) if known else ''}: {first}")
    length = table.size if kind == "array" else len(table)
    figures = Figures(length, table.dtypes if kind == "frame" else [table.dtype], preview)
    if kind == "frame":
        body = fitted(_columns(table, figures, preview, room), table.shape[1], room, "\n")
    else:
        body = _column(table, figures, preview, head=4 * _HEAD)
    return "\n".join(filter(None, [*lines, figures.caveat, body]))


def _columns(frame: Any, figures: "Figures", preview: Preview, room: int) -> Iterator[str]:
    for place, label in enumerate(_labels(frame, room // 8)):
        column = frame.iloc[:, place] if library(frame) == "pandas" else frame.to_series(place)
        text = _column(column, figures, preview, _HEAD, label if type(label) is str else "")
        yield f"{_title(label, column.dtype, preview)}: {text}"


def _column(column: Any, figures: "Figures", preview: Preview, head: int, name: str = "") -> str:
    if library(column.dtype) not in ("numpy", "pandas", "polars"):
        return "not read, as its dtype is another library's"
    first = preview(_first(column, head), 40 * head, name=name)
    found = [] if marker(name) in first else figures.of(column, name)
    return "; ".join([*found, f"first {first}"])


def _first(column: Any, head: int) -> list[Any]:
    if kind_of(column) == "array":
        part = column.flat[:head]
        return list(part) if column.dtype.kind in "mM" else part.tolist()
    by_position = library(column) == "pandas" and kind_of(column) == "series"
    return list((column.iloc if by_position else column)[:head].to_list())


def _title(label: Any, dtype: Any, preview: Preview) -> str:
    return f"{_label(label, preview)} ({_dtype_name(dtype)})"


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
