"""A text that is built in Markdown and in plain form side by side."""

import re
from collections.abc import Sequence

from kernel_ext.values.base import Json
from kernel_ext.values.text import printable
from kernel_ext_widgets.markdown import escape
from kernel_ext_widgets.markdown.plain import is_plain

_NUMBER = re.compile(r"[$+-]?[\d,.]+( ?(s|ms|%))?|")
_TO_TYPE = re.compile(r"(?<![^ ])`([^`\n]+)`(?![^\s.,])")


def safe_markdown(text: str) -> str:
    """Give Markdown that shows all of a model's text, with no live HTML, images or scripts."""
    text = printable(text)
    if is_plain(text):
        return text.strip("\n")
    from kernel_ext_widgets.markdown.rewrite import rewrite

    return rewrite(text)


class Document:
    """Owns a text in both forms, Markdown and plain. Every method takes untrusted text."""

    def __init__(self) -> None:
        self._markdown: list[str] = []
        self._plain: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._plain)

    def bundle(self) -> Json:
        return {
            "text/plain": printable("\n\n".join(self._plain)),
            "text/markdown": "\n\n".join(self._markdown),
        }

    def prose(self, markdown: str) -> None:
        self._add(safe_markdown(markdown), markdown.strip("\n"))

    def line(self, text: str) -> None:
        self._add(escape.literal(text), text)

    def heading(self, text: str) -> None:
        self._add(f"**{_emphasised(text)}**", text)

    def aside(self, text: str) -> None:
        self._add(f"*{_emphasised(text)}*", text)

    def note(self, text: str) -> None:
        """Add an aside in which, as in all our messages, backticks mark what to type."""
        crowded = text.count("$") > 1
        parts = [
            escape.span(part) if index % 2 else escape.words(part, crowded=crowded, last=False)
            for index, part in enumerate(_TO_TYPE.split(text.strip()))
        ]
        self._add(f"*{''.join(parts)}*", text)

    def quote(self, text: str) -> None:
        self._add("> " + "  \n> ".join(map(escape.literal, text.strip().splitlines())), text)

    def code(self, code: str, language: str = "") -> None:
        self._add(escape.fence(code, language), code.strip("\n"))

    def table(self, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        cells = [[_cell(value) for value in row] for row in (headers, *rows)]
        columns = list(zip(*cells, strict=True))
        numeric = [all(map(_NUMBER.fullmatch, column[1:])) for column in columns]
        widths = [max(map(len, column)) for column in columns]
        markdown = [[escape.literal(cell) for cell in row] for row in cells]
        markdown.insert(1, ["--:" if right else ":--" for right in numeric])
        plain = [
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, numeric, strict=True)
            ).rstrip()
            for row in cells
        ]
        self._add("\n".join(f"| {' | '.join(row)} |" for row in markdown), "\n".join(plain))

    def _add(self, markdown: str, plain: str) -> None:
        if plain.strip():
            self._markdown.append(markdown)
            self._plain.append(plain)


def _emphasised(text: str) -> str:
    return escape.words(text.strip(), crowded=text.count("$") > 1, last=False)


def _cell(value: object) -> str:
    return "" if value is None else printable(" ".join(str(value).split()))
