"""What the host hands to every driver, and how a driver waits out a full disk."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from kernel_ext.agent.consent import Rules
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import DiskFull, Failure, innermost
from kernel_ext.values.events import AnyEvent, FileKept
from kernel_ext.values.messages import Usage
from kernel_ext.values.task import Delta, Task

T = TypeVar("T")


class Job(Protocol):
    """One open task while it is driven: its state, its settings, and the way to journal it."""

    task: Task
    root: Task  # the turn or run that the user asked for; `task` itself unless that is a child
    environment: Environment
    settings: Settings

    @property
    def mask(self) -> Mask: ...

    def record(self, *events: AnyEvent) -> None:
        """Journal the events and fold them into `task`, all or none."""

    def keep_file(self, write: FileKept, old: bytes | None) -> None:
        """Journal under `root` that a file is about to be written, and what it holds."""

    def stream(self, delta: Delta) -> None:
        """Send text or progress to the clients at once, without journalling it."""

    def end(self, task: Task, error: Failure | None, value: bytes | None = None) -> None:
        """End this task or one under it: as failed if there is an error, else as completed."""

    async def changed(self) -> None:
        """Wait until something has happened in the conversation."""

    async def stall(self, why: Failure) -> None:
        """Say that the journal cannot be written, and wait until it is worth trying again."""

    def rules(self) -> Rules:
        """What answers this task's cards unasked, as of now."""

    def spent(self) -> Usage:
        """What `root` has used so far, its children included."""


async def retry_while_disk_full(job: Job, stage: Callable[[], Awaitable[T]]) -> T:
    """Run a stage, and begin it again for as long as the journal cannot take its events."""
    while True:
        try:
            return await stage()
        except (DiskFull, ExceptionGroup) as error:
            if not isinstance(cause := innermost(error), DiskFull):
                raise
        await job.stall(cause.failure)


async def write_when_possible(job: Job, write: Callable[[], T]) -> T:
    """Retry only `write` while the disk is full, so that what it journals is not made again."""

    async def stage() -> T:
        return write()

    return await retry_while_disk_full(job, stage)


async def record_when_possible(job: Job, *events: AnyEvent) -> None:
    await write_when_possible(job, lambda: job.record(*events))


async def finish(job: Job, error: Failure | None, value: bytes | None = None) -> None:
    await write_when_possible(job, lambda: job.end(job.task, error, value))
