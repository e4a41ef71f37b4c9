"""Running one child of a run, and its tool calls in its own kernel."""

import time
from contextlib import suppress
from typing import cast

import anyio
from msgspec.structs import replace

from kernel_ext.agent.calls import EFFECT_UNKNOWN
from kernel_ext.agent.job import Job, finish, record_when_possible
from kernel_ext.agent.tools.base import Use
from kernel_ext.delegation.kernels.child import ChildKernel
from kernel_ext.delegation.kernels.launcher import Launcher
from kernel_ext.delegation.results import VALUE_NOTE, cause_of, missing_result, step_failure
from kernel_ext.delegation.reuse import Reused
from kernel_ext.delegation.tree import TaskTree
from kernel_ext.delegation.watchdog import ChildStatus, ChildWatch, Stopwatch
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.values.errors import AgentError, DiskFull, Failure, innermost
from kernel_ext.values.events import Claimed, Noted, Proposed, Returned, Told
from kernel_ext.values.messages import Call, Result, new_call_id
from kernel_ext.values.runs import Assignment, ChildRow, Plan
from kernel_ext.values.text import cut_middle, headline
from kernel_ext.values.tools import INSPECT, RUN_PYTHON

_NO_VALUE = ("step", "denied", "gave_up", "check")
_DESCRIPTION_CHARACTERS = 160
_COMPLAINT_CHARACTERS = 2000
_MOST_NOTES = 20
_WRONG = "Its `result` failed the check. {}"
_MEND = "[`result` failed the user's check. {}\nFind the cause and mend it, or call give_up.]"


class Child:
    """Owns one child's kernel and pickled `result`, and runs its turn under the watchdog."""

    def __init__(
        self, tree: TaskTree, plan: Plan, assignment: Assignment, reused: Reused | None
    ) -> None:
        self._tree, self._job = tree, tree.job
        self._plan, self._assignment, self._reused = plan, assignment, reused
        self._kernel: ChildKernel | None = None
        self._value: bytes | None = None

    async def run(self, launcher: Launcher) -> None:
        """End the child's task only after its kernel, so that an ended run leaves no process."""
        async with launcher.kernel() as self._kernel:
            failure = await self._watched(self._kernel)
            # A child that was cut short keeps its `result`, unless that has passed no check.
            # One left by a failed step is dropped.
            if failure and (failure.kind in _NO_VALUE or self._plan.checked or self._reused):
                self._value = None
            elif failure and not self._kernel.busy:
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
        if self._reused and await self._reuse(kernel, self._reused):
            return
        await self._run_agent(kernel)
        if self._value and self._job.root.started.kind == "turn":
            await self._describe_value(kernel)

    async def _reuse(self, kernel: ChildKernel, reused: Reused) -> bool:
        """Try the run's code. If that does not complete the task, tell the model why."""
        task = self._job.task
        call = Call(new_call_id(), RUN_PYTHON.name, {"code": reused.step})
        await record_when_possible(self._job, Proposed(task.id, call))
        step = task.step(call.id)
        await self._tree.run_code(step, _ChildExecutor(self._job, kernel), reused.is_approved)
        assert step.result
        if not step.is_approved:
            _raise(step_failure(task))
        if step.result.is_error:
            problem, cause = f"it failed:\n{step.result.text}", cause_of(step.result)
        else:
            await self._collect(kernel)
            if not (complaint := await self._complaint(kernel)):
                return True
            problem = f"its `result` failed the user's check. {complaint}"
            cause = _WRONG.format(complaint)
        await kernel.restore()  # the code may have changed its inputs
        run = self._job.root
        label = headline(task.started.label)
        said = f"The reused code failed on {label}, which gets an agent. {headline(cause, 200)}"
        notes = [Noted(run.id, said)] if len(run.notes) < _MOST_NOTES else []
        await record_when_possible(self._job, Told(task.id, reused.why_not(problem)), *notes)
        return False

    async def _run_agent(self, kernel: ChildKernel) -> None:
        """Run the turn, and take it up again while the user's check finds fault with `result`."""
        task = self._job.task
        for retries in range(self._job.settings.delegation.check_retries, -1, -1):
            await self._tree.run_turn(_ChildExecutor(self._job, kernel))
            _raise(step_failure(task))
            await self._collect(kernel)
            is_needed = self._reused is not None and self._reused.gives_result
            _raise(missing_result(task, self._value, is_needed=is_needed))
            if not (complaint := await self._complaint(kernel)):
                return
            said = _WRONG.format(complaint)
            if not retries:
                raise AgentError(said, "check")
            await record_when_possible(
                self._job, Noted(task.id, said, "check"), Told(task.id, _MEND.format(complaint))
            )

    async def _complaint(self, kernel: ChildKernel) -> str:
        if not self._plan.checked:
            return ""
        complaint = await kernel.check() if self._value else "There is no variable `result`."
        return cut_middle(self._job.mask.text(complaint), _COMPLAINT_CHARACTERS)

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
