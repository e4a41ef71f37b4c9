"""One child's life: its kernel, its turn, and the watch that is kept over both."""

import time
from contextlib import suppress
from typing import cast

import anyio
from msgspec.structs import replace

from kernel_ext.agent.calls import EFFECT_UNKNOWN
from kernel_ext.agent.desk import Desk
from kernel_ext.agent.room import keep
from kernel_ext.agent.tool import Use
from kernel_ext.agent.turn import run_turn
from kernel_ext.delegation.family import Family
from kernel_ext.delegation.kernels.child import ChildKernel
from kernel_ext.delegation.kernels.service import Launcher
from kernel_ext.delegation.verdict import missing_result, step_failure
from kernel_ext.delegation.watchdog import ChildSighting, ChildWatch, Stopwatch
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.values.errors import AgentError, Failure, NoRoom, innermost
from kernel_ext.values.events import Claimed, Returned
from kernel_ext.values.messages import Result
from kernel_ext.values.runs import Assignment, ChildRow, Plan
from kernel_ext.values.text import headline

_NO_VALUE = ("step", "denied", "gave_up")


class Child:
    def __init__(self, family: Family, plan: Plan, assignment: Assignment) -> None:
        self._family, self._desk = family, family.desk
        self._plan, self._assignment = plan, assignment
        self._kernel: ChildKernel | None = None
        self._value: bytes | None = None

    async def live(self, launcher: Launcher) -> None:
        """It ends only once its kernel has, so a run that has ended has left no process."""
        async with launcher.kernel() as self._kernel:
            failure = await self._watched(self._kernel)
            # One that was cut short keeps what it had. What a failed step left is no result.
            if failure and failure.kind not in _NO_VALUE and not self._kernel.busy:
                with anyio.move_on_after(launcher.settings.delegation.stop_seconds):
                    with suppress(AgentError):
                        await self._collect(self._kernel)
        await keep(self._desk, lambda: self._family.end(self._desk.work, failure, self._value))

    def row(self, label: str) -> ChildRow:
        work = self._desk.work
        last = work.steps[-1] if work.steps else None
        doing = last and str(last.arguments.get("code") or last.call.name)
        state = work.state if self._kernel else "starting"
        seconds = round(time.time() - work.began_at)
        return ChildRow(work.id, label, state, headline(doing or ""), seconds, work.usage.tokens)

    async def _watched(self, kernel: ChildKernel) -> Failure | None:
        failure = None
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, kernel)
                await self._work(kernel)
                tasks.cancel_scope.cancel()
        except* AgentError as errors:
            failure = cast(AgentError, innermost(errors)).failure
        return failure

    async def _work(self, kernel: ChildKernel) -> None:
        if self._plan.shared:
            await kernel.bind(self._family.blob(self._plan.shared))
        if self._assignment.item:
            await kernel.bind(self._family.blob(self._assignment.item), "item")
        self._desk.executor = _InKernel(self._desk, kernel)
        await run_turn(self._desk)
        _raise(step_failure(self._desk.work))
        await self._collect(kernel)
        _raise(missing_result(self._desk.work, self._value))

    async def _collect(self, kernel: ChildKernel) -> None:
        value = await kernel.collect(self._desk.settings.delegation.max_bytes)
        self._desk.mask.refuse(value or b"", "The child's `result`")
        self._value = value

    async def _watch(self, kernel: ChildKernel) -> None:
        settings = self._desk.settings
        interval = settings.watchdog.check_seconds
        if self._plan.timeout:
            interval = min(interval, self._plan.timeout / 4)
        watch = ChildWatch(settings, self._plan.timeout, Stopwatch(time.monotonic, interval))
        while True:
            await anyio.sleep(interval)
            _raise(watch.check(await self._sight(kernel)))

    async def _sight(self, kernel: ChildKernel) -> ChildSighting:
        pulse, work = await kernel.pulse(), self._desk.work
        draft, step = work.draft, work.open_step
        progress = len(work.items), len(work.attempts), len(draft.text), len(draft.reasoning)
        if step and step.card:
            return ChildSighting("person", progress, pulse)
        if draft.status or work.paused:  # a download, a back-off, no network, or a full disk
            return ChildSighting("queue", progress, pulse)
        if kernel.busy:
            return ChildSighting("kernel", progress, pulse)
        return ChildSighting("tool" if step else "model", progress, pulse)


class _InKernel:
    """A child's `Executor`."""

    def __init__(self, desk: Desk, kernel: ChildKernel) -> None:
        self._desk, self._kernel = desk, kernel

    async def execute(self, tool: str, use: Use) -> Result:
        desk, limits = self._desk, self._desk.settings.context
        if desk.work.step(use.call).claim:
            return Result(EFFECT_UNKNOWN, is_error=True)
        desk.record(Claimed(use.work, use.call))
        if tool == "inspect":
            return await self._kernel.inspect(use.arguments["name"])
        transcript = Transcript(limits.output_characters, desk.mask, limits.image_pixels)
        try:
            return await self._kernel.run(use.arguments["code"], transcript)
        except BaseException:
            so_far = replace(transcript.result(), is_error=True, call=use.call)
            with suppress(NoRoom):  # the child is ending either way
                desk.record(Returned(use.work, replace(so_far, text=f"{so_far.text}\n[Cut off.]")))
            raise


def _raise(failure: Failure | None) -> None:
    if failure:
        raise AgentError(failure.message, failure.kind)
