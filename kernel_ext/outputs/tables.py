"""A table as text for a model: every column if there is room, and a note of what is left out."""

from __future__ import annotations

import html
import re
from typing import NamedTuple

from kernel_ext.values.text import count

GAP = "…"  # ends a text that was cut, and fills a row or a column that stands for others

_USUAL_WIDTH = 50  # rows are left out before a text is cut shorter than this
_NARROWEST = 20
_GAPS = (GAP, "...")
_TABLE = r'<table\b[^<>]*\bclass="dataframe\b'
_CELL = r"<(t[hd])\b([^<>]*)>([^<]*(?:<(?!/?t[hd]\b)[^<]*)*)</t[hd]>"
_SHAPE = r"shape: \(([\d_]+), ([\d_]+)\)|<p>(\d+) rows × (\d+) columns"
_MOST_CELLS = 100_000


class Table(NamedTuple):
    """The cells behind a table's own text. In JSON it is a list."""

    shown: str  # that text, as its library abridged it
    rows: list[list[str]]  # the first is the header
    labels: int  # how many columns on the left are the index
    height: int  # of the whole table
    width: int
    is_needed: bool = True  # False if `shown` lacks nothing, and is only longer

    def text(self, room: int) -> str:
        """Fit the table in `room`. Long texts give way first, then rows, and columns last."""
        if not self.is_needed and len(self.shown) <= room:
            return self.shown
        rows, columns = len(self.rows) - 1, len(self.rows[0]) - self.labels
        while True:
            grid = self._part(rows, columns)
            cells = len(grid) * len(grid[0])
            width = widest(grid, room - len(self._notes(grid, room)) - 3 * cells)
            if width >= (_USUAL_WIDTH if rows > 2 else _NARROWEST) or (rows <= 2 and columns <= 2):
                break
            if rows > 2:
                rows -= 1 + rows // 10
            else:
                columns -= 1 + columns // 20
        width = max(width, _NARROWEST)
        lines = cut(grid, width)
        if _is_turned(grid):
            lines = [list(column) for column in zip(*lines)]  # noqa: B905, for Python 3.8
        return "\n".join([self._notes(grid, width), *map(" | ".join, lines)])

    def _part(self, rows: int, columns: int) -> list[list[str]]:
        header, *body = self.rows
        if rows < len(body):
            body = [*body[: (rows + 1) // 2], [GAP] * len(header), *body[len(body) - rows // 2 :]]
        if columns == len(header) - self.labels:
            return [header, *body]
        left, right = self.labels + (columns + 1) // 2, len(header) - columns // 2
        return [[*row[:left], GAP, *row[right:]] for row in (header, *body)]

    def _notes(self, grid: list[list[str]], width: int) -> str:
        rows = self.height - sum(not _is_gap(row[self.labels :]) for row in grid[1:])
        columns = self.width - sum(not _is_gap([name]) for name in grid[0][self.labels :])
        missing = [count(n, noun) for n, noun in ((rows, "row"), (columns, "column")) if n > 0]
        notes = [f"{count(self.height, 'row')} × {count(self.width, 'column')}"]
        if _is_turned(grid):
            notes[0] += ", with one line for each column"
        if missing:
            notes.append(f"{' and '.join(missing)} left out at {GAP}")
        if any(len(cell) > width for row in grid for cell in row):
            notes.append(f"texts cut at {width:,} characters")
        return f"[{'; '.join(notes)}]"


def widest(grid: list[list[str]], room: int) -> int:
    """Give the length to cut cells to, so that together they fit in `room`."""
    lengths = sorted(len(cell) for row in grid for cell in row)
    for place, length in enumerate(lengths):
        share = room // (len(lengths) - place)
        if length > share:
            return share - len(GAP)
        room -= length
    return max([_USUAL_WIDTH, *lengths[-1:]])


def cut(grid: list[list[str]], width: int) -> list[list[str]]:
    return [[cell if len(cell) <= width else cell[:width] + GAP for cell in row] for row in grid]


def from_html(page: str, shown: str) -> Table | None:
    """Read the table that pandas or polars wrote into a page, if there is just one."""
    start = re.search(_TABLE, page)
    head, has_head, body = page.partition("</thead>")
    if not start or not has_head or page.count("<table") > 1:
        return None
    titles, rows = _rows(head[start.start() :]), _rows(body)
    if not titles or not titles[0] or any(len(row) != len(titles[0]) for row in titles):
        return None
    header = [_title([row[place] for row in titles]) for place in range(len(titles[0]))]
    labels = sum(tag == "th" for tag, _ in rows[0]) if rows else int(not header[0])
    # A page shortens a very long output in the middle, which leaves one row broken.
    grid = [
        [text for _, text in row] if len(row) == len(header) else [GAP] * len(header)
        for row in rows
    ]
    header[:labels] = [title or "(index)" for title in header[:labels]]
    shape = re.search(_SHAPE, page[: start.start()] + page.rpartition("</table>")[2])
    sizes = [int(size) for size in shape.groups() if size] if shape else []
    height, width = sizes or (len(grid), len(header) - labels)
    return Table(shown, [header, *grid], labels, height, width)


def behind_text(page: str, shown: str) -> Table | None:
    """Give a display's HTML table if its plain text lacks columns, or wraps them into blocks."""
    is_wrapped = "\\\n" in shown
    if not (is_wrapped or any(gap in shown for gap in _GAPS)):
        return None
    table = from_html(page, shown)
    if table is None:
        return None
    words = set(re.findall(r"\w+", shown))
    names = (re.sub(r" \(.*\)$", "", title) for title in table.rows[0][table.labels :])
    if not words.issuperset(re.findall(r"\w+", " ".join(names))):
        return table
    # Where both lack columns, only the table says how many.
    return table._replace(is_needed=GAP in table.rows[0]) if is_wrapped else None


def _rows(markup: str) -> list[list[tuple[str, str]]]:
    """Give each cell's tag and text. A cell that spans rows or columns is repeated in each."""
    rows: list[list[tuple[str, str]]] = []
    reach: dict[int, int] = {}  # by column, the last row that a cell above spans
    budget = _MOST_CELLS
    for line in markup.split("</tr>")[:-1]:
        row: list[tuple[str, str]] = []
        for tag, attributes, content in [] if "\n[… " in line else re.findall(_CELL, line):
            while reach.get(len(row), -1) >= len(rows) and len(row) < len(rows[-1]):
                row.append(rows[-1][len(row)])
            spans = dict(re.findall(r'(row|col)span="(\d{1,4})"', attributes))
            text = html.unescape(re.sub("<[^<>]*>", "", content)).strip()
            for _ in range(int(spans.get("col", 1))):
                reach[len(row)] = len(rows) + int(spans.get("row", 1)) - 1
                row.append((tag, text.replace("\xa0", " ").replace("\n", "\\n")))
                if (budget := budget - 1) < 0:
                    return []
        rows.append(row)
    return rows


def _title(cells: list[tuple[str, str]]) -> str:
    """Join the levels of a header. polars gives the dtype in a `td` below the name."""
    name = ", ".join(text for tag, text in cells if tag == "th" and text)
    if _is_gap([text for _, text in cells if text]) and name:
        return GAP
    return name + "".join(f" ({text})" for tag, text in cells if tag == "td")


def _is_gap(cells: list[str]) -> bool:
    return all(cell in _GAPS for cell in cells)


def _is_turned(grid: list[list[str]]) -> bool:
    """In a long line it is hard to tell which value belongs to which column."""
    return len(grid[0]) > max(len(grid), 10)
