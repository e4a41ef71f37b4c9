"""Untrusted Markdown and code as HTML for a widget, which would run any script that it is given."""

import functools
import re
from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from pygments import token as kinds

from kernel_ext.values.text import printable, visible
from kernel_ext_widgets.markdown.parser import parse as parse

if TYPE_CHECKING:
    from pygments.lexer import Lexer

_LONGEST_HIGHLIGHTED = 20_000  # some lexers take quadratic time
_SPELLED = re.compile(r"⟨U\+[0-9A-F]{4,6}⟩")
# A browser needs none of these, and they would make a table several times its size.
_OPTIONAL = re.compile(r"</(?:td|th|tr|li)>\n|(?<=<tr>)\n")
_ALIGNMENT = re.compile(r'<(t[dh]) style="text-align:(.)\w+">')
_CLASSES = {
    kinds.Keyword: "k",
    kinds.Operator.Word: "k",
    kinds.Name.Builtin: "b",
    kinds.Name.Function: "d",
    kinds.Name.Class: "d",
    kinds.Name.Tag: "d",
    kinds.String: "s",
    kinds.Number: "n",
    kinds.Comment: "c",
    kinds.Generic.Subheading: "c",
    kinds.Generic.Inserted: "plus",
    kinds.Generic.Deleted: "minus",
}
_MANY_LINES = (kinds.String, kinds.Comment.Multiline)
_OPTIONS = MarkdownIt("js-default").options


def render(tokens: Sequence[Token]) -> str:
    """Give the HTML of parsed Markdown, for a widget that typesets math."""
    page = _RENDERER.render(tokens, _OPTIONS, {})
    return _ALIGNMENT.sub(r"<\1 class=\2>", _OPTIONAL.sub("", page))


def text(content: str) -> str:
    """Escape prose. MathJax finds no delimiter across elements, so each gets one of its own."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(printable(content), quote=False))


def exact(content: str) -> str:
    """Escape text that is being approved, and mark what would otherwise be invisible."""
    return _SPELLED.sub(r"<mark>\g<0></mark>", escape(visible(content), quote=False))


def code(source: str, language: str = "") -> str:
    """Give highlighted code, character for character."""
    return _listing(source, language, "", "kx-code")


def unclosed(source: str, language: str) -> str:
    """Give the line that opened the string or the comment in which these lines of code end."""
    lines, opening, ended = source.split("\n"), 0, 0
    for kind, piece in _tokens(source, language):
        ended += piece.count("\n")
        if "\n" in piece and not any(kind[: len(outer)] == outer for outer in _MANY_LINES):
            opening = ended
    return f"{lines[opening]}\n" if opening < ended else ""


def _listing(source: str, language: str, lead: str, classes: str) -> str:
    """The lexer reads `lead` first, but it is not shown."""
    # Lexers expect a last newline, and a browser drops one that comes first.
    source = source.removesuffix("\n") + "\n"
    pieces, at = [], 0
    for kind, piece in _tokens(lead + source, language):
        if shown := piece[max(0, len(lead) - at) :]:
            pieces.append((_class(kind), shown))
        at += len(piece)
    runs = (
        (name, exact("".join(piece for _, piece in run)))
        for name, run in groupby(pieces, key=lambda pair: pair[0])
    )
    body = "".join(f"<i class={name}>{run}</i>" if name else run for name, run in runs)
    return f'<pre class="{classes}">\n{body}</pre>'


def _tokens(source: str, language: str) -> list[tuple[kinds._TokenType, str]]:
    lexer = _lexer(language.lower()) if len(source) <= _LONGEST_HIGHLIGHTED else None
    tokens = [token[1:] for token in lexer.get_tokens_unprocessed(source)] if lexer else []
    return tokens if "".join(piece for _, piece in tokens) == source else [(kinds.Text, source)]


@functools.lru_cache(maxsize=32)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name  # a megabyte, which prose does not need
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language) if language else None
    except ClassNotFound:
        return None


@functools.cache
def _class(kind: kinds._TokenType) -> str:
    return _CLASSES.get(kind) or (_class(kind.parent) if kind.parent else "")


class _Renderer(RendererHTML):
    """Each public method renders the tokens whose type it is named after."""

    def text(self, tokens: Sequence[Token], idx: int, *_: object, **__: object) -> str:
        return text(tokens[idx].content)

    def math(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        tex = escape(printable(tokens[idx].content))
        return f"<span>{tokens[idx].markup}{tex}{tokens[idx].markup}</span>"

    def link_open(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        address = escape(str(tokens[idx].attrGet("href")))
        return f'<a href="{address}" target="_blank" rel="noopener noreferrer">'

    def fence(self, tokens: Sequence[Token], idx: int, *_: object, **__: object) -> str:
        token = tokens[idx]
        classes = f"kx-code {token.attrGet('class') or ''}".rstrip()
        return _listing(token.content, token.info, token.meta.get("lead", ""), classes)

    code_block = fence


_RENDERER = _Renderer()
