"""`ask(prompt, returns=T)`: an answer that is a checked value."""

import threading
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.asking import start
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.following.follower import FollowOptions
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.kernel.serialize.pickling import drop_msgspec_caches
from kernel_ext.values import typed
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError
from kernel_ext.values.task import Task

# While one thread decodes a class, msgspec's cache on it keeps another from pickling it.
_judging = threading.RLock()


def ask_for(extension: Extension, turn: start.NewTurn, shape: Any) -> Outcome:
    """Ask until the answer is a `shape`. Only this kernel can tell, since only it has the type."""
    schema = schema_of(shape)
    tries = 1 + extension.info.settings.agent.value_retries
    values = []
    wrong: set[int] = set()  # by number; an answer that the user's message overtook costs no try

    def judge(task: Task) -> p.Judge:
        with _judging:
            return verdict(task)

    def verdict(task: Task) -> p.Judge:
        try:
            values.append(parse(task.text, shape))
        except Exception as error:  # a dataclass may run checks of its own
            wrong.add(len(task.replies))
            may_retry = len(wrong) < tries
            correction = typed.correction(str(error), schema) if may_retry else ""
            failure = typed.not_of_type(str(error), "Try a simpler type.")
            return p.Judge(task.id, len(task.replies), None, failure, correction)
        return p.Judge(task.id, len(task.replies), _pickled(values[-1]))

    prompt = f"{turn.prompt}\n\n{typed.wanted(schema)}"
    turn = replace(turn, prompt=prompt, tries=tries, schema=schema, judge=judge)
    outcome = start.ask(extension, turn, FollowOptions(quiet=True))
    if outcome.status == "completed":
        outcome.value = values[-1]
    return outcome


def _pickled(value: object) -> bytes | None:
    """Pickle the value, which the journal keeps for `%outcome`. None if it cannot be pickled."""
    import cloudpickle

    with suppress(Exception):
        return bytes(cloudpickle.dumps(value))
    return None


def parse(text: str, shape: Any) -> Any:
    """Read an answer. Models fence their JSON, and leave the quotes off a lone word."""
    text = typed.unfenced(text)
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(text, shape)
        raise
    finally:
        drop_msgspec_caches(shape)


def schema_of(shape: Any) -> Json:
    try:
        return msgspec.json.schema(shape)
    except (TypeError, NameError) as error:
        raise AgentError(
            f"`returns` cannot be {shape!r}: JSON has no form for it. "
            "Use a dataclass, a TypedDict, a Literal, a list, a dict or a plain type."
        ) from error
