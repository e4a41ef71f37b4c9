"""`%%agent --replay`: running a recorded turn's approved code again, with no model."""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kernel_ext.ipc.reading import gather, read
from kernel_ext.kernel import interrupts, user_tools
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.display.screens import Screen
from kernel_ext.kernel.execution.tools import RUNNERS, top_level_statements
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.interrupts import brief_interrupt
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.redaction import find_marker
from kernel_ext.values.environment import Process
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Result, last_error
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Note, Step, Task
from kernel_ext.values.tools import READ_ONLY

# What differs between two runs of the same code: object addresses, and the names of cells' files.
_INCIDENTAL = re.compile(r"0x[0-9a-fA-F]{6,}|ipykernel_\d+|<ipython-input-\d+")
_STALE = "The code's output differs from the record, so the answer may be stale."
_ASK_ANEW = "Run the cell without `--replay`."
_FRAME = re.compile(r"Line (\d+)(:| in | of )")
_BAD_VALUE = ("ValueError", "TypeError", "ZeroDivisionError")


def choose(extension: Extension, recorded: Sequence[Entry]) -> Task:
    """Of the turns with this prompt, give this very cell's, or else the newest."""
    cell = Cell(extension.shell).id
    entry = next((each for each in recorded if cell and each.origin.cell == cell), recorded[0])
    if not cell and len(recorded) > 1:
        if entry.id in extension.replayed:
            raise AgentError(
                "Several cells have this prompt, and this runner does not say which one it runs, "
                "so an earlier one may have replayed the wrong code. Give each its own prompt.",
                "replay",
            )
        extension.replayed.add(entry.id)
    return read(extension.client, entry.id)


def replay(extension: Extension, task: Task) -> Outcome:
    if extension.info.settings.consent.mode == "deny":
        raise AgentError("Consent mode is `deny`, so nothing is replayed.", "consent")
    in_kernel = (RUNNERS.keys() - READ_ONLY) | {tool.spec.name for tool in user_tools.declared()}
    ran = [step for step in task.steps if step.claim and step.result]
    steps = [step for step in ran if step.call.name in in_kernel]
    if mask := find_marker(str([step.arguments for step in steps])):
        message = f"The recorded code holds {mask} in place of a value. {_ASK_ANEW}"
        raise AgentError(message, "replay")
    notes, failure = ["Replayed from the journal, with no model request."], None
    lasting = since_restart(steps)
    if lasting != steps:
        notes.append("The steps from before the kernel was restarted were not repeated.")
    try:
        for step in lasting:
            notes.append(_repeat(extension, task, step))
    except AgentError as error:
        failure = error.failure
    finally:
        with interrupts.held():
            extension.executor.hand_back()
    if skipped := {step.call.name for step in ran} - in_kernel - READ_ONLY:
        notes.append(f"Not repeated: {', '.join(sorted(skipped))}.")
    task.items += [Note(text, "note", task.ended_at or 0) for text in dict.fromkeys(notes) if text]
    children = gather(task, extension.client)
    Cell.flush()
    Screen(Cell(extension.shell), blocking=True).finish(task, children)
    outcome = Outcome(task, children)
    if failure:
        outcome.status, outcome.error = "failed", failure
    return outcome


def since_restart(steps: Sequence[Step]) -> list[Step]:
    """After a restart the model was told that its variables had gone, and remade what it needed."""
    return [step for step in steps if _kernel(step) == _kernel(steps[-1])]


def without_incidentals(text: str) -> str:
    return _INCIDENTAL.sub("", text)


def _kernel(step: Step) -> Process | None:
    return step.claim.kernel if step.claim else None


def _repeat(extension: Extension, task: Task, step: Step) -> str:
    """Run a step again for the same effect. Give a note for the user, or nothing."""
    recorded = step.result
    assert recorded
    if not recorded.is_error:
        step.result = _run_again(extension, task, step, None, "")
        return "" if _is_same(step.result, recorded) else _STALE
    if step.code is None:
        return f"A call of {step.call.name} that had failed was not repeated."
    reach = extent(recorded, top_level_statements(extension.shell, step.code))
    if reach.statements:
        _run_again(
            extension, task, step, reach.statements, _error(recorded) if reach.raises else ""
        )
    return "A step that had raised was repeated only as far as it got, and shows its old output."


def _run_again(
    extension: Extension, task: Task, step: Step, statements: int | None, error: str
) -> Result:
    """Run a step, which must end in this very `error`, or in none."""
    executor = extension.executor
    transcript = executor.transcript()
    try:
        executor.perform(task, step, transcript, statements)
    except KeyboardInterrupt:
        raise brief_interrupt() from None
    result = replace(transcript.result(), call=step.call.id)
    if _error(result) == error:
        return result
    step.result = result
    if error:
        message = "Code that had raised half-way ends otherwise now, so its effect is not the same."
        raise AgentError(f"{message} Set up your variables again. {_ASK_ANEW}", "replay")
    raise AgentError(f"The recorded code now raises an error. {_ASK_ANEW}", "replay")


def _error(result: Result) -> str:
    error = last_error(result)
    said = f"{error['ename']}: {error['evalue']}" if error else "an error"
    return without_incidentals(said) if result.is_error else ""


def _is_same(result: Result, recorded: Result) -> bool:
    """The text tells of each figure, also of one that was pruned from the record."""
    same_text = without_incidentals(result.text) == without_incidentals(recorded.text)
    return same_text and recorded.images in (result.images, ())


class Extent(NamedTuple):
    statements: int  # how many of the step's top-level statements to run
    raises: bool  # the last of them must raise again, or else it did more than the first time


def extent(recorded: Result, statements: Sequence[ast.stmt]) -> Extent:
    """Say how much of a step that failed to run again, so that it has the effect that it had.

    The step may succeed now, as when a later step made the folder that it lacked. Run whole, it
    would then do something that the later step does too, so that it would be done twice.
    """
    error = last_error(recorded)
    frames = [f for line in error["traceback"] if (f := _FRAME.match(line))] if error else []
    line = int(frames[0][1]) if frames and frames[0][2] == ":" else 0
    completed = recorded.statements
    if completed is None:  # release 0.1.0 kept only the traceback
        completed = sum((statement.end_lineno or 0) < line for statement in statements)
    if completed >= len(statements):  # the code showed an error and ran on, or cannot be parsed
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
