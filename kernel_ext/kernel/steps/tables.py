"""Giving the model the columns and texts that pandas and polars leave out when they print a frame.

No display option is changed, and the user sees what a cell would show. The cells of a frame that
was abridged travel beside the output that holds its text.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.kernel.steps.frames import as_base
from kernel_ext.kernel.steps.objects import attributes, learn
from kernel_ext.outputs.tables import GAP, Table, cut, from_html, widest

_MOST_TABLES = 20  # for each statement: of a loop's many, the model would get only the ends
_MOST_ROWS = 60
_MOST_COLUMNS = 500
_MOST_CELLS = 3000
_MOST_CHARACTERS = 100_000


class Abridged:
    """Owns the frames that a step has lately turned into abridged text, until that is put out."""

    def __init__(self) -> None:
        self._watched: set[str] = set()
        self._recent: deque[Table] = deque(maxlen=_MOST_TABLES)
        self._allowance = 0

    def watch(self, patches: Patches) -> None:
        """Call this before each statement, as the one before it may have imported a library."""
        self._allowance = _MOST_TABLES
        for name, method, read in (("pandas", "__repr__", _pandas), ("polars", "__str__", _polars)):
            frame = attributes(sys.modules.get(name)).get("DataFrame")
            if isinstance(frame, type) and name not in self._watched:
                self._watched.add(name)
                patches.divert(frame, method, partial(self._as_text, getattr(frame, method), read))

    def within(self, text: str) -> list[Table]:
        """Take the tables whose abridged text is a part of this one."""
        if not self._recent:
            return []
        recent = list(self._recent)
        found: list[Table] = []
        # Frames that differ only in what is left out have the same text. The latest are meant.
        for table in reversed(recent):
            if text.count(table.shown) > sum(other.shown == table.shown for other in found):
                found.insert(0, table)
        for table in recent:
            if table.shown in text:
                with suppress(ValueError):  # another thread has taken it
                    self._recent.remove(table)
        return found

    def _as_text(self, original: Any, read: Any, frame: Any) -> Any:
        shown = original(frame)
        if self._allowance > 0 and ("..." in shown or GAP in shown):
            with suppress(Exception):  # the model then gets what the user gets
                learn()
                if table := read(as_base(frame), shown):
                    self._allowance -= 1
                    rows = cut(table.rows, widest(table.rows, _MOST_CHARACTERS))
                    self._recent.append(table._replace(rows=rows))
        return shown


def _pandas(frame: Any, shown: str) -> Table | None:
    option = sys.modules["pandas"].get_option
    height, width = frame.shape
    most = option("display.max_columns")  # 0 is as many as fit the terminal
    lacks_columns = width > most if most else " ... " in shown.partition("\n")[0]
    if not lacks_columns and all(dtype.kind in "biufcmM" for dtype in frame.dtypes):
        return None
    longest = option("display.max_rows") or height
    rows = height if height <= longest else min(option("display.min_rows") or longest, longest)
    page = frame.to_html(max_rows=_rows(rows, width), max_cols=_MOST_COLUMNS, sparsify=False)
    if (table := from_html(page, shown)) is None:
        return None
    limit = option("display.max_colwidth") or sys.maxsize
    lacks_text = any(len(cell) >= limit for row in table.rows[1:] for cell in row[table.labels :])
    return table._replace(height=height, width=width) if lacks_columns or lacks_text else None


def _polars(frame: Any, shown: str) -> Table | None:
    height, width = frame.shape
    rows_shown = min(height, _polars_limit("MAX_ROWS", 10))
    rows = _rows(height if height <= _MOST_ROWS else rows_shown, width)  # as pandas would
    columns, lacks_text, limit = [], False, _polars_limit("STR_LEN", 30)
    places = _ends(height, rows)
    for place in _ends(width, _MOST_COLUMNS):
        if place is None:
            columns.append([GAP] * (1 + len(places)))
            continue
        column = frame.to_series(place)
        cells = [GAP if row is None else _cell(column.slice(row, 1).to_list()[0]) for row in places]
        lacks_text |= not column.dtype.is_temporal() and any(len(cell) > limit for cell in cells)
        columns.append([f"{column.name} ({column.dtype.base_type()})", *cells])
    if width <= _polars_limit("MAX_COLS", 8) and rows <= rows_shown and not lacks_text:
        return None
    grid = [list(row) for row in zip(*columns)]  # noqa: B905, for Python 3.8
    return Table(shown, grid, 0, height, width)


def _polars_limit(name: str, default: int) -> int:
    """`polars.Config` keeps its options in the environment. A negative one is no limit."""
    limit = int(os.environ.get(f"POLARS_FMT_{name}") or default)
    return limit if limit >= 0 else sys.maxsize


def _cell(value: object) -> str:
    if isinstance(value, float):
        return str(float(f"{value:.7g}") if abs(value) < 10 else round(value, 6))
    return "null" if value is None else str(value).replace("\n", "\\n")


def _rows(wanted: int, width: int) -> int:
    return max(2, min(wanted, _MOST_ROWS, _MOST_CELLS // max(1, min(width, _MOST_COLUMNS))))


def _ends(length: int, most: int) -> list[int | None]:
    """Give the first and the last places, with None for those between."""
    if length <= most:
        return [*range(length)]
    return [*range((most + 1) // 2), None, *range(length - most // 2, length)]
