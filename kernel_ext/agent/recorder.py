"""All that a turn needs from the world around it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from kernel_ext.agent.consent import Rules
from kernel_ext.agent.tools.base import Executor, Tool
from kernel_ext.providers.provider import Provider
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import DiskFull, Failure, innermost
from kernel_ext.values.events import AnyEvent
from kernel_ext.values.messages import Message, Usage
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Delta, Task

T = TypeVar("T")


class Recorder(Protocol):
    task: Task
    root: Task  # the turn or run that the user asked for; `task` itself unless that is a child
    environment: Environment
    settings: Settings
    mask: Mask
    executor: Executor

    def record(self, *events: AnyEvent) -> None:
        """Journal the events and fold them into `task`, all or none."""

    def stream(self, delta: Delta) -> None: ...

    async def changed(self) -> None:
        """Wait until something has happened in the conversation."""

    async def stall(self, why: Failure) -> None:
        """Say that the journal cannot be written, and wait until it is worth trying again."""

    async def judged(self) -> None:
        """Wait until the kernel that asked has judged the answer."""

    def rules(self) -> Rules: ...

    def provider(self) -> Provider: ...

    async def tools(self) -> Mapping[str, Tool]: ...

    def past(self) -> Sequence[Entry]:
        """The exchanges before this one, oldest first."""

    def messages_of(self, exchange: int) -> Sequence[Message]: ...

    def spent(self) -> Usage:
        """What `root` has used so far, its children included."""


async def retry_while_disk_full(recorder: Recorder, stage: Callable[[], Awaitable[T]]) -> T:
    """Run a stage, and begin it again for as long as the journal cannot take its events."""
    while True:
        try:
            return await stage()
        except (DiskFull, ExceptionGroup) as error:
            if not isinstance(cause := innermost(error), DiskFull):
                raise
        await recorder.stall(cause.failure)


async def write_when_possible(recorder: Recorder, write: Callable[[], T]) -> T:
    """Hold on to something that must not be done again, until `write` has journalled it."""

    async def stage() -> T:
        return write()

    return await retry_while_disk_full(recorder, stage)
