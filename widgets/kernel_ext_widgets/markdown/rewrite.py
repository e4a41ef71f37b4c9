"""A model's Markdown, parsed and written out again in forms that no renderer can misread."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from markdown_it.token import Token

from kernel_ext.values.text import printable
from kernel_ext_widgets.markdown import escape
from kernel_ext_widgets.markdown.parser import parse

_MARKS = {"em": "*", "strong": "**", "s": "~~"}
_RULES = {"text-align:left": ":--", "text-align:center": ":-:", "text-align:right": "--:"}
_OTHER_DELIMITER = {".": ")", ")": "."}
_CLOSING_HASH = re.compile(r"(?<!\S)#(?=#*+\Z)")


def rewrite(text: str) -> str:
    page = _Page()
    tokens = iter(parse(text))
    for token in tokens:
        match token.type:
            case "paragraph_open":
                page.write(escape.unblock(_inline(next(tokens))), tight=token.hidden)
            case "heading_open":
                title = _CLOSING_HASH.sub("&#35;", _inline(next(tokens), newline=" "))
                page.write(f"{'#' * int(token.tag[1])} {title}")
            case "fence" | "code_block":
                fence = escape.nested_fence if token.level else escape.fence
                page.write(fence(token.content, token.info))
            case "table_open":
                page.write("\n".join(_table(tokens)))
            case "hr":
                page.write("___")
            case "blockquote_open":
                page.enter("> ", "> ")
            case "ordered_list_open":
                page.begin_numbers(token.markup, from_one=not token.attrs)
            case "list_item_open":
                marker = f"{token.info}{page.delimiter} " if token.info else f"{token.markup} "
                page.enter(marker, " " * len(marker))
            case "blockquote_close":
                page.leave()
                page.tight = False
            case "list_item_close":
                page.leave()
            case "bullet_list_close" | "ordered_list_close" if token.level == 0:
                page.tight = False
    return "\n".join(page.lines)


@dataclass
class _Container:
    marker: str
    indent: str
    begun: bool = False
    delimiter: str = ""  # that of the numbered list which is the last block in it so far


class _Page:
    """Lines of Markdown, each behind the markers of the lists and quotes that it is in."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.tight = False
        self._containers = [_Container("", "", begun=True)]

    @property
    def delimiter(self) -> str:
        return self._containers[-1].delimiter

    def begin_numbers(self, delimiter: str, *, from_one: bool) -> None:
        """Start a numbered list. Only a change of delimiter separates it from one just before."""
        self._containers[-1].delimiter = _OTHER_DELIMITER.get(self.delimiter, delimiter)
        self.tight &= from_one  # no other list may follow a paragraph without a blank line

    def enter(self, marker: str, indent: str) -> None:
        if not marker[0].isdigit():
            self._containers[-1].delimiter = ""
        self._containers.append(_Container(marker, indent))

    def leave(self) -> None:
        if not self._containers[-1].begun:
            self.write("", tight=self.tight)
        self._containers.pop()

    def write(self, block: str, *, tight: bool = False) -> None:
        begun = [container for container in self._containers if container.begun]
        if self.lines and not (self.tight and len(begun) < len(self._containers)):
            self.lines.append("".join(container.indent for container in begun).rstrip())
        # Renderers disagree on a marker that has nothing behind it.
        for line in (block or "&nbsp;").split("\n"):
            prefix = "".join(c.indent if c.begun else c.marker for c in self._containers)
            self.lines.append(prefix + line)
            for container in self._containers:
                container.begun = True
        self._containers[-1].delimiter = ""
        self.tight = tight


def _table(tokens: Iterator[Token]) -> Iterator[str]:
    cells: list[str] = []
    rules: list[str] = []
    while (token := next(tokens)).type != "table_close":
        if token.type == "th_open":
            rules.append(_RULES.get(str(token.attrGet("style")), "---"))
        elif token.type == "inline":
            cells.append(_inline(token, newline=" ", in_table=True))
        elif token.type in ("tr_close", "thead_close"):
            yield f"| {' | '.join(cells or rules)} |"
            cells = []


def _inline(parent: Token, *, newline: str = "\n", in_table: bool = False) -> str:
    tokens = parent.children or []
    crowded = _dollars(tokens) > 1
    wary = any(t.type == "code_inline" and escape.MARKUP.search(t.content) for t in tokens)
    parts: list[str] = []
    links: list[str] = []
    for index, token in enumerate(tokens, 1):
        if token.type in ("math", "code_inline") and parts and parts[-1].endswith("$"):
            parts.append(" ")  # JupyterLab would take that dollar sign as part of this token
        match token.type:
            case "text" if token.content:
                last = index == len(tokens) or tokens[index].type == "softbreak"
                parts.append(escape.words(token.content, crowded=crowded, last=last))
            case "code_inline":
                splits = in_table and "|" in token.content
                parts.append(escape.span(token.content, wary=wary or splits or bool(links)))
            case "math":
                parts.append(_formula(token, in_table))
            case "softbreak":
                parts.append(newline)
            case "hardbreak":
                parts.append("  " + newline)
            case "link_open":
                links.append(_address(token))
                parts.append("[")
            case "link_close":
                parts.append(f"]({links.pop()})")
            case _ if token.tag in _MARKS:
                parts.append(_MARKS[token.tag])
    return "\n".join(line.lstrip() for line in "".join(parts).split("\n"))


def _dollars(tokens: Sequence[Token]) -> int:
    return sum(
        2 if token.type == "math" else token.content.count("$")
        for token in tokens
        if token.type != "code_inline"
    )


def _formula(token: Token, in_table: bool) -> str:
    # TeX ignores these spaces, and a renderer that does not see math sees no markup either.
    tex = re.sub(r"<(?=\S)|\](?=[(:\[])|!(?=\[)", r"\g<0> ", printable(token.content))
    if in_table:
        tex = tex.replace("\\|", "\\Vert{}").replace("|", "\\vert{}")
    return f"{token.markup}{tex}{token.markup}"


def _address(link: Token) -> str:
    return quote(str(link.attrGet("href")), safe="/:?#&=%+,@").replace("@@", "%40%40")
