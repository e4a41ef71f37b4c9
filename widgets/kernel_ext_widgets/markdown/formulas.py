"""The parser's rules for TeX formulas, in each of the ways that models write them."""

import re

from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

DISPLAY_OPENERS = ("$$", "\\[", "\\begin")

# The bounds keep a text full of unclosed delimiters from taking quadratic time.
_FORMULA_LINES = 60
_MATH = re.compile(
    r"""
      \$\$ (?P<display> (?:\\.|[^\\$`]){1,4000}+ ) \$\$
    | \\\[ (?P<bracket> (?:\\[^\[\]]|[^\\$`]){1,4000}+ ) \\\]
    | \\\( (?P<paren> (?:\\[^()]|[^\\$`]){1,1000}+ ) \\\)
    # As in pandoc: no space inside either sign and no digit after, so prices stay prices.
    | \$ (?!\s) (?P<dollar> (?:\\.|[^\\$`]){1,1000}+ ) (?<!\s) \$ (?!\d)
    | (?P<environment> \\begin\{(?P<name>[a-z]+\*?)\} [^$`]{0,4000}? \\end\{(?P=name)\} )
    """,
    re.VERBOSE | re.DOTALL,
)
# TeX that links, styles, loads or redefines reaches beyond its formula.
_ACTIVE_TEX = re.compile(
    r"""
      \\ (?: href|url|style|class|cssId|data|require|unicode|mmlToken|bbox|enclose|includegraphics
           | [gex]?def|let|(?:re)?new[a-z]+|Newextarrow|Declare[A-Za-z]+|definecolor|setOptions
           | toggle|mathtip|texttip|font[a-z]*|csname ) (?![A-Za-z])
    | \\ [a-z]*color[a-z]* (?![a-z]|\{\#?\w+\}) | \\fcolorbox | &\#?\w+;
    """,
    re.VERBOSE,
)
# The first alternative takes a control sequence whole, so that `\%` is left as it is.
_PERCENT = re.compile(r"\\. | (?<!\S) %+ (?P<comment> [\w ,.:;'()=+/-]*+ ) (?=\n) | %", re.VERBOSE)
# A code span or a formula, which no other syntax reaches into. An escape opens neither.
VERBATIM = re.compile(
    rf"(?P<ticks>`++) .{{1,1000}}? (?<!`) (?P=ticks) (?!`) | {_MATH.pattern} | \\. | `++",
    re.VERBOSE | re.DOTALL,
)


def inline_math(state: StateInline, silent: bool) -> bool:
    match = _MATH.match(state.src, state.pos, state.posMax)
    if match and not silent:
        _fill(state.push("math", "", 0), match)
    if match:
        state.pos = match.end()
    return bool(match)


def block_math(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Take a formula on lines of its own whole, before `- x` in it can become a list."""
    if not state.src.startswith(DISPLAY_OPENERS, state.bMarks[start] + state.tShift[start]):
        return False
    text = state.getLines(start, min(end, start + _FORMULA_LINES), state.blkIndent, False).lstrip()
    match = _MATH.match(text)
    if not match or text[match.end() :].partition("\n")[0].strip():
        return False
    if not silent:
        state.line = start + match[0].count("\n") + 1
        state.push("paragraph_open", "p", 1).map = [start, state.line]
        state.push("inline", "", 0).content = match[0]
        state.push("paragraph_close", "p", -1)
    return True


def _fill(token: Token, match: re.Match[str]) -> None:
    """Make a `math` token, or show as code a formula that is not safe to typeset."""
    inline = match["dollar"] or match["paren"]
    source = inline or match["display"] or match["bracket"] or match["environment"]
    tex = " ".join(_PERCENT.sub(_show_percent, source).split())
    if tex and _is_closed(tex) and not _ACTIVE_TEX.search(tex):
        token.content, token.markup = tex, "$" if inline else "$$"
    else:
        token.type, token.content = "code_inline", match[0]


def _show_percent(match: re.Match[str]) -> str:
    """TeX hides what follows a percent sign. Show the sign, or the comment that it starts."""
    if match["comment"] is None:
        return r"\%" if match[0] == "%" else match[0]
    comment = match["comment"].strip().replace("_", r"\_")
    return rf"\quad\text{{({comment})}}\quad" if comment else ""


def _is_closed(tex: str) -> bool:
    """Say whether Jupyter, which counts braces, will end the formula where we do."""
    depth = 0
    for mark in re.findall(r"\\[{}]|[{}]", tex):
        depth += {"{": 1, "}": -1}.get(mark, 0)
        if depth < 0:
            return False
    return depth == 0 and not tex.endswith("\\")
