"""A model's Markdown, parsed and written out again in forms that no renderer can misread."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from markdown_it.token import Token

from kernel_ext.values.text import printable
from kernel_ext_widgets.markdown import escape
from kernel_ext_widgets.markdown.parser import make_parser

_PARSER = make_parser()
_MARKS = {"em": "*", "strong": "**", "s": "~~"}
_RULES = {"text-align:left": ":--", "text-align:center": ":-:", "text-align:right": "--:"}
_DELICATE_CODE = re.compile(rf"{escape.MARKUP.pattern}|[`$\\]|~~~")


def rewrite(text: str) -> str:
    page = _Page()
    tokens = iter(_PARSER.parse(text))
    for token in tokens:
        match token.type:
            case "paragraph_open":
                page.write(escape.unblock(_inline(next(tokens))), tight=token.hidden)
            case "heading_open":
                title = _inline(next(tokens), newline=" ")
                page.write(f"{'#' * int(token.tag[1])} {title}")
            case "fence" | "code_block":
                # Renderers disagree on where a list or quote ends, so risky code stands outside.
                write = page.write_outside if _DELICATE_CODE.search(token.content) else page.write
                write(escape.fence(token.content, token.info))
            case "table_open":
                page.write("\n".join(_table(tokens)))
            case "hr":
                page.write("___")
            case "blockquote_open":
                page.enter("> ", "> ")
            case "list_item_open":
                marker = f"{token.info}{token.markup} "
                page.enter(marker, " " * len(marker))
            case "blockquote_close" | "list_item_close":
                page.leave()
            case "bullet_list_close" | "ordered_list_close" if token.level == 0:
                page.tight = False
    return "\n".join(page.lines)


@dataclass
class _Container:
    marker: str
    indent: str
    begun: bool = False


class _Page:
    """Lines of Markdown, each behind the markers of the lists and quotes that it is in."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.tight = False
        self._containers: list[_Container] = []

    def enter(self, marker: str, indent: str) -> None:
        self._containers.append(_Container(marker, indent))

    def leave(self) -> None:
        self._containers.pop()

    def write(self, block: str, *, tight: bool = False) -> None:
        begun = [container for container in self._containers if container.begun]
        if self.lines and not (self.tight and len(begun) < len(self._containers)):
            self.lines.append("".join(container.indent for container in begun).rstrip())
        for line in block.split("\n"):
            prefix = "".join(c.indent if c.begun else c.marker for c in self._containers)
            self.lines.append(prefix + line)
            for container in self._containers:
                container.begun = True
        self.tight = tight

    def write_outside(self, block: str) -> None:
        """Write in the first column. What is left of the open containers follows unindented."""
        self._containers = [_Container("", "", begun=True) for _ in self._containers]
        self.write(block)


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
                links.append(_address(token, "href"))
                parts.append("[")
            case "link_close":
                parts.append(f"]({links.pop()})")
            case "image":
                label = escape.words(token.content or "image", crowded=True, last=False)
                parts.append(label if links else f"[{label}]({_address(token, 'src')})")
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


def _address(token: Token, attribute: str) -> str:
    return quote(str(token.attrGet(attribute)), safe="/:?#&=%+,@").replace("@@", "%40%40")
