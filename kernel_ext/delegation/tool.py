"""The model's `delegate` tool."""

from collections.abc import Callable

import anyio
from msgspec import Struct

from kernel_ext.agent.tools.base import HostTool, ToolError, Use, describe, parse
from kernel_ext.delegation.queue import Queue
from kernel_ext.delegation.tree import TaskTree
from kernel_ext.settings import Settings
from kernel_ext.values.base import Json
from kernel_ext.values.environment import Environment
from kernel_ext.values.messages import Result
from kernel_ext.values.runs import Assignment, Plan
from kernel_ext.values.task import Task
from kernel_ext.values.text import headline
from kernel_ext.values.tools import DELEGATE


class Tasks(Struct):
    tasks: list[str]


class Delivery:
    """The result that a `delegate` call waits for. The run's end puts it, or else the watchdog."""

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
    """Begins a run under the calling turn, and waits for it under the watchdog."""

    spec = describe(
        DELEGATE.name,
        "Run independent tasks in parallel child agents. Worth it only for several long tasks; "
        "do small ones yourself. A child has an empty kernel, and sees neither this conversation "
        "nor its variables, so give it paths and all it needs. Ask it to leave its value in "
        "`result`: you get its report, and code that loads the value in run_python.",
        Tasks,
    )
    nature = "delegation"
    repeatable = True  # after a host crash, the call finds its run in the journal

    def __init__(
        self, tree_of: Callable[[int], TaskTree], launch: Callable[[int, Task], None], queue: Queue
    ) -> None:
        """Both callables take the id of the turn that calls. `launch` sets its run going."""
        self._tree_of, self._launch, self._queue = tree_of, launch, queue

    async def review(self, arguments: Json, environment: Environment) -> None:
        """It needs no card: its children raise their own."""
        tasks = parse(arguments, Tasks).tasks
        most = Settings.of(environment).delegation.max_items
        if not 0 < len(tasks) <= most or not all(task.strip() for task in tasks):
            raise ToolError(f"Give 1 to {most} tasks, none of them empty.")

    async def run(self, use: Use) -> Result:
        # Every turn is offered this tool, and few use it.
        from kernel_ext.delegation.recovery import guard_call, record_retry
        from kernel_ext.delegation.results import report

        tree = self._tree_of(use.work)
        tasks = parse(use.arguments, Tasks).tasks
        plan = Plan(tuple(Assignment(headline(task, 60), task) for task in tasks))
        run, delivery = tree.run_for(use.call, plan), Delivery()
        self._launch(use.work, run)

        def release() -> None:
            delivery.put(report(tree, run))

        async with anyio.create_task_group() as group:
            group.start_soon(deliver, tree, run, release)
            group.start_soon(guard_call, tree, run, self._queue, release, group.cancel_scope)
            result = await delivery.take()
            group.cancel_scope.cancel()
            return result
        return record_retry(tree, run)  # the guard has cancelled the wait


async def deliver(tree: TaskTree, run: Task, release: Callable[[], None]) -> None:
    while not run.ending:
        await tree.job.changed()
    release()
