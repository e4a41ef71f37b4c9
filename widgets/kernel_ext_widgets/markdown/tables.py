"""The parser's rule for tables. Unlike GitHub's, it keeps every part of every row.

A bar in a code span or a formula belongs to its cell, and cells beyond the header's last join
that last one.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from markdown_it.rules_block import StateBlock

from kernel_ext_widgets.markdown.formulas import VERBATIM

_BAR = re.compile(r"(?<!\\)\|")
_RULER = re.compile(r"(?!- )\|?[ \t]*+:?-++:?[ \t]*+(?:\|[ \t]*+:?-++:?[ \t]*+)*\|?")
_ALIGNMENTS = {":-": "left", "::": "center", "-:": "right"}
_MOST_FILLED = 10_000  # short rows under a wide header would make a page of quadratic size


def table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    if start + 1 >= end or state.is_code_block(start) or not _is_in_block(state, start + 1):
        return False
    header, ruler = _line(state, start), _line(state, start + 1)
    if "|" not in header or len(ruler) < 2 or not _RULER.fullmatch(ruler):
        return False
    columns = [_ALIGNMENTS.get(dashes[0] + dashes[-1]) for dashes in re.findall("[:-]+", ruler)]
    titles = _split(header, len(columns))
    if len(titles) != len(columns):
        return False
    if silent:
        return True

    rows = _rows(state, start + 2, end, len(columns))
    state.line = start + 2 + len(rows)
    state.push("table_open", "table", 1).map = [start, state.line]
    _push_section(state, "thead", "th", [titles], columns)
    if rows:
        _push_section(state, "tbody", "td", rows, columns)
    state.push("table_close", "table", -1)
    return True


def _rows(state: StateBlock, start: int, end: int, width: int) -> list[list[str]]:
    """Read rows of exactly `width` cells, up to a blank line or another block."""
    other_blocks = state.md.block.ruler.getRules("blockquote")
    rows: list[list[str]] = []
    filled = 0
    for number in range(start, end):
        line = _line(state, number)
        if not line or not _is_in_block(state, number) or filled > _MOST_FILLED:
            break
        if any(begins(state, number, end, True) for begins in other_blocks):
            break
        cells = _split(line, width)
        missing = max(0, width - len(cells))
        filled += missing
        cells += [""] * missing
        rows.append([*cells[: width - 1], "|".join(filter(str.strip, cells[width - 1 :]))])
    return rows


def _split(line: str, width: int) -> list[str]:
    """Split a row at its bars, leaving out those that are part of a code span or a formula."""
    row = line.removeprefix("|")
    if not row.endswith("\\|"):
        row = row.removesuffix("|")
    bars = {bar.start() for bar in _BAR.finditer(row)}
    spaced = " | " in line or line.startswith("| ")
    # Two prices can look like one formula, as in `|5$|6$|`. So a span keeps its bars only if
    # the row has bars to spare, or if they lack the spaces that the row's other bars have.
    for span in sorted(VERBATIM.finditer(row), key=lambda span: " | " in span[0]):
        inside = bars.intersection(range(*span.span()))
        if len(bars) - len(inside) >= width - 1 or (spaced and not re.search(r" \||\| ", span[0])):
            bars -= inside
    edges = [-1, *sorted(bars), len(row)]
    return [row[left + 1 : right] for left, right in pairwise(edges)]


def _push_section(
    state: StateBlock,
    section: str,
    tag: str,
    rows: Sequence[Sequence[str]],
    columns: Sequence[str | None],
) -> None:
    state.push(f"{section}_open", section, 1)
    for row in rows:
        state.push("tr_open", "tr", 1)
        for cell, alignment in zip(row, columns, strict=True):
            opening = state.push(f"{tag}_open", tag, 1)
            if alignment:
                opening.attrSet("style", f"text-align:{alignment}")
            state.push("inline", "", 0).content = cell.strip().replace("\\|", "|")
            state.push(f"{tag}_close", tag, -1)
        state.push("tr_close", "tr", -1)
    state.push(f"{section}_close", section, -1)


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()


def _is_in_block(state: StateBlock, number: int) -> bool:
    return state.sCount[number] >= state.blkIndent and not state.is_code_block(number)
