"""The code that gives a turn's effect again, without its dead ends."""

import ast
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel.asking.replay import extent, since_restart
from kernel_ext.kernel.execution.tools import top_level_statements
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Result, last_error
from kernel_ext.values.task import Step, Task
from kernel_ext.values.tools import BUILT_IN

_ONLY_TIMED = re.compile(r"\s*%%time[ \t]*\n")
_RAISED = "# This raised an error after a part of its work, and the agent went on from there."
_SHOW_FIGURE = "import matplotlib.pyplot as plt\nplt.show()"


class Piece(NamedTuple):
    call: str  # the id of the call that it comes from
    code: str
    outputs: tuple[Json, ...] = ()


def pieces(shell: InteractiveShell, task: Task) -> list[Piece]:
    """Give the code of each step that ran in the kernel. Of one that failed, the part that ran."""
    ran = [step for step in task.steps if step.claim and step.result and _code(step) is not None]
    found = []
    for step in since_restart(ran):
        code, result = _code(step), step.result
        assert code is not None and result
        if not result.is_error:
            found.append(Piece(step.call.id, code.strip("\n"), result.outputs))
        elif step.code is not None:
            found.append(Piece(step.call.id, _as_far_as_it_got(shell, code, result)))
    found = [piece for piece in found if piece.code.strip()]
    return [piece for piece, after in zip_longest(found, found[1:]) if not _is_redone(piece, after)]


def _is_redone(piece: Piece, after: Piece | None) -> bool:
    """Whether all that an attempt got done is imports, with which the next one begins too."""
    lines = filter(None, piece.code.split("\n"))
    only_imports = all(line.startswith(("import ", "from ")) and ";" not in line for line in lines)
    return only_imports and after is not None and after.code.startswith(f"{piece.code}\n")


def one_cell(shell: InteractiveShell, parts: Sequence[Piece]) -> str:
    """Join pieces. A cell magic needs a first line, and a figure ends only with its cell."""
    if len(parts) == 1:
        return parts[0].code
    joined = []
    for part in parts:
        timed = _ONLY_TIMED.match(part.code)
        code = part.code[timed.end() :] if timed else part.code
        joined.append(
            shell.transform_cell(code).strip() if code.lstrip().startswith("%%") else code
        )
        shown = (output.get("data", {}).get("text/plain", "") for output in part.outputs)
        drew = any(text.startswith("<Figure size") for text in shown)
        if drew and ".show(" not in code and part is not parts[-1]:
            joined[-1] += f"\n{_SHOW_FIGURE}"
    return "\n\n".join(joined)


def _code(step: Step) -> str | None:
    """A step's code. A user's own tool is a function of the notebook, so that can be called."""
    if step.code is None and step.call.name not in BUILT_IN and step.claim and step.claim.kernel:
        given = ", ".join(f"{name}={value!r}" for name, value in step.arguments.items())
        return f"{step.call.name}({given})"
    return step.code


def _may_act(statement: ast.stmt) -> bool:
    calls = any(isinstance(part, ast.Call | ast.Await) for part in ast.walk(statement))
    return calls or not isinstance(statement, ast.Expr)


def _as_far_as_it_got(shell: InteractiveShell, code: str, result: Result) -> str:
    statements = top_level_statements(shell, code)
    reach = extent(result, statements)
    finished = statements[: reach.statements - reach.raises]
    end = (finished[-1].end_lineno or 0) if finished else 0
    if any(each.lineno == end for each in statements[len(finished) :]):  # after a semicolon
        lines = [ast.unparse(each) for each in finished]
    else:
        lines = shell.transform_cell(code).split("\n")[:end]
    was_stopped = (last_error(result) or {}).get("ename") == "KeyboardInterrupt"
    if reach.raises and not was_stopped and _may_act(statements[len(finished)]):
        swallow = ast.ExceptHandler(ast.Name("Exception"), None, [ast.Pass()])
        lines += [_RAISED, ast.unparse(ast.Try([statements[len(finished)]], [swallow], [], []))]
    return "\n".join(lines).strip("\n")
