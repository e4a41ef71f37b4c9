"""Whether a child did its task. That its model has stopped talking does not say so."""

import re

from kernel_ext.values.errors import Failure
from kernel_ext.values.text import headline
from kernel_ext.values.work import Step, Work

_ASKS_FOR_RESULT = re.compile(r"`result`|\b(?:in|into|to) (?:the variable )?result\b")
_CAUSE_CHARACTERS = 300


def step_failure(child: Work) -> Failure | None:
    """The fault of its last step, not counting those that merely looked at something."""
    step = next((step for step in reversed(child.steps) if not _only_looked(step)), None)
    if not (step and step.result and step.result.is_error):
        return None
    if step.answer and step.answer.decision == "deny":
        return Failure("denied", f"Its last step was denied. {step.answer.text}".strip())
    errors = [output for output in step.result.outputs if output["output_type"] == "error"]
    cause = f"{errors[-1]['ename']}: {errors[-1]['evalue']}" if errors else step.result.text
    return Failure("step", f"Its last step failed. {headline(cause, _CAUSE_CHARACTERS)}")


def missing_result(child: Work) -> Failure | None:
    """The fault of a child that has left no `result`, if its task asked for one."""
    if not _ASKS_FOR_RESULT.search(child.started.prompt):
        return None
    said = headline(child.text, _CAUSE_CHARACTERS)
    return Failure("result", f"The task asks for `result`, and it left none. It said: {said}")


def _only_looked(step: Step) -> bool:
    """Such a step cannot have mended the one before it."""
    looks = step.call.name in ("inspect", "read_file", "ask_user")
    return looks and step.result is not None and not step.result.is_error
