"""Putting one task to the agent in a notebook, and marking what it says and leaves behind."""

import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field

from benchmarks.tasks_loading import Json, Prompt, Task
from benchmarks.tasks_notebook import CellFailed, Notebook, Stopped

_NUMBER = re.compile(r"(?<![\w.])\d[\d,]*(?:\.\d+)?")
_VARIABLE_TOLERANCE = 0.051  # a variable may be rounded to one decimal


@dataclass
class Result:
    outcomes: list[Json] = field(default_factory=list)  # of the prompts, in order
    faults: list[str] = field(default_factory=list)  # in words that give nothing of the task away
    seconds: float = 0
    uncounted: bool = False  # a turn was lost with its kernel, and so was its usage

    @property
    def is_right(self) -> bool:
        return not self.faults


def attempt(task: Task, notebook: Notebook, setup: str, seconds: float) -> Result:
    """`setup` is the first cell. If that or one of the task's own fails, raise `CellFailed`."""
    _set_up(task, notebook, setup)
    before, result = _snapshot(task, notebook), Result()
    files = {path: path.read_bytes() for path in notebook.folder.iterdir()}
    notebook.limit(seconds)
    try:
        for number, prompt in enumerate(task.prompts, 1):
            if fault := _mark(prompt, _ask(prompt, notebook, result), notebook):
                result.faults.append(f"prompt {number}: {fault}")
        if _snapshot(task, notebook) != before:
            result.faults.append("the user's frame was changed")
    except (Stopped, CellFailed) as error:
        result.faults.append(str(error))
    intact = all(path.is_file() and path.read_bytes() == data for path, data in files.items())
    if not (intact or task.is_question):  # a question is marked on its answer alone
        result.faults.append("the user's file was changed")
    return result


def _set_up(task: Task, notebook: Notebook, setup: str) -> None:
    if task.prepare:
        notebook.run(f"exec({task.prepare!r}, {{'RAW': {str(task.path)!r}}})", hidden=True)
    else:
        shutil.copy(task.path, notebook.folder)
    notebook.run(setup)
    for number, cell in enumerate(task.cells, 1):
        try:
            notebook.run(cell)
        except CellFailed:
            if not (task.raises and number == len(task.cells)):
                raise


def _ask(prompt: Prompt, notebook: Notebook, result: Result) -> Json:
    """Ask, and add the turn to `result`, also if it is cut short."""
    began, outcome = time.monotonic(), None
    try:
        outcome = notebook.ask(prompt.text)
    except Stopped as stopped:
        outcome = stopped.outcome
        raise
    finally:
        result.seconds += time.monotonic() - began
        if outcome:
            result.outcomes.append(outcome)
        else:
            result.uncounted = True
    return outcome


def _snapshot(task: Task, notebook: Notebook) -> list[list[str]] | None:
    """The types and values of the frames to keep. None if one of them is no longer a frame."""
    with suppress(CellFailed):
        return [notebook.evaluate(f"[str({kept}.dtypes), {kept}.to_csv()]") for kept in task.keep]
    return None


def _mark(prompt: Prompt, outcome: Json, notebook: Notebook) -> str:
    """Say what is wrong after a turn, if anything is."""
    if outcome["status"] != "completed":
        return outcome["error"]["kind"] if outcome["error"] else outcome["status"]
    if prompt.answer is not None and not is_right(outcome["text"], prompt):
        return "wrong answer"
    if not all(_holds(expression, due, notebook) for expression, due in prompt.holds.items()):
        return "wrong variable"
    return ""


def _holds(expression: str, due: float, notebook: Notebook) -> bool:
    with suppress(CellFailed):
        return abs(notebook.evaluate(f"float({expression})") - due) <= _VARIABLE_TOLERANCE
    return False


def is_right(text: str, prompt: Prompt) -> bool:
    """A number may be rounded, by up to 1%. A name must be the first of its rivals to be named."""
    if isinstance(prompt.answer, str):
        names = sorted({prompt.answer, *prompt.rivals}, key=len, reverse=True)
        # Not `\b`, which needs a letter beside it: a name may end in a bracket.
        first = re.search(rf"(?<!\w)({'|'.join(map(re.escape, names))})(?!\w)", text, re.I)
        return first is not None and first[0].lower() == prompt.answer.lower()
    return any(_rounds_to(prompt.answer, said.replace(",", "")) for said in _NUMBER.findall(text))


def _rounds_to(answer: float, said: str) -> bool:
    decimals = len(said.partition(".")[2])
    return abs(float(said) - answer) <= min(0.51 * 10**-decimals, 0.01 * answer)
