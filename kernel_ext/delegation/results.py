"""Judging whether a child did its task, and what came of a whole run."""

import ast
import pickle
import re
from collections.abc import Iterator

from kernel_ext.delegation.tree import TaskTree
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Result, last_error
from kernel_ext.values.runs import Plan
from kernel_ext.values.task import Step, Task
from kernel_ext.values.text import cut_middle, headline
from kernel_ext.values.tools import READ_ONLY

_ASKS_FOR_RESULT = re.compile(r"`result`|\b(?:in|into|to) (?:the variable )?result\b")
_RESULT = re.compile(r"\bresult\b")
_SHOWING = {"print", "display", "len", "type", "head", "tail", "info", "describe"}
_NONE = pickle.dumps(None, protocol=5)
_CAUSE_CHARACTERS = 300
_SHORTEST_REPORT = 200
VALUE_NOTE = "value"  # the kind of a child's note that describes its `result`


def step_failure(child: Task) -> Failure | None:
    """The fault of a child's last step, skipping steps that cannot have mended an earlier one."""
    steps = [step for step in child.steps if not _only_looked(step)]
    step = next((step for step in reversed(steps) if not _only_printed(step)), None)
    # Skip final prints only after code that names `result`. Else printing may be the whole task.
    if steps and not (step and _RESULT.search(str(step.arguments.get("code")))):
        step = steps[-1]
    if not (step and step.result and step.result.is_error):
        return None
    if step.answer and step.answer.decision == "deny":
        return Failure("denied", f"Its last step was denied. {step.answer.text}".strip())
    return Failure("step", f"Its last step failed. {cause_of(step.result)}")


def cause_of(failed: Result) -> str:
    error = last_error(failed)
    cause = f"{error['ename']}: {error['evalue']}" if error else failed.text
    return headline(cause, _CAUSE_CHARACTERS)


def missing_result(child: Task, pickled: bytes | None, is_needed: bool) -> Failure | None:
    """The fault of a child that has left no `result`, if its task asked for one."""
    had_error = any(step.result and step.result.is_error for step in child.steps)
    is_missing = pickled is None or (pickled == _NONE and had_error)
    if not (is_missing and (is_needed or _ASKS_FOR_RESULT.search(child.started.prompt))):
        return None
    said = headline(child.text, _CAUSE_CHARACTERS)
    return Failure("result", f"The task asks for `result`, and it left none. It said: {said}")


def _only_looked(step: Step) -> bool:
    """Whether a read-only tool succeeded. Such a step cannot have mended the one before it."""
    return step.call.name in READ_ONLY and step.result is not None and not step.result.is_error


def _only_printed(step: Step) -> bool:
    if step.code is None or step.result is None or step.result.is_error:
        return False
    try:
        return all(map(only_shows, ast.parse(step.code).body))
    except (SyntaxError, ValueError, RecursionError):  # it has magics, most likely
        return False


def only_shows(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _SHOWING
    return isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Call | ast.Await)


def plan_of(run: Task) -> Plan:
    assert run.started.plan
    return run.started.plan


def run_failure(tree: TaskTree, run: Task) -> Failure | None:
    """A run has completed when all its children have."""
    faults, failures = [], []
    for child in _children(tree, run):
        if fault := _fault(child):
            faults.append(fault)
        if child and child.state == "failed":
            failures.append(fault)
    if not faults:
        return None
    if (total := len(plan_of(run).assignments)) == 1:
        return Failure("children", faults[0])
    again = " Running the cell again redoes only those." if run.started.origin.cell else ""
    first = headline((failures or faults)[0], 300)  # a failure says more than a cancel does
    return Failure(
        "children",
        f"{len(faults):,} of {total:,} children did not complete.{again}\nFirst: {first}",
    )


def report(tree: TaskTree, run: Task) -> Result:
    """Tell the model what came of its delegation."""
    if not run.children:
        cause = run.ending.error.message if run.ending and run.ending.error else ""
        return Result(f"No child was started. {cause}".strip(), is_error=True)
    room = tree.job.settings.context.output_characters // len(plan_of(run).assignments)
    lines, completed = [], 0
    for number, child in enumerate(_children(tree, run), 1):
        fault = _fault(child)
        text = cut_middle(child.text, max(room, _SHORTEST_REPORT)) if child else ""
        parts = f"Task {number}: {fault or 'completed.'}", _how_to_load(child), text
        lines.append("\n".join(filter(None, parts)).strip())
        completed += not fault
    return Result("\n\n".join(lines), is_error=not completed)


def _how_to_load(child: Task | None) -> str:
    """The value is read from the journal, so this code also works in a later kernel."""
    if not (child and child.ending and child.ending.value):
        return ""
    described = "".join(f" ({note.text})" for note in child.notes if note.kind == VALUE_NOTE)
    code = f"import kernel_ext; kernel_ext.outcome({child.id}).value"
    return f"It left a value{described}. To get it in run_python: `{code}`"


def _children(tree: TaskTree, run: Task) -> Iterator[Task | None]:
    for index in range(len(plan_of(run).assignments)):
        yield tree.read(run.children[index]) if index in run.children else None


def _fault(child: Task | None) -> str:
    if child is None:
        return "It never started."
    if child.ending and child.ending.error:
        return child.ending.error.message
    return "" if child.state == "completed" else "It was cancelled."
