"""Tracebacks that show the notebook's own lines, and nothing of the libraries below them."""

from __future__ import annotations

import builtins
import linecache
import traceback
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from kernel_ext.outputs.bundles import Json

_MOST_FRAMES = 5
_LIBRARY_FOLDERS = {"lib", "lib64", "Lib", "site-packages", "kernel_ext"}
_GROUP = getattr(builtins, "BaseExceptionGroup", ())  # Python 3.11 brought it


def short_traceback(error: BaseException, namespace: object, *, files: bool = False) -> list[str]:
    """Give the innermost lines that ran with `namespace` as their globals, and then the error.

    With `files`, the lines of scripts and modules in the working folder count too.
    """
    places = [place for place, _ in groupby(_places(error, namespace, files))]
    return [*(f"{where}: {line}" for where, line in places[-_MOST_FRAMES:]), *_summary(error)]


def error_content(error: BaseException, namespace: object) -> Json:
    """Give the content of an `error` message for a step that raised."""
    name, lines = type(error).__name__, short_traceback(error, namespace, files=True)
    value = next((line.partition(f"{name}: ")[2] for line in lines if f"{name}: " in line), "")
    return {"ename": name, "evalue": value, "traceback": lines}


def failing_line(error: BaseException, namespace: object) -> str:
    """Give the line of a cell that led to the error, if it is known."""
    for _, line in _places(error, namespace, files=False):
        return line
    return (error.text or "").strip() if isinstance(error, SyntaxError) else ""


def _places(error: BaseException, namespace: object, files: bool) -> Iterator[tuple[str, str]]:
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_globals is namespace:
            where = f"Line {number}"
        elif files and (file := _own_file(frame.f_code.co_filename)):
            where = f"Line {number} of {file}"
        else:
            continue
        code = frame.f_code
        is_top = code.co_name.startswith(("<module>", "<cell line"))  # the second in IPython 7
        inside = "" if is_top else f" in {code.co_name}"
        linecache.checkcache(code.co_filename)  # the agent may have edited the file
        yield where + inside, linecache.getline(code.co_filename, number or 0).strip()


def _own_file(name: str) -> Path | None:
    """Give a file's short path, if it is in the working folder and is no installed library's."""
    with suppress(OSError, ValueError):
        file = Path(name).absolute().relative_to(Path.cwd())
        if file.is_file() and _LIBRARY_FOLDERS.isdisjoint(file.parts):
            return file
    return None


def _summary(error: BaseException) -> list[str]:
    lines = "".join(traceback.format_exception_only(type(error), error)).rstrip().splitlines()
    if isinstance(error, SyntaxError) and lines[0].startswith("  File "):
        file = _own_file(error.filename or "")
        lines[0] = f"Line {error.lineno} of {file}:" if file else f"Line {error.lineno}:"
    if isinstance(error, _GROUP):
        members = error.exceptions[:_MOST_FRAMES]
        lines += [f"  {line}" for member in members for line in _summary(member)]
    return lines
