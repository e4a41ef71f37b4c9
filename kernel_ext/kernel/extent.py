"""How much of a recorded step to run again, so that it has the effect that it had.

A step that raised may succeed now, as when a later step made the folder that it lacked. Run whole,
it would then do what the model went on to do again in that later step.
"""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from kernel_ext.values.messages import Result, last_error

_FRAME = re.compile(r"Line (\d+)(:| in | of )")
_BAD_VALUE = ("ValueError", "TypeError", "ZeroDivisionError")


class Extent(NamedTuple):
    statements: int  # so many of its top-level statements
    raises: bool  # the last of them must raise again, or it has done more than it did


def extent(recorded: Result, statements: Sequence[ast.stmt]) -> Extent:
    """Give the extent of a step that failed."""
    error = last_error(recorded)
    frames = [f for line in error["traceback"] if (f := _FRAME.match(line))] if error else []
    line = int(frames[0][1]) if frames and frames[0][2] == ":" else 0
    completed = recorded.statements
    if completed is None:  # release 0.1.0 kept only the traceback
        completed = sum((statement.end_lineno or 0) < line for statement in statements)
    if completed >= len(statements):  # it showed an error and ran on, or it cannot be parsed
        return Extent(len(statements), raises=bool(statements))
    failing, name = statements[completed], error.get("ename") if error else ""
    # A call such as `rows.extend(map(float, texts))` can meet a bad value half-way.
    met_bad_value = isinstance(failing, ast.Expr) and name in _BAD_VALUE
    if len(frames) > 1 or met_bad_value or _was_inside(failing, line):
        return Extent(completed + 1, raises=True)
    return Extent(completed, raises=False)


def _was_inside(statement: ast.stmt, line: int) -> bool:
    """Whether a statement that raised at this line may have done a part of its work."""
    if isinstance(statement, ast.For | ast.AsyncFor | ast.While):
        return True
    if not (body := getattr(statement, "body", None)) or line < body[0].lineno:
        return False
    return line > body[0].end_lineno or _was_inside(body[0], line)
