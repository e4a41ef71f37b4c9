"""The Markdown that models write: CommonMark, tables and math, with no HTML and only safe links.

Every word of the source is in a token that is shown, except for a link's address and the name of
a code block's language.
"""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt, rules_block
from markdown_it.parser_block import RuleFuncBlockType
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from kernel_ext_widgets.markdown import formulas, tables
from kernel_ext_widgets.markdown.numbering import keep_numbers
from kernel_ext_widgets.markdown.plain import ARITHMETIC
from kernel_ext_widgets.markdown.reveal import reveal

_DEEPEST = 20  # lists and quotes inside one another; nbconvert follows no more
_TAME_LINK = re.compile(r"https?://|mailto:|[\w./#%-]*\Z", re.IGNORECASE)


def parse(markdown: str, numbers: Sequence[int] = ()) -> list[Token]:
    """Parse a text. `numbers` are those of its first numbered items, if it continues another."""
    return list(reveal(keep_numbers(_PARSER.parse(markdown), numbers)))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_TAME_LINK.match(url))


def _arithmetic(state: StateInline, silent: bool) -> bool:
    """Keep the signs in `2*3*4`, which as emphasis would read as 234."""
    if signs := ARITHMETIC.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else signs[0]
        state.pos = signs.end()
    return bool(signs)


def _bounded(container: RuleFuncBlockType) -> RuleFuncBlockType:
    """Make the rule for lists or quotes show as code what is nested too deeply."""

    def rule(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        depth = state.env.get("depth", 0)
        if silent or depth < _DEEPEST:
            state.env["depth"] = depth + 1
            found = container(state, start, end, silent)
            state.env["depth"] = depth
        elif found := container(state, start, end, True):
            _take_as_code(state, start, end)
        return found

    return rule


def _take_as_code(state: StateBlock, start: int, end: int) -> None:
    """Take what is left of the innermost list item or quote. Its indentation shows the depth."""
    for line in range(start, end):
        if state.isEmpty(line):
            continue
        if state.sCount[line] < state.blkIndent:
            break
        state.line = line + 1
    token = state.push("code_block", "code", 0)
    token.content = state.getLines(start, state.line, state.blkIndent, True)
    token.map = [start, state.line]


def _make_parser() -> MarkdownIt:
    # markdown-it drops text beyond `maxNesting`, so that is above our limit. A list nests twice.
    parser = _Parser("js-default", {"maxNesting": 2 * _DEEPEST + 1})
    # A link definition would vanish from the page, and a later one is unknown while streaming.
    parser.disable("reference")
    parser.inline.ruler.before("escape", "math", formulas.inline_math)
    parser.inline.ruler.before("emphasis", "arithmetic", _arithmetic)
    # `alt` names the blocks that a rule may interrupt.
    blocks = parser.block.ruler
    blocks.after("fence", "math", formulas.block_math, {"alt": ["paragraph"]})
    blocks.at("table", tables.table, {"alt": ["paragraph"]})
    blocks.at("list", _bounded(rules_block.list_block), {"alt": ["paragraph", "blockquote"]})
    blocks.at(
        "blockquote", _bounded(rules_block.blockquote), {"alt": ["paragraph", "blockquote", "list"]}
    )
    return parser


_PARSER = _make_parser()
