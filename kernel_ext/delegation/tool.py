"""The model's `delegate` tool."""

from collections.abc import Callable

import anyio
from msgspec import Struct

from kernel_ext.agent.tools.base import HostTool, ToolError, Use, describe, parse
from kernel_ext.delegation.results import report
from kernel_ext.delegation.tree import TaskTree
from kernel_ext.settings import Settings
from kernel_ext.values.base import Json
from kernel_ext.values.environment import Environment
from kernel_ext.values.messages import Result
from kernel_ext.values.runs import Assignment, Plan
from kernel_ext.values.task import Task
from kernel_ext.values.text import headline


class Tasks(Struct):
    tasks: list[str]


class Delivery:
    """Where an open call waits. The run's end fills it, or failing that the watchdog."""

    def __init__(self) -> None:
        self._filled = anyio.Event()

    def put(self, result: Result) -> None:
        if not self._filled.is_set():
            self._result = result
            self._filled.set()

    async def take(self) -> Result:
        await self._filled.wait()
        return self._result


class Delegate(HostTool):
    spec = describe(
        "delegate",
        "Give independent tasks to child agents, which work in parallel in empty kernels. "
        "Each task must say all that its child needs.",
        Tasks,
    )
    nature = "delegation"
    repeatable = True  # begun again, it finds its run in the journal

    def __init__(self, tree_of: Callable[[int], TaskTree]) -> None:
        self.deliveries: dict[str, Delivery] = {}  # by call
        self._tree_of = tree_of

    async def review(self, arguments: Json, environment: Environment) -> None:
        """It needs no card: its children raise their own."""
        tasks = parse(arguments, Tasks).tasks
        most = Settings.of(environment).delegation.max_items
        if not 0 < len(tasks) <= most or not all(task.strip() for task in tasks):
            raise ToolError(f"Give 1 to {most} tasks, none of them empty.")

    async def run(self, use: Use) -> Result:
        tree = self._tree_of(use.work)
        tasks = parse(use.arguments, Tasks).tasks
        plan = Plan(tuple(Assignment(headline(task, 60), task) for task in tasks))
        tree.start_run(_index(tree.recorder.task, use.call), use.call, plan)
        delivery = self.deliveries[use.call] = Delivery()
        try:
            async with anyio.create_task_group() as courier:
                courier.start_soon(deliver, tree, use.call, delivery)
                result = await delivery.take()
                courier.cancel_scope.cancel()
        finally:
            del self.deliveries[use.call]
        return result


async def deliver(tree: TaskTree, call: str, delivery: Delivery) -> None:
    run = run_of(tree, call)
    while run and not run.ending:
        await tree.recorder.changed()
    delivery.put(report(tree, run))


def run_of(tree: TaskTree, call: str) -> Task | None:
    """Each call has a run of its own, so it never takes another's children for its own."""
    turn = tree.recorder.task
    run = turn.children.get(_index(turn, call))
    return None if run is None else tree.read(run)


def _index(turn: Task, call: str) -> int:
    return [step.call.id for step in turn.steps].index(call)
