"""A piece of a longer text, parsed so that it joins its neighbours on the page."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from markdown_it.token import Token

from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.markdown.parser import parse


@dataclass(frozen=True)
class Piece:
    """Markdown that may begin or end inside a paragraph, a list, a table or a code block."""

    text: str = ""
    reopening: str = ""  # goes before the text, and opens again the blocks that it begins in
    numbers: tuple[int, ...] = ()  # the numbers of its first numbered items
    lead: str = ""  # the line of code that opened the string or the comment that it begins in
    begins_in: int = 0  # how many blocks, one inside the other
    ends_in: int = 0

    def tokens(self) -> list[Token]:
        """Parse it, and mark the blocks that it shares, which the style sheet joins."""
        tokens = parse(self.reopening + self.text, self.numbers)
        for index, token in enumerate(tokens):
            if token.type == "heading_open" and first_line(token) < self.reopening.count("\n"):
                token.hidden = tokens[index + 2].hidden = True
        for token in _outermost(tokens, self.begins_in):
            token.attrJoin("class", "kx-from")
            token.meta["lead"] = self.lead
        for token in _outermost(reversed(tokens), self.ends_in):
            token.attrJoin("class", "kx-to")
        return tokens

    def html(self) -> str:
        tokens = self.tokens()
        if self.begins_in and tokens[0].type == "table_open":  # its rows join those above
            del tokens[1 : [token.type for token in tokens].index("thead_close") + 1]
        page = html.render(tokens)
        # Between two halves of a paragraph, the last newline is drawn as a space.
        return page if self.text[-1:].isspace() else page.rstrip()


def first_line(token: Token) -> int:
    assert token.map
    return token.map[0]


def _outermost(tokens: Iterable[Token], levels: int) -> Iterator[Token]:
    """Give the first block of each of these levels. A heading is never shared."""
    wanted = set(range(levels))
    for token in tokens:
        if token.level in wanted and token.map and token.type not in ("inline", "heading_open"):
            wanted.remove(token.level)
            yield token
