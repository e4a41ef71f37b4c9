"""Tracebacks that show the notebook's own lines, and nothing of the libraries below them."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Iterator
from itertools import groupby

_MOST_FRAMES = 5


def short_traceback(error: BaseException, namespace: object) -> list[str]:
    """Give the innermost lines that ran with `namespace` as their globals, and then the error."""
    places = [place for place, _ in groupby(_places(error, namespace))]
    return [*(f"{where}: {line}" for where, line in places[-_MOST_FRAMES:]), *_summary(error)]


def failing_line(error: BaseException, namespace: object) -> str:
    """Give the line of a cell that led to the error, if it is known."""
    for _, line in _places(error, namespace):
        return line
    return (error.text or "").strip() if isinstance(error, SyntaxError) else ""


def _places(error: BaseException, namespace: object) -> Iterator[tuple[str, str]]:
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_globals is namespace:
            code = frame.f_code
            inside = "" if code.co_name == "<module>" else f" in {code.co_name}"
            yield f"Line {number}{inside}", linecache.getline(code.co_filename, number or 0).strip()


def _summary(error: BaseException) -> list[str]:
    lines = "".join(traceback.format_exception_only(error)).rstrip().splitlines()
    if isinstance(error, SyntaxError) and error.text and lines[0].startswith("  File "):
        lines[0] = f"Line {error.lineno}:"
    if isinstance(error, BaseExceptionGroup):
        members = error.exceptions[:_MOST_FRAMES]
        lines += [f"  {line}" for member in members for line in _summary(member)]
    return lines
