"""Running one child of a run, and its tool calls in its own kernel."""

import time
from contextlib import suppress
from typing import cast

import anyio
from msgspec.structs import replace

from kernel_ext.agent.calls import EFFECT_UNKNOWN
from kernel_ext.agent.job import Job, finish
from kernel_ext.agent.tools.base import Use
from kernel_ext.delegation.kernels.child import ChildKernel
from kernel_ext.delegation.kernels.service import Launcher
from kernel_ext.delegation.results import VALUE_NOTE, missing_result, step_failure
from kernel_ext.delegation.tree import TaskTree
from kernel_ext.delegation.watchdog import ChildStatus, ChildWatch, Stopwatch
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.values.errors import AgentError, DiskFull, Failure, innermost
from kernel_ext.values.events import Claimed, Noted, Returned
from kernel_ext.values.messages import Result
from kernel_ext.values.runs import Assignment, ChildRow, Plan
from kernel_ext.values.text import headline
from kernel_ext.values.tools import INSPECT

_NO_VALUE = ("step", "denied", "gave_up")
_DESCRIPTION_CHARACTERS = 160


class Child:
    """Owns one child's kernel and pickled `result`, and runs its turn under the watchdog."""

    def __init__(self, tree: TaskTree, plan: Plan, assignment: Assignment) -> None:
        self._tree, self._job = tree, tree.job
        self._plan, self._assignment = plan, assignment
        self._kernel: ChildKernel | None = None
        self._value: bytes | None = None

    async def run(self, launcher: Launcher) -> None:
        """End the child's task only after its kernel, so that an ended run leaves no process."""
        async with launcher.kernel() as self._kernel:
            failure = await self._watched(self._kernel)
            # A child that was cut short keeps its `result`. One left by a failed step is dropped.
            if failure and failure.kind not in _NO_VALUE and not self._kernel.busy:
                with anyio.move_on_after(launcher.settings.delegation.stop_seconds):
                    with suppress(AgentError):
                        await self._collect(self._kernel)
        await finish(self._job, failure, self._value)

    def row(self, label: str) -> ChildRow:
        task = self._job.task
        last = task.steps[-1] if task.steps else None
        doing = last and str(last.arguments.get("code") or last.call.name)
        state = task.state if self._kernel else "starting"
        seconds = round(time.time() - task.began_at)
        return ChildRow(task.id, label, state, headline(doing or ""), seconds, task.usage.tokens)

    async def _watched(self, kernel: ChildKernel) -> Failure | None:
        failure = None
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._watch, kernel)
                await self._do_task(kernel)
                group.cancel_scope.cancel()
        except* AgentError as errors:
            failure = cast(AgentError, innermost(errors)).failure
        return failure

    async def _do_task(self, kernel: ChildKernel) -> None:
        if self._plan.shared:
            await kernel.bind(self._tree.blob(self._plan.shared))
        if self._assignment.item:
            await kernel.bind(self._tree.blob(self._assignment.item), "item")
        await self._tree.run_turn(_ChildExecutor(self._job, kernel))
        _raise(step_failure(self._job.task))
        await self._collect(kernel)
        _raise(missing_result(self._job.task, self._value))
        if self._value and self._job.root.started.kind == "turn":
            await self._describe_value(kernel)

    async def _describe_value(self, kernel: ChildKernel) -> None:
        """Note the type of `result` for the model that delegated. The host never unpickles it."""
        with suppress(AgentError):  # the value is safe by now, and is of use without this
            inspected = await kernel.inspect("result")
            if not inspected.is_error:
                line = self._job.mask.text(inspected.text).partition("\n")[0]
                described = headline(line, _DESCRIPTION_CHARACTERS)
                self._job.record(Noted(self._job.task.id, described, VALUE_NOTE))

    async def _collect(self, kernel: ChildKernel) -> None:
        value = await kernel.collect(self._job.settings.delegation.max_bytes)
        self._job.mask.refuse(value or b"", "The child's `result`")
        self._value = value

    async def _watch(self, kernel: ChildKernel) -> None:
        settings = self._job.settings
        interval = settings.watchdog.check_seconds
        if self._plan.timeout:
            interval = min(interval, self._plan.timeout / 4)
        watch = ChildWatch(settings, self._plan.timeout, Stopwatch(time.monotonic, interval))
        while True:
            await anyio.sleep(interval)
            _raise(watch.check(await self._status(kernel)))

    async def _status(self, kernel: ChildKernel) -> ChildStatus:
        pulse, task = await kernel.pulse(), self._job.task
        draft, step = task.draft, task.open_step
        progress = len(task.items), len(task.attempts), len(draft.text), len(draft.reasoning)
        if step and step.card:
            return ChildStatus("person", progress, pulse)
        if draft.status or task.paused:  # a download, a back-off, no network, or a full disk
            return ChildStatus("queue", progress, pulse)
        if kernel.busy:
            return ChildStatus("kernel", progress, pulse)
        return ChildStatus("tool" if step else "model", progress, pulse)


class _ChildExecutor:
    """A child's `Executor`: it claims each call, and runs it in the child's own kernel."""

    def __init__(self, job: Job, kernel: ChildKernel) -> None:
        self._job, self._kernel = job, kernel

    async def execute(self, tool: str, use: Use) -> Result:
        job, limits = self._job, self._job.settings.context
        if job.task.step(use.call).claim:
            return Result(EFFECT_UNKNOWN, is_error=True)
        job.record(Claimed(use.work, use.call))
        if tool == INSPECT.name:
            return await self._kernel.inspect(use.arguments["name"])
        transcript = Transcript(limits.output_characters, job.mask, limits.image_pixels)
        try:
            return await self._kernel.run(use.arguments["code"], transcript)
        except BaseException:
            so_far = replace(transcript.result(), is_error=True, call=use.call)
            with suppress(DiskFull):  # the child is ending either way
                job.record(Returned(use.work, replace(so_far, text=f"{so_far.text}\n[Cut off.]")))
            raise


def _raise(failure: Failure | None) -> None:
    if failure:
        raise AgentError(failure.message, failure.kind)
