"""Tracebacks that show the notebook's own lines, and nothing of the libraries below them."""

import linecache
import traceback
from itertools import groupby

_MOST_FRAMES = 5


def short_traceback(error: BaseException, namespace: object) -> list[str]:
    """Give the innermost lines that ran with `namespace` as their globals, and then the error."""
    places = (
        (frame.f_code.co_filename, frame.f_code.co_name, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals is namespace
    )
    distinct = [place for place, _ in groupby(places)]
    return [*(_line(*place) for place in distinct[-_MOST_FRAMES:]), *_summary(error)]


def _line(file: str, function: str, number: int | None) -> str:
    inside = "" if function == "<module>" else f" in {function}"
    return f"Line {number}{inside}: {linecache.getline(file, number or 0).strip()}"


def _summary(error: BaseException) -> list[str]:
    lines = "".join(traceback.format_exception_only(error)).rstrip().splitlines()
    if isinstance(error, SyntaxError) and error.text and lines[0].startswith("  File "):
        lines[0] = f"Line {error.lineno}:"
    if isinstance(error, BaseExceptionGroup):
        members = error.exceptions[:_MOST_FRAMES]
        lines += [f"  {line}" for member in members for line in _summary(member)]
    return lines
