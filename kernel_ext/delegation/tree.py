"""What delegation needs from the host, beyond a turn's `Recorder`."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from kernel_ext.agent.recorder import Recorder
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Answerer
from kernel_ext.values.runs import Plan
from kernel_ext.values.task import Task


class TaskTree(Protocol):
    """A desk, and the work under it."""

    recorder: Recorder

    def read(self, task: int) -> Task:
        """Open work as it stands, and ended work from the journal."""

    def is_open(self, task: int) -> bool: ...

    def answerers(self) -> tuple[Answerer, ...]:
        """Who has answered this run's children so far."""

    def blob(self, key: str) -> bytes: ...

    def end(self, task: Task, error: Failure | None, value: bytes | None = None) -> None: ...

    def add_child(self, index: int, label: str, briefing: str, prompt: str) -> "TaskTree":
        """Journal a child of this run."""

    async def drive(self, body: Callable[[], Awaitable[None]]) -> None:
        """Run `body` until it returns or the work is cancelled. An error fails the work."""

    def start_run(self, index: int, call: str, plan: Plan) -> None:
        """See to it that this call of the turn has its run, and that the run is being driven."""
