"""Carrying out what the watchdog decides about a delegation whose result does not come."""

import time
from collections.abc import Awaitable, Callable

import anyio

from kernel_ext.agent.loop import run_turn
from kernel_ext.delegation.results import count_children, report, run_failure
from kernel_ext.delegation.run import Queue
from kernel_ext.delegation.tool import Delegate, run_of
from kernel_ext.delegation.tree import TaskTree
from kernel_ext.delegation.watchdog import ChildCounts, DelegationWatch, Stopwatch
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Noted, Returned, Told
from kernel_ext.values.messages import Result
from kernel_ext.values.task import Step, Task

_LOST = "The children had ended but their result did not arrive, so it was read from the journal."
_UNSTARTED = "A child was never started, so the delegation was ended with what it had."
_RETRIED = "The delegation still did not return, so the turn was stopped and taken up again."


class Recovery:
    def __init__(self, tool: Delegate, queue: Queue) -> None:
        self._tool, self._queue = tool, queue

    async def watch_run(self, tree: TaskTree, go: Callable[[], Awaitable[None]]) -> None:
        """Drive a run. One that a turn called for is watched by that turn instead."""
        async with anyio.create_task_group() as group:
            if tree.recorder.task is tree.recorder.root:
                group.start_soon(self._guard_run, tree)
            await go()
            group.cancel_scope.cancel()

    async def watch_turn(self, tree: TaskTree) -> None:
        """Drive a turn, and begin it again where a lost delegation left it."""
        recorder, recovered = tree.recorder, list[str]()
        while True:
            async with anyio.create_task_group() as group:
                group.start_soon(self._guard_turn, tree, recovered, group.cancel_scope)
                await run_turn(recorder)
                group.cancel_scope.cancel()
                return
            # Only the guard gets us here. A cancel by the user passes through.
            if (step := recorder.task.open_step) and step.call.id in recovered:
                lost = Result("The result was lost.", is_error=True, call=step.call.id)
                outcomes = report(tree, run_of(tree, step.call.id)).text
                recorder.record(
                    Noted(recorder.task.id, _RETRIED, "recovery"),
                    Returned(recorder.task.id, lost),
                    Told(
                        recorder.task.id,
                        f"[Go on from these results. Do not redo them.]\n{outcomes}",
                    ),
                )

    async def _guard_run(self, tree: TaskTree) -> None:
        run, watch = tree.recorder.task, _watch(tree, 0)
        while not watch.check(seen := self._count_children(tree, run)):
            await anyio.sleep(tree.recorder.settings.watchdog.check_seconds)
        _conclude(tree, run, seen)

    async def _guard_turn(
        self, tree: TaskTree, recovered: list[str], turn: anyio.CancelScope
    ) -> None:
        recorder = tree.recorder
        while True:
            step = recorder.task.open_step
            if step and step.call.id in self._tool.deliveries:
                await self._guard_call(tree, step, recovered, turn)
            else:
                await recorder.changed()

    async def _guard_call(
        self, tree: TaskTree, step: Step, recovered: list[str], turn: anyio.CancelScope
    ) -> None:
        call, watch = step.call.id, _watch(tree, len(recovered))
        while True:
            await anyio.sleep(tree.recorder.settings.watchdog.check_seconds)
            if step.result:
                return
            run = run_of(tree, call)
            match watch.check(seen := self._count_children(tree, run)):
                case "release":
                    recovered.append(call)
                    _conclude(tree, run, seen)
                    if delivery := self._tool.deliveries.get(call):
                        delivery.put(report(tree, run))
                case "retry":
                    turn.cancel()
                case "give_up":
                    raise AgentError(
                        f"A delegation's result was lost again, after {len(recovered)} recoveries. "
                        "`%outcome` has what its children did.",
                        "watchdog",
                    )

    def _count_children(self, tree: TaskTree, run: Task | None) -> ChildCounts:
        queued = run is not None and self._queue.holds(run.id)
        return count_children(
            tree, run, queued=queued or tree.recorder.root.paused
        )  # or the disk is full


def _watch(tree: TaskTree, recoveries: int) -> DelegationWatch:
    limits = tree.recorder.settings.watchdog
    return DelegationWatch(limits, Stopwatch(time.monotonic, limits.check_seconds), recoveries)


def _conclude(tree: TaskTree, run: Task | None, seen: ChildCounts) -> None:
    recorder = tree.recorder
    recorder.record(Noted(recorder.task.id, _LOST if seen.settled else _UNSTARTED, "recovery"))
    if run:
        tree.end(run, run_failure(tree, run))
