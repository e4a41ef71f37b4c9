"""`ask(prompt, returns=T)`: an answer that is a checked value."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from kernel_ext.kernel import asking
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.following import Manner
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.values.errors import AgentError, Failure

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)


def ask_for(extension: Extension, question: asking.Question, shape: Any) -> Outcome:
    """Ask until the answer is a `shape`. Only this kernel can tell, since only it has the type."""
    wanted = f"Answer with JSON alone, valid against this JSON Schema:\n{_schema(shape)}"
    question = replace(question, prompt=f"{question.prompt}\n\n{wanted}")
    earlier = None
    for _ in range(1 + extension.surroundings.settings.agent.value_retries):
        outcome = asking.ask(extension, question, Manner(quiet=True))
        if earlier:
            outcome.attempts[:0], outcome.tool_calls[:0] = earlier.attempts, earlier.tool_calls
            outcome.usage += earlier.usage
        if outcome.status != "completed":
            return outcome
        try:
            outcome.value = parse(outcome.text, shape)
        except msgspec.DecodeError as error:
            mismatch = str(error).rstrip(".")
        else:
            return outcome
        question = replace(
            question, prompt=f"That is wrong: {mismatch}. {wanted}", after=outcome.id
        )
        earlier = outcome
    message = f"The answer is not of the type asked for: {mismatch}. Try a simpler type."
    outcome.status, outcome.error = "failed", Failure("invalid_value", message)
    return outcome


def parse(text: str, shape: Any) -> Any:
    """Read an answer. Models fence their JSON, and leave the quotes off a lone word."""
    fenced = _FENCED.findall(text)
    text = (fenced[-1] if fenced else text).strip()
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(text, shape)
        raise


def _schema(shape: Any) -> str:
    try:
        return msgspec.json.encode(msgspec.json.schema(shape)).decode()
    except (TypeError, NameError) as error:
        raise AgentError(
            f"`returns` cannot be {shape!r}: JSON has no form for it. "
            "Use a dataclass, a TypedDict, a Literal, a list, a dict or a plain type."
        ) from error
