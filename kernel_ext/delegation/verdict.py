"""Whether a child did its task. That its model has stopped talking does not say so."""

import ast
import pickle
import re

from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import last_error
from kernel_ext.values.text import headline
from kernel_ext.values.work import Step, Work

_ASKS_FOR_RESULT = re.compile(r"`result`|\b(?:in|into|to) (?:the variable )?result\b")
_RESULT = re.compile(r"\bresult\b")
_SHOWING = {"print", "display", "len", "type", "head", "tail", "info", "describe"}
_NONE = pickle.dumps(None, protocol=5)
_CAUSE_CHARACTERS = 300


def step_failure(child: Work) -> Failure | None:
    """The fault of its last step, not counting those that cannot have mended an earlier one."""
    steps = [step for step in child.steps if not _only_looked(step)]
    step = next((step for step in reversed(steps) if not _only_printed(step)), None)
    # Printing leaves a half-made `result` as it is. Where there is none, it may be the whole task.
    if steps and not (step and _RESULT.search(str(step.arguments.get("code")))):
        step = steps[-1]
    if not (step and step.result and step.result.is_error):
        return None
    if step.answer and step.answer.decision == "deny":
        return Failure("denied", f"Its last step was denied. {step.answer.text}".strip())
    error = last_error(step.result)
    cause = f"{error['ename']}: {error['evalue']}" if error else step.result.text
    return Failure("step", f"Its last step failed. {headline(cause, _CAUSE_CHARACTERS)}")


def missing_result(child: Work, pickled: bytes | None) -> Failure | None:
    """The fault of a child that has left no `result`, if its task asked for one."""
    had_error = any(step.result and step.result.is_error for step in child.steps)
    is_missing = pickled is None or (pickled == _NONE and had_error)
    if not (is_missing and _ASKS_FOR_RESULT.search(child.started.prompt)):
        return None
    said = headline(child.text, _CAUSE_CHARACTERS)
    return Failure("result", f"The task asks for `result`, and it left none. It said: {said}")


def _only_looked(step: Step) -> bool:
    """Such a step cannot have mended the one before it."""
    looks = step.call.name in ("inspect", "read_file", "ask_user")
    return looks and step.result is not None and not step.result.is_error


def _only_printed(step: Step) -> bool:
    if step.call.name != "run_python" or step.result is None or step.result.is_error:
        return False
    try:
        return all(map(_shows, ast.parse(step.arguments["code"]).body))
    except (SyntaxError, ValueError, RecursionError):  # it has magics, most likely
        return False


def _shows(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _SHOWING
    return isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Call | ast.Await)
