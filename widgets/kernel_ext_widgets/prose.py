"""Markdown that streams. Finished pieces are frozen, so only a short end is ever sent again."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from markdown_it.token import Token

from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.parts import Column, MathHtml

_LONGEST_END = 1200
_COLOURED = 8000  # highlighting doubles the bytes, so a long answer gets it when it is saved


class Cut(NamedTuple):
    """Where a piece ends, and how the next takes up a block that the cut runs through."""

    at: int
    reopen: str = ""
    within: str = ""  # "block", "line", or nothing for a cut between blocks


class Prose:
    """One text, drawn at the end of a column."""

    def __init__(self, column: Column) -> None:
        self.length = 0
        self._column = column
        self._pieces: list[MathHtml] = []
        self._live: MathHtml | None = None
        self._end = ""
        self._within = ""
        self._source: Sequence[str] = ()
        self._taken = 0

    def show(self, source: Sequence[str]) -> None:
        """Draw a list that only grows. Another list that begins with the same text carries on."""
        taken = len(source)
        if source is self._source:
            news = "".join(source[self._taken : taken])
        else:
            drawn, whole = "".join(self._source[: self._taken]), "".join(source[:taken])
            if not whole.startswith(drawn):
                self._erase()
            news = whole[self.length :]
        self._source, self._taken = source, taken
        if news:
            self._add(news)

    def _erase(self) -> None:
        for piece in self._pieces:
            self._column.remove(piece)
        self._pieces, self._live, self._end, self._within, self.length = [], None, "", "", 0

    def _add(self, news: str) -> None:
        self.length += len(news)
        self._end += news.replace("\r", "")
        if len(self._end) > _LONGEST_END:
            cut = find_cut(self._end)
            self._draw(self._end[: cut.at], cut.within)
            self._live, self._end, self._within = None, cut.reopen + self._end[cut.at :], cut.within
        if self._end:
            self._draw(self._end, "")

    def _draw(self, markdown: str, within: str) -> None:
        body = html.render(html.parse(markdown), colour=self.length <= _COLOURED)
        joints = [
            f"kx-{side}-{kind}" for side, kind in (("from", self._within), ("to", within)) if kind
        ]
        value = f'<div class="{" ".join(joints)}">{body}</div>'
        if self._live:
            self._live.value = value
        else:
            self._live = MathHtml("kx-prose jp-RenderedHTMLCommon rendered_html", value=value)
            self._pieces.append(self._live)
            self._column.append(self._live)


def find_cut(text: str) -> Cut:
    """Find the most natural place to cut that leaves a short end."""
    starts = [0, *(newline.end() for newline in re.finditer("\n", text))]
    lines = text.split("\n")
    blocks = [token for token in html.parse(text) if token.map and token.type != "inline"]
    earliest = len(text) - _LONGEST_END // 2
    for level, within in ((0, ""), (1, "block")):
        # The last line is left out: what kind of block it starts is not known until it is whole.
        begins = [
            starts[_first_line(token)]
            for token in blocks
            if token.level == level
            and (level == 0 or token.type == "list_item_open")
            and _first_line(token) < len(lines) - 1
        ]
        if begins and begins[-1] >= earliest:
            return Cut(begins[-1], within=within)
    reopen = _reopening(blocks, lines)
    if starts[-1] >= earliest and (reopen or text.endswith("\n")):
        return Cut(starts[-1], reopen, "block" if reopen else "")
    for gap in (". ", " "):
        if (at := text.rfind(gap, earliest, -1)) != -1:
            return Cut(at + len(gap), reopen, "line")
    return Cut(len(text) - 1, reopen, "line")


def _first_line(token: Token) -> int:
    assert token.map
    return token.map[0]


def _reopening(blocks: Sequence[Token], lines: Sequence[str]) -> str:
    """Give the lines that open the code block or table which the last line is in."""
    for token in reversed(blocks):
        assert token.map
        first, after = token.map
        if after < len(lines) - 1 or first >= len(lines) - 1:
            continue
        if token.type == "fence":
            closed = after - first > 1 and lines[after - 1].strip().startswith(token.markup)
            if not closed or after == len(lines):
                return f"{token.markup}{token.info[:40]}\n"
        if token.type == "table_open":
            header = f"{lines[first]}\n{lines[first + 1]}\n"
            return header if len(header) < _LONGEST_END // 2 else ""
    return ""
