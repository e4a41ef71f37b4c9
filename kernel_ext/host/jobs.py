"""Driving open work: launching it, pausing it with the host, and picking it up afterwards."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from anyio.abc import TaskGroup

from kernel_ext.agent.turn import run_turn
from kernel_ext.host.conversation import Conversation
from kernel_ext.host.conversations import Conversations
from kernel_ext.host.job import Job
from kernel_ext.host.plugins import Registry
from kernel_ext.settings import Settings
from kernel_ext.values import events as e
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.work import Work

Driver = Callable[[Job], Awaitable[None]]

INTERRUPTED = Failure("interrupted", "The host ended while this child was at work.")
_CUT = Failure("interrupted", "The host ended during this request.")


class Jobs:
    """A service. Work stays in the journal when it stops, and is paused until a kernel follows."""

    def __init__(
        self, conversations: Conversations, registry: Registry, crashed_by: float = math.inf
    ) -> None:
        """`crashed_by` is the latest time at which a host that was killed can have lived."""
        self._crashed_by = crashed_by
        self.drivers: dict[e.Kind, Driver] = {"turn": run_turn}
        self._conversations = conversations
        self._registry = registry

    async def start(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        for row in self._conversations.journal.unfinished():
            with self._registry.containing("kernel-ext", f"conversation {row.name}", "is stuck"):
                conversation = self._conversations.open(row)
                self._pause(conversation, crashed=True)
                self._tie_to_kernel(conversation)

    async def stop(self) -> None:
        for conversation in list(self._conversations.live.values()):
            for job in conversation.jobs.values():
                job.scope.cancel()
            with suppress(AgentError):  # then the next host takes it for a crash, and no more
                self._pause(conversation, crashed=False)
        for conversation in list(self._conversations.live.values()):
            while conversation.jobs:
                await conversation.changed()

    def launch(self, conversation: Conversation, work: Work, environment: Environment) -> None:
        job = Job(conversation, work, environment, self._registry)
        self._tasks.start_soon(job.drive, self.drivers[work.started.kind])
        if not conversation.persistent and work is job.root:
            self._tasks.start_soon(_cancel_with_kernel, conversation, work)

    def resume(
        self, conversation: Conversation, work: Work, kernel: Process, environment: Environment
    ) -> None:
        """The user has turned to this work in this kernel."""
        settings = Settings.of(environment)
        if work.kernel != kernel and work.started.kind == "turn":
            if conversation.is_alive(work.kernel):
                return
            conversation.record(e.Moved(work.id, kernel), e.ModeSet(work.id, settings.consent.mode))
            if job := conversation.jobs.get(work.id):
                job.use(environment)
        if work.id in conversation.jobs:
            if work.paused:  # for want of room, and this raises if there is still none
                conversation.record(e.Resumed(work.id))
            return
        self._pause(conversation, crashed=True, root=work)  # if the disk was full at our start
        if work.crashes >= settings.host.max_crashes:
            message = (
                f"The host crashed {work.crashes} times on this step. Its host.log may say why."
            )
            conversation.end(work, "failed", Failure("host_crash", message))
        else:
            conversation.record(e.Resumed(work.id))
            self.launch(conversation, work, environment)

    def is_busy(self) -> bool:
        """Whether leaving now would cut off something that cannot simply be begun again."""
        return any(
            work.started.kind == "child" or _runs_in_host(work)
            for conversation in self._conversations.live.values()
            for work in conversation.ledger.open.values()
            if work.id in conversation.jobs
        )

    def _pause(
        self, conversation: Conversation, *, crashed: bool, root: Work | None = None
    ) -> None:
        """Account for the open work, all or that under `root`, when nothing drives it any more."""
        ledger = conversation.ledger
        until = min(time.time(), self._crashed_by) if crashed else time.time()
        for work in list(ledger.open.values()):
            if root and ledger.root_of(work) is not root:
                continue
            if work.started.kind == "child":
                conversation.end(work, "failed", INTERRUPTED, at=until)
            elif not work.paused:
                # Work that only waits for a person or a kernel cannot have been the cause.
                waits = (step := work.open_step) is not None and bool(step.card or step.offered)
                paused = e.Paused(work.id, crashed and not waits)
                conversation.record(*work.cut_off(_CUT, until), paused)

    def _tie_to_kernel(self, conversation: Conversation) -> None:
        if not conversation.persistent:
            for work in conversation.ledger.roots:
                self._tasks.start_soon(_cancel_with_kernel, conversation, work)


def _runs_in_host(work: Work) -> bool:
    step = work.open_step
    return bool(step and step.claim and step.claim.kernel is None)


async def _cancel_with_kernel(conversation: Conversation, work: Work) -> None:
    """Nobody can come back to the conversation of a batch run, so its work ends with its kernel."""
    while not work.ending and not conversation.persistent:
        if conversation.is_alive(work.kernel):
            await conversation.changed_or_died(work.kernel)
        else:
            conversation.end(work, "cancelled")
