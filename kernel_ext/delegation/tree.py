"""What delegation needs from the host, beyond a turn's `Job`."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from kernel_ext.agent.job import Job
from kernel_ext.agent.tools.base import Executor
from kernel_ext.values.messages import Answerer
from kernel_ext.values.runs import Plan
from kernel_ext.values.task import Step, Task


class TaskTree(Protocol):
    """One job, and the tasks under it: a run and its children, or a turn and its runs."""

    @property
    def job(self) -> Job: ...

    def read(self, task: int) -> Task:
        """Give an open task as it stands, or an ended one from the journal."""

    def is_open(self, task: int) -> bool: ...

    def answerers(self) -> tuple[Answerer, ...]:
        """Who has answered this run's children so far."""

    def blob(self, key: str) -> bytes: ...

    def add_child(self, index: int, label: str, briefing: str, prompt: str) -> "TaskTree":
        """Journal a child of this run."""

    def run_for(self, call: str, plan: Plan) -> Task:
        """Give the run of this turn's call, and journal it if it is new. No two calls share one."""

    async def drive(self, driver: Callable[[], Awaitable[None]]) -> None:
        """Run `driver` until it returns or the task is cancelled. An error fails the task."""

    async def run_turn(self, executor: Executor) -> None:
        """Run the turn loop for this child, with its own kernel behind `executor`."""

    async def run_code(self, step: Step, executor: Executor, approved: bool) -> None:
        """Take a child's step to its result. Unless it is `approved`, it may need a card."""
