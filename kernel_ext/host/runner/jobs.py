"""Launching jobs, pausing their tasks when the host stops, and resuming them afterwards."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import cast

from anyio.abc import TaskGroup

from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.conversations.index import Conversations
from kernel_ext.host.plugins.registry import Registry
from kernel_ext.host.runner.job import Driver, HostJob
from kernel_ext.host.runner.loans import unshare, watch_call
from kernel_ext.settings import Settings
from kernel_ext.values import events as e
from kernel_ext.values.environment import RUN_VARIABLE, Environment, Process
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.task import Task

INTERRUPTED = Failure("interrupted", "The host ended while this child was at work.")
_CUT = Failure("interrupted", "The host ended during this request.")


class Jobs:
    """A service that owns all jobs. Its stop pauses their tasks until a kernel follows them."""

    def __init__(
        self,
        conversations: Conversations,
        registry: Registry,
        drivers: Mapping[e.Kind, Driver],
        crashed_by: float,
    ) -> None:
        """`crashed_by` is the latest time at which a host that was killed can have lived."""
        self._drivers, self._crashed_by = drivers, crashed_by
        self._conversations = conversations
        self._registry = registry

    async def start(self, group: TaskGroup) -> None:
        self._group = group
        for row in self._conversations.journal.unfinished():
            with self._registry.containing("kernel-ext", f"conversation {row.name}", "is stuck"):
                conversation = self._conversations.open(row)
                self._pause(conversation, crashed=True)
                for task in conversation.state.roots:
                    self._watch(conversation, task)

    async def stop(self) -> None:
        for conversation in list(self._conversations.live.values()):
            for job in conversation.jobs.values():
                job.scope.cancel()
            unshare(conversation)
            with suppress(AgentError):  # at worst, the next host counts this stop as a crash
                self._pause(conversation, crashed=False)
        for conversation in list(self._conversations.live.values()):
            while conversation.jobs:
                await conversation.changed()

    def launch(self, conversation: Conversation, task: Task, environment: Environment) -> None:
        job = HostJob(conversation, task, environment)
        self._group.start_soon(job.drive, self._drivers[task.started.kind])
        if task is job.root:
            self._watch(conversation, task)
        if task is job.root and (run := self.run_behind(environment)):
            run.conversation.guests.setdefault(run.task.id, {})[task.id] = task

    def run_behind(self, environment: Environment) -> HostJob | None:
        """If this is the environment of a child's kernel, the job of its run."""
        number = environment.variables.get(RUN_VARIABLE, "")
        jobs = (each.jobs.get(int(number)) for each in self._conversations.live.values())
        return cast(HostJob | None, next(filter(None, jobs), None)) if number.isdecimal() else None

    def of(self, task: int) -> HostJob:
        return cast(HostJob, self._conversations.holding(task).jobs[task])

    def launch_under(self, turn: int, run: Task) -> None:
        """Drive a run that this turn has called for, unless it has ended or is being driven."""
        parent = self.of(turn)
        if not run.ending and run.id not in parent.conversation.jobs:
            if run.paused:
                parent.conversation.record(e.Resumed(run.id))
            self.launch(parent.conversation, run, parent.environment)

    def resume(
        self, conversation: Conversation, task: Task, kernel: Process, environment: Environment
    ) -> None:
        """A kernel now follows this task: resume it, and move a turn there if its kernel died."""
        settings = Settings.of(environment)
        if task.kernel != kernel and task.started.kind == "turn":
            if conversation.is_alive(task.kernel):
                return
            conversation.record(e.Moved(task.id, kernel), e.ModeSet(task.id, settings.consent.mode))
            if job := conversation.jobs.get(task.id):
                job.use(environment)
        if task.id in conversation.jobs:
            if task.paused:  # by a full disk; `record` raises if the disk is still full
                conversation.record(e.Resumed(task.id))
            return
        self._pause(conversation, crashed=True, root=task)  # `start` may have met a full disk
        if task.crashes >= settings.host.max_crashes:
            message = (
                f"The host crashed {task.crashes} times on this step. Its host.log may say why."
            )
            conversation.end(task, "failed", Failure("host_crash", message))
        else:
            conversation.record(e.Resumed(task.id))
            self.launch(conversation, task, environment)

    def is_busy(self) -> bool:
        """Whether leaving now would cut off something that cannot simply be begun again."""
        return any(
            task.started.kind == "child" or _runs_in_host(task)
            for conversation in self._conversations.live.values()
            for task in conversation.state.open.values()
            if task.id in conversation.jobs
        )

    def _pause(
        self, conversation: Conversation, *, crashed: bool, root: Task | None = None
    ) -> None:
        """Pause undriven turns and runs, and fail their children. `root` limits it to one tree."""
        state = conversation.state
        until = min(time.time(), self._crashed_by) if crashed else time.time()
        for task in list(state.open.values()):
            if root and state.root_of(task) is not root:
                continue
            if task.started.kind == "child":
                conversation.end(task, "failed", INTERRUPTED, at=until)
            elif not task.paused:
                # A task that only waits for a person or a kernel cannot have caused the crash.
                step = task.open_step
                waits = bool(step and (step.card or step.offered or step.wants_review))
                paused = e.Paused(task.id, crashed and not waits)
                conversation.record(*task.left_by_agent(), *task.cut_off(_CUT, until), paused)

    def _watch(self, conversation: Conversation, task: Task) -> None:
        """End a task once nobody can come back to it, also while it is paused."""
        if task.started.kind == "call":
            self._group.start_soon(watch_call, conversation, task)
        elif not conversation.persistent:
            self._group.start_soon(_cancel_with_kernel, conversation, task)


def _runs_in_host(task: Task) -> bool:
    """Or in an outside agent, which ends with the host."""
    return any(step.claim and not step.claim.kernel and not step.result for step in task.steps)


async def _cancel_with_kernel(conversation: Conversation, task: Task) -> None:
    """Cancel a task when its kernel dies, as nobody can return to a batch run's conversation."""
    while not task.ending and not conversation.persistent:
        if conversation.is_alive(task.kernel):
            await conversation.changed_or_died(task.kernel)
        else:
            conversation.end(task, "cancelled")
