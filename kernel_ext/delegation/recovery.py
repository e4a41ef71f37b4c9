"""Carrying out what the watchdog decides about a delegation whose result does not come."""

import time
from collections.abc import Awaitable, Callable

import anyio

from kernel_ext.delegation.queue import Queue
from kernel_ext.delegation.results import plan_of, report, run_failure
from kernel_ext.delegation.tree import TaskTree
from kernel_ext.delegation.watchdog import ChildCounts, DelegationWatch, Stopwatch
from kernel_ext.values.errors import Failure
from kernel_ext.values.events import Noted, Returned, Told
from kernel_ext.values.messages import Result
from kernel_ext.values.task import Task

_LOST = "The children had ended but their result did not arrive, so it was read from the journal."
_UNSTARTED = "A child was never started, so the delegation was ended with what it had."
_RETRIED = "The delegation still did not return, so the turn was stopped and taken up again."


async def watch_run(tree: TaskTree, queue: Queue, drive: Callable[[], Awaitable[None]]) -> None:
    """Drive a run under the watchdog. One that a turn called for is left to `guard_call`."""

    async def guard(run: Task) -> None:
        watch = _watch(tree, 0)
        while not watch.check(seen := _count_children(tree, run, queue)):
            await anyio.sleep(tree.job.settings.watchdog.check_seconds)
        _conclude(tree, run, seen)

    async with anyio.create_task_group() as group:
        if tree.job.task is tree.job.root:
            group.start_soon(guard, tree.job.task)
        await drive()
        group.cancel_scope.cancel()


async def guard_call(
    tree: TaskTree, run: Task, queue: Queue, release: Callable[[], None], call: anyio.CancelScope
) -> None:
    """Watch a turn's `delegate` call. First `release` it, and if that does not help, cancel it."""
    recoveries = sum(note.text in (_LOST, _UNSTARTED) for note in tree.job.task.notes)
    watch = _watch(tree, recoveries)
    while True:
        await anyio.sleep(tree.job.settings.watchdog.check_seconds)
        match watch.check(seen := _count_children(tree, run, queue)):
            case "release":
                _conclude(tree, run, seen)
                release()
            case "retry":
                call.cancel()
            case "give_up":
                said = f"A delegation's result was lost again, after {recoveries} recoveries."
                failure = Failure("watchdog", f"{said} `%outcome` has what its children did.")
                tree.job.end(tree.job.task, failure)


def record_retry(tree: TaskTree, run: Task) -> Result:
    """Close a call that `guard_call` has cancelled, and tell the model what the children did."""
    turn, lost = tree.job.task.id, Result("The result was lost.", True, call=run.started.call)
    told = Told(turn, f"[Go on from these results. Do not redo them.]\n{report(tree, run).text}")
    tree.job.record(Noted(turn, _RETRIED, "recovery"), Returned(turn, lost), told)
    return lost


def _count_children(tree: TaskTree, run: Task, queue: Queue) -> ChildCounts:
    live = sum(map(tree.is_open, run.children.values()))
    unstarted = 0 if run.ending else len(plan_of(run).assignments) - len(run.children)
    waits = queue.holds(run.id) or tree.job.root.paused  # for a kernel, or for disk space
    return ChildCounts(len(run.children) - live, live, unstarted, waits)


def _watch(tree: TaskTree, recoveries: int) -> DelegationWatch:
    limits = tree.job.settings.watchdog
    return DelegationWatch(limits, Stopwatch(time.monotonic, limits.check_seconds), recoveries)


def _conclude(tree: TaskTree, run: Task, seen: ChildCounts) -> None:
    tree.job.record(Noted(tree.job.task.id, _LOST if seen.settled else _UNSTARTED, "recovery"))
    tree.job.end(run, run_failure(tree, run))
