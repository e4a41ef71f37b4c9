"""How much of a recorded step to run again, so that it has the effect that it had.

A step that raised may succeed now, as when a later step made the folder that it lacked. Run whole,
it would then do what the model went on to do again in that later step.
"""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from kernel_ext.values.messages import Result

_FRAME = re.compile(r"Line (\d+)(:| in | of )")


class Extent(NamedTuple):
    statements: int  # so many of its top-level statements
    raises: bool  # the last of them must raise again, or it has done more than it did


def extent(recorded: Result, statements: Sequence[ast.stmt]) -> Extent:
    """Give the extent of a step that failed."""
    errors = [output for output in recorded.outputs if output["output_type"] == "error"]
    frames = [f for line in errors[-1]["traceback"] if (f := _FRAME.match(line))] if errors else []
    line = int(frames[0][1]) if frames and frames[0][2] == ":" else 0
    completed = recorded.statements
    if completed is None:  # release 0.1.0 kept only the traceback
        completed = sum((statement.end_lineno or 0) < line for statement in statements)
    if completed >= len(statements):  # it showed an error and ran on, or it cannot be parsed
        return Extent(len(statements), raises=bool(statements))
    if len(frames) > 1 or _was_inside(statements[completed], line):
        return Extent(completed + 1, raises=True)
    return Extent(completed, raises=False)


def _was_inside(statement: ast.stmt, line: int) -> bool:
    """Whether a statement that raised at this line may have done a part of its work."""
    body = getattr(statement, "body", None)
    is_loop = isinstance(statement, ast.For | ast.AsyncFor | ast.While)
    return is_loop or bool(body and line > statement.lineno and line >= body[0].lineno)
