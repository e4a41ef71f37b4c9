"""Cutting a text that still grows, so that its pieces read like the whole when drawn apart."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import NamedTuple

from markdown_it.token import Token

from kernel_ext_widgets.markdown.formulas import DISPLAY_OPENERS, VERBATIM
from kernel_ext_widgets.markdown.parser import parse

_LONGEST_WAIT = 5000  # for a good place to cut; the longest formula is shorter
_LONGEST_HEADER = 2000

# A cut of each kind is scored as if it came this many characters earlier, so natural places win.
_INSIDE_BLOCK, _AFTER_SENTENCE, _AFTER_WORD, _INSIDE_WORD = 300, 800, 900, 1100

_MARKER = r"[ \t>]*+(?:[-+*]|\d{1,9}[.)])(?=[ \t]|$)"
_MARGIN = re.compile(rf"(?:{_MARKER})*+[ \t>]*+")
# A piece that starts with a letter cannot be taken for the start of another block.
_GAP = re.compile(r"(?:(?<=\S[ \n])|(?<=\S{80}))(?=[^\W\d_])")
# What a cut would break: spans that are closed, and spans that may yet be.
_UNBROKEN = (
    VERBATIM,
    re.compile(r"(?:`|\$(?!\s)|\$\$|\\[(\[]|\\begin)[^`$]{0,1000}+\Z"),
    re.compile(r"\[[^\]]{0,600}+(?:\](?:\([^)]{0,600}+)?)?"),
    re.compile(r"(\*++|~~|(?<!\w)_++)(?=\S).{0,300}?(?:(?<=\S)\1|\Z)", re.DOTALL),
    re.compile(r"^[ >]*+\|.*", re.MULTILINE),
)


@dataclass(frozen=True)
class Piece:
    """Markdown that may continue the lists, the table or the code block of the piece before it."""

    text: str = ""
    reopening: str = ""  # goes before the text, and opens those blocks again
    items: int = 0  # how many list items it opens, whose markers have been drawn already
    numbers: tuple[int, ...] = ()  # the numbers of its first numbered items
    within: str = ""  # "block" or "line", or nothing for a piece that starts between blocks

    def tokens(self) -> list[Token]:
        tokens = parse(self.reopening + self.text, self.numbers)
        for item in [token for token in tokens if token.type == "list_item_open"][: self.items]:
            item.attrSet("style", "list-style:none")
        for index, token in enumerate(tokens):
            if token.type == "heading_open" and _first_line(token) < self.reopening.count("\n"):
                token.hidden = tokens[index + 2].hidden = True
        return tokens


def cut(piece: Piece) -> tuple[Piece, Piece] | None:
    """Cut at the most natural place that leaves a short end, or give None to wait for one."""
    source = _Source(piece.reopening + piece.text)
    blocks = list(_blocks(piece.tokens()))
    places = [place for place in _places(source, blocks) if place.at > len(piece.reopening)]
    if places:
        place = max(places, key=lambda place: place.at - place.cost)
    elif len(piece.text) > _LONGEST_WAIT:
        place = _forced_place(source, blocks)
    else:
        return None
    items = place.block.items
    numbered = [*items, place.block.token]
    rest = Piece(
        source.text[place.at :],
        _reopening(source, place),
        len(items),
        tuple(token.meta["number"] for token in numbered if "number" in token.meta),
        "line" if place.cost > _INSIDE_BLOCK else "block" if place.cost else "",
    )
    return replace(piece, text=source.text[len(piece.reopening) : place.at]), rest


class _Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = text.split("\n")
        self.starts = [0, *accumulate(len(line) + 1 for line in self.lines)]

    def margin(self, line: int) -> str:
        """Give the indentation and the markers of lists and quotes that a line starts with."""
        margin = _MARGIN.match(self.lines[line])
        return margin[0] if margin else ""


class _Block(NamedTuple):
    token: Token
    items: tuple[Token, ...]  # the list items that it is in


class _Place(NamedTuple):
    at: int
    cost: int
    block: _Block
    opening: str = ""  # what opens the block again, if the place is inside it


def _blocks(tokens: Sequence[Token]) -> Iterator[_Block]:
    items: tuple[Token, ...] = ()
    for token in tokens:
        if token.map and token.type != "inline" and not token.type.endswith("list_open"):
            yield _Block(token, items)
        if token.type == "list_item_open":
            items = (*items, token)
        elif token.type == "list_item_close":
            items = items[:-1]


def _places(source: _Source, blocks: Sequence[_Block]) -> Iterator[_Place]:
    previous = -1
    for block in blocks:
        assert block.token.map
        first, after = block.token.map
        # What kind of block the last line starts is not known until that line is whole.
        if previous < first < len(source.lines) - 1:
            yield _Place(source.starts[first], _INSIDE_BLOCK if block.token.level else 0, block)
        previous = first
        if block.token.type == "paragraph_open":
            if _may_become_formula(source, first, after):
                return
            yield from _gaps(source, block, source.starts[first], source.starts[after])
        elif (opening := _opening_lines(source, block.token)) is not None:
            for line in range(first + opening.count("\n") + 1, after - 1):
                yield _Place(source.starts[line], _INSIDE_BLOCK, block, opening)


def _may_become_formula(source: _Source, first: int, after: int) -> bool:
    """Say whether one of these lines opens a formula, whose end may still come."""
    for line in range(first, after):
        start = source.starts[line] + len(source.margin(line))
        if source.text.startswith(DISPLAY_OPENERS, start):
            span = VERBATIM.match(source.text, start)
            closed = span and len(span[0]) > 2
            return not closed and len(source.text) - start < _LONGEST_WAIT
    return False


def _gaps(source: _Source, paragraph: _Block, start: int, end: int) -> Iterator[_Place]:
    text, margin = source.text, source.margin(_first_line(paragraph.token))
    start += len(margin)
    unbroken = {
        at
        for pattern in _UNBROKEN
        for span in pattern.finditer(text, start, end)
        for at in range(span.start() + 1, span.end())
    }
    for gap in _GAP.finditer(text, start + 1, end):
        if (at := gap.start()) not in unbroken:
            cost = _AFTER_SENTENCE if text[at - 2] == "." else _AFTER_WORD
            yield _Place(at, cost if text[at - 1].isspace() else _INSIDE_WORD, paragraph, margin)


def _forced_place(source: _Source, blocks: Sequence[_Block]) -> _Place:
    """Cut a line that will not end, at its last space if it has one."""
    text = source.text
    at = text.rfind(" ", -_LONGEST_HEADER, -1) + 1 or len(text) - 1
    if blocks and blocks[-1].token.type == "fence":
        fence = blocks[-1]
        indent = re.sub(r"[^>\t]", " ", source.margin(_first_line(fence.token)))
        return _Place(at, _INSIDE_WORD, fence, f"{_opening_lines(source, fence.token)}{indent}")
    return _Place(at, _INSIDE_WORD, _Block(Token("paragraph_open", "p", 1), ()))


def _opening_lines(source: _Source, block: Token) -> str | None:
    """Give the lines that open a code block or a table, or None if it cannot be reopened."""
    first = _first_line(block)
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
    for line, items in groupby(place.block.items, key=_first_line):
        if not place.opening or line < _first_line(place.block.token):
            markers = re.match(
                rf"(?:{_MARKER}){{{len([*items])}}}( {{1,4}}(?=\S)|\t)?", source.lines[line]
            )
            assert markers
            # An empty heading keeps the item open, and any kind of block may follow it.
            lines.append(f"{markers[0]}{'' if markers[1] else ' '}#\n")
    return "".join(lines) + place.opening


def _first_line(token: Token) -> int:
    assert token.map
    return token.map[0]
