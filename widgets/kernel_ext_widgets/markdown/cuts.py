"""Cutting a text that still grows, so that its pieces read like the whole when drawn apart."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import NamedTuple

from markdown_it.token import Token

from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.markdown.formulas import DISPLAY_OPENERS, VERBATIM
from kernel_ext_widgets.markdown.pieces import Piece, first_line

_LONGEST_WAIT = 5000  # for a good place to cut; the longest formula is shorter
_LONGEST_HEADER = 2000
_LONG_LINE = 200

# The size in bytes from which a piece is cut at each kind of place. Each paint sends the whole
# piece, and each cut costs two more messages, so these sizes weigh one against the other.
_BETWEEN_LINES = 1100
_BETWEEN_WORDS = 1500
_BREAKING_A_LINE = 1800  # only outside lists, quotes and code can two pieces share a line

_MARKER = r"[ \t>]*+(?:[-+*]|\d{1,9}[.)])(?=[ \t]|$)"
_MARGIN = re.compile(rf"(?:{_MARKER})*+[ \t>]*+")
# Until a line has more than these, it is not known what kind of block it starts.
_MARKS = "-+*_=#>`~.)0123456789 \t"
_UNDECIDED = rf"[{re.escape(_MARKS)}]*+$"
# Before a word that would not start a block, or inside a script that has no spaces.
_GAP = re.compile(
    rf"(?<=\S[ \n])(?![\s#>|]|```|~~~|{_MARKER}|{_UNDECIDED})|(?<=\S{{80}})(?=[^\W\d_])",
    re.MULTILINE,
)
# Code or a formula whose end may still come. What begins like a price is given less time.
_UNCLOSED = re.compile(
    r"(?:(?:`|\$(?![\s\d])|\$\$|\\[(\[]|\\begin)[^`$]{0,1000}+|\$\d[^`$]{0,100}+)\Z"
)
_OPEN_FORMULA = re.compile(r"(?:\\.|[^\\$`]){0,4000}+[\\$]?\Z", re.DOTALL)  # after its opener
# What else a cut would break, closed or not.
_UNBROKEN = (
    re.compile(r"\[[^\]]{0,600}+(?:\](?:\([^)]{0,600}+)?)?"),
    re.compile(r"(\*++|~~|(?<!\w)_++)(?=\S).{0,300}?(?:(?<=\S)\1|\Z)", re.DOTALL),
    re.compile(r"^[ >]*+\|.*", re.MULTILINE),
)


def cut(piece: Piece, shown: int, size: int) -> tuple[Piece, Piece] | None:
    """Cut at the most natural place that leaves a short end, or give None to wait for one.

    The first `shown` characters of the piece are on the page, and drawing it takes `size` bytes.
    """
    if size < _BETWEEN_LINES:
        return None
    source, start = _Source(piece.reopening + piece.text), len(piece.reopening)
    blocks = list(_blocks(piece.tokens()))
    is_overdue = len(piece.text) > _LONGEST_WAIT
    # Text that is on the page would blink as it moved to another widget.
    kept = 0 if is_overdue else len(piece.text[:shown].rstrip(f"{_MARKS}\n"))
    places = [
        place
        for place in _places(source, blocks)
        if place.at >= start + max(kept, 1) and place.cost <= size
    ]
    if places:
        place = max(places, key=lambda place: place.at - place.cost)
    elif is_overdue:
        place = _Place(_last_space(source.text), 0, _Block(Token("paragraph_open", "p", 1), ()), 1)
    else:
        return None
    finished = replace(piece, text=source.text[start : place.at], ends_in=place.depth)
    numbered = [*place.block.items, place.block.token]
    return finished, Piece(
        source.text[place.at :],
        _reopening(source, place),
        tuple(token.meta["number"] for token in numbered if "number" in token.meta),
        _lead(finished) if place.opening and place.block.token.type == "fence" else "",
        begins_in=place.depth,
    )


class _Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = text.split("\n")
        self.starts = [0, *accumulate(len(line) + 1 for line in self.lines)]

    def margin(self, line: int) -> str:
        """Give the indentation and the markers of lists and quotes that a line starts with."""
        margin = _MARGIN.match(self.lines[line])
        return margin[0] if margin else ""

    def is_decided(self, line: int) -> bool:
        return bool(self.lines[line].strip(_MARKS))


class _Block(NamedTuple):
    token: Token
    around: tuple[Token, ...]  # the lists, items and quotes that it is in

    @property
    def items(self) -> list[Token]:
        return [token for token in self.around if token.type == "list_item_open"]


class _Place(NamedTuple):
    at: int
    cost: int
    block: _Block
    depth: int  # how many blocks a cut here divides
    opening: str = ""  # what opens the block again, if the place is inside it


def _blocks(tokens: Sequence[Token]) -> Iterator[_Block]:
    around: tuple[Token, ...] = ()
    for token in tokens:
        if token.map and token.type != "inline" and not token.type.endswith("list_open"):
            yield _Block(token, around)
        if token.nesting:
            around = (*around, token) if token.nesting > 0 else around[:-1]


def _places(source: _Source, blocks: Sequence[_Block]) -> Iterator[_Place]:
    previous = -1
    for block in blocks:
        assert block.token.map
        first, after = block.token.map
        if previous < first and (first < len(source.lines) - 1 or source.is_decided(first)):
            depth = sum(first_line(token) < first for token in block.around)
            yield _Place(source.starts[first], _BETWEEN_LINES, block, depth)
        previous = first
        if block.token.type == "paragraph_open":
            if _may_become_formula(source, first, after):
                return
            yield from _gaps(source, block, source.starts[first], source.starts[after])
        elif (opening := _opening_lines(source, block.token)) is not None:
            yield from _lines(source, block, range(first + opening.count("\n"), after), opening)


def _lines(source: _Source, block: _Block, lines: range, opening: str) -> Iterator[_Place]:
    """Give the places among the rows of a table, or the lines of a code block."""
    depth = len(block.around) + 1
    for line in lines[1:]:
        if line != lines[-1] or source.is_decided(line):
            yield _Place(source.starts[line], _BETWEEN_LINES, block, depth, opening)
    is_writing_code = block.token.type == "fence" and len(source.lines) - 1 in lines
    if is_writing_code and len(source.lines[-1]) > _LONG_LINE:
        indent = re.sub(r"[^>\t]", " ", source.margin(first_line(block.token)))
        yield _Place(_last_space(source.text), _BREAKING_A_LINE, block, depth, opening + indent)


def _may_become_formula(source: _Source, first: int, after: int) -> bool:
    """Say whether one of these lines opens a formula, whose end may still come."""
    for line in range(first, after):
        start = source.starts[line] + len(source.margin(line))
        if source.text.startswith(DISPLAY_OPENERS, start):
            span = VERBATIM.match(source.text, start)
            closed = span and len(span[0]) > 2
            return not closed and bool(_OPEN_FORMULA.match(source.text, start + 2))
    return False


def _gaps(source: _Source, paragraph: _Block, start: int, end: int) -> Iterator[_Place]:
    text, margin = source.text, source.margin(first_line(paragraph.token))
    start += len(margin)
    # A closed span opens no other. An escape or a lone backtick, which have no group, still may.
    rest = VERBATIM.sub(
        lambda span: "x" * len(span[0]) if span.lastgroup else span[0], text[start:end]
    )
    spans = [*VERBATIM.finditer(text, start, end), *_UNCLOSED.finditer(text[:start] + rest, start)]
    spans += (span for pattern in _UNBROKEN for span in pattern.finditer(text, start, end))
    unbroken = {at for span in spans for at in range(span.start() + 1, span.end())}
    cost = _BREAKING_A_LINE if paragraph.around else _BETWEEN_WORDS
    for gap in _GAP.finditer(text, start + 1, end):
        if gap.start() not in unbroken:
            yield _Place(gap.start(), cost, paragraph, len(paragraph.around) + 1, margin)


def _last_space(text: str) -> int:
    """Give the place to cut a line that will not end."""
    return text.rfind(" ", -_LONG_LINE // 2, -1) + 1 or len(text) - 1


def _lead(finished: Piece) -> str:
    fence = next(token for token in reversed(finished.tokens()) if token.type == "fence")
    return html.unclosed(fence.meta.get("lead", "") + fence.content, fence.info)


def _opening_lines(source: _Source, block: Token) -> str | None:
    """Give the lines that open a code block or a table, or None if it cannot be reopened."""
    first = first_line(block)
    match block.type:
        case "code_block":
            return ""
        case "fence":
            return f"{source.margin(first)}{block.markup}{block.info}\n"
        case "table_open":
            header = source.text[source.starts[first] : source.starts[first + 2]]
            return header if len(header) < _LONGEST_HEADER else None
    return None


def _reopening(source: _Source, place: _Place) -> str:
    """Open the items that a place is in. A quote needs nothing, as each line bears its marker."""
    lines = []
    for line, items in groupby(place.block.items, key=first_line):
        if not place.opening or line < first_line(place.block.token):
            markers = re.match(
                rf"(?:{_MARKER}){{{len([*items])}}}( {{1,4}}(?=\S)|\t)?", source.lines[line]
            )
            assert markers
            # An empty heading keeps the item open, and any kind of block may follow it.
            lines.append(f"{markers[0]}{'' if markers[1] else ' '}#\n")
    return "".join(lines) + place.opening
