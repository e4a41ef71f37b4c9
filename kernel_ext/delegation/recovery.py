"""Carrying out what the watchdog decides about a delegation whose result does not come."""

import time
from collections.abc import Awaitable, Callable

import anyio

from kernel_ext.agent.turn import run_turn
from kernel_ext.delegation.family import Family
from kernel_ext.delegation.run import Queue
from kernel_ext.delegation.tally import brood, report, verdict
from kernel_ext.delegation.tool import Delegate, run_of
from kernel_ext.delegation.watchdog import Brood, DelegationWatch, Stopwatch
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Noted, Returned, Told
from kernel_ext.values.messages import Result
from kernel_ext.values.work import Step, Work

_LOST = "The children had ended but their result did not arrive, so it was read from the journal."
_UNBORN = "A child was never started, so the delegation was ended with what it had."
_RETRIED = "The delegation still did not return, so the turn was stopped and taken up again."


class Recovery:
    def __init__(self, tool: Delegate, queue: Queue) -> None:
        self._tool, self._queue = tool, queue

    async def watch_run(self, family: Family, go: Callable[[], Awaitable[None]]) -> None:
        """Drive a run. One that a turn called for is watched by that turn instead."""
        async with anyio.create_task_group() as tasks:
            if family.desk.work is family.desk.root:
                tasks.start_soon(self._guard_run, family)
            await go()
            tasks.cancel_scope.cancel()

    async def watch_turn(self, family: Family) -> None:
        """Drive a turn, and begin it again where a lost delegation left it."""
        desk, recovered = family.desk, list[str]()
        while True:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._guard_turn, family, recovered, tasks.cancel_scope)
                await run_turn(desk)
                tasks.cancel_scope.cancel()
                return
            # Only the guard gets us here. A cancel by the user passes through.
            if (step := desk.work.open_step) and step.call.id in recovered:
                lost = Result("The result was lost.", is_error=True, call=step.call.id)
                outcomes = report(family, run_of(family, step.call.id)).text
                desk.record(
                    Noted(desk.work.id, _RETRIED, "recovery"),
                    Returned(desk.work.id, lost),
                    Told(
                        desk.work.id, f"[Go on from these results. Do not redo them.]\n{outcomes}"
                    ),
                )

    async def _guard_run(self, family: Family) -> None:
        run, watch = family.desk.work, _watch(family, 0)
        while not watch.check(seen := self._brood(family, run)):
            await anyio.sleep(family.desk.settings.watchdog.check_seconds)
        _conclude(family, run, seen)

    async def _guard_turn(
        self, family: Family, recovered: list[str], turn: anyio.CancelScope
    ) -> None:
        desk = family.desk
        while True:
            step = desk.work.open_step
            if step and step.call.id in self._tool.deliveries:
                await self._guard_call(family, step, recovered, turn)
            else:
                await desk.changed()

    async def _guard_call(
        self, family: Family, step: Step, recovered: list[str], turn: anyio.CancelScope
    ) -> None:
        call, watch = step.call.id, _watch(family, len(recovered))
        while True:
            await anyio.sleep(family.desk.settings.watchdog.check_seconds)
            if step.result:
                return
            run = run_of(family, call)
            match watch.check(seen := self._brood(family, run)):
                case "release":
                    recovered.append(call)
                    _conclude(family, run, seen)
                    if delivery := self._tool.deliveries.get(call):
                        delivery.put(report(family, run))
                case "retry":
                    turn.cancel()
                case "give_up":
                    raise AgentError(
                        f"A delegation's result was lost again, after {len(recovered)} recoveries. "
                        "`%outcome` has what its children did.",
                        "watchdog",
                    )

    def _brood(self, family: Family, run: Work | None) -> Brood:
        queued = run is not None and self._queue.holds(run.id)
        return brood(family, run, queued=queued or family.desk.root.paused)  # or the disk is full


def _watch(family: Family, recoveries: int) -> DelegationWatch:
    limits = family.desk.settings.watchdog
    return DelegationWatch(limits, Stopwatch(time.monotonic, limits.check_seconds), recoveries)


def _conclude(family: Family, run: Work | None, seen: Brood) -> None:
    desk = family.desk
    desk.record(Noted(desk.work.id, _LOST if seen.settled else _UNBORN, "recovery"))
    if run:
        family.end(run, verdict(family, run))
