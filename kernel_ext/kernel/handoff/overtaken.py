"""Finding the steps that a later run of the cells above them has overtaken.

An agent looks at the dirty data, repairs the cell that cleans it, and runs that. In a copy that
runs from the top, its look comes after the cleaning, and would fail or load the dirty data again.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.values.cells import NotebookCell, is_prompt
from kernel_ext.values.messages import Result
from kernel_ext.values.task import Step, Task
from kernel_ext.values.tools import RUN_CELLS


class _Ran(NamedTuple):
    """A step that ran in the kernel."""

    step: Step
    result: Result
    above: Sequence[NotebookCell]  # the cells above its prompt


def overtaken(
    shell: InteractiveShell, cells: Sequence[NotebookCell], tasks: Mapping[str, Sequence[Task]]
) -> set[str]:
    """Give the ids of those calls that have left nothing of use. `tasks` is by cell id."""
    steps = [
        _Ran(step, step.result, cells[:place])
        for place, cell in enumerate(cells)
        for task in tasks.get(cell.id, ())
        if not task.is_taken_back
        for step in task.steps
        if step.claim and step.result
    ]
    steps.sort(key=lambda ran: ran.step.claimed_at or 0)
    outdated = dict(_outdated(shell, steps))
    code = [cell.source for cell in cells if cell.kind == "code" and not is_prompt(cell.source)]
    used, found = _words("\n".join(code)), set()
    for step, _, _ in reversed(steps):
        if step.call.id in outdated and used.isdisjoint(outdated[step.call.id]):
            found.add(step.call.id)
        else:
            used |= _words(step.code or "")
    return found


def _outdated(shell: InteractiveShell, steps: Sequence[_Ran]) -> Iterator[tuple[str, set[str]]]:
    """Give each call on data that was changed after it, with the variables that it has left."""
    derived: set[str] = set()
    for index, (step, result, above) in enumerate(steps):
        changed, remade = set[str](), set[str]()
        for later in steps[index + 1 :]:
            if later.step.call.name != RUN_CELLS.name:
                continue
            for cell in (cell for cell in above if cell.id in later.step.arguments["cells"]):
                changed.update(later.result.effect.names)
                remade.update(() if later.result.is_error else _made_anew(shell, cell.source))
        names = set(result.effect.names)
        if not (step.code and (changed or remade)) or result.effect.lasting:
            continue
        drew = any("image/png" in output.get("data", ()) for output in result.outputs)
        if names & remade or (_words(step.code) & (changed | derived) and not drew):
            derived |= names
            yield step.call.id, names - remade


def _made_anew(shell: InteractiveShell, source: str) -> Iterator[str]:
    """The names that a cell binds before it reads them, so that their old values do not matter."""
    read: set[str] = set()
    with suppress(SyntaxError):
        for statement in ast.parse(shell.transform_cell(source)).body:
            names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            read |= {name.id for name in names if isinstance(name.ctx, ast.Load)}
            match statement:
                case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                    yield from (each.asname or each.name.partition(".")[0] for each in aliases)
                case ast.Assign():
                    yield from (name.id for name in names if name.id not in read)


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))
