"""Wiring delegation into the host."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from kernel_ext.agent.desk import Desk
from kernel_ext.delegation.kernels.service import ChildKernels
from kernel_ext.delegation.recovery import Recovery
from kernel_ext.delegation.run import Queue, Run
from kernel_ext.delegation.tool import Delegate
from kernel_ext.host.conversation import Conversation
from kernel_ext.host.conversations import Conversations
from kernel_ext.host.job import Job, mask_for
from kernel_ext.host.jobs import Jobs
from kernel_ext.host.plugins import Registrar, Registry
from kernel_ext.link import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import Failure
from kernel_ext.values.runs import Assignment, Parcel, Plan
from kernel_ext.values.text import count, headline
from kernel_ext.values.work import Work


class Runs:
    def __init__(self, conversations: Conversations, jobs: Jobs, registry: Registry) -> None:
        self._conversations = conversations
        self._jobs = jobs
        self._kernels = ChildKernels(registry.home)
        self._queue = Queue()
        self._tool = Delegate(self._family_of)
        self._recovery = Recovery(self._tool, self._queue)
        jobs.drivers |= {"turn": self._drive_turn, "run": self._drive_run}

    def register(self, door: Registrar) -> None:
        door.add_service("child kernels", self._kernels)
        door.add_tool(self._tool)

    def begin(
        self,
        conversation: Conversation,
        started: e.Started,
        request: p.Delegate,
        environment: Environment,
        earlier: Work | None,
    ) -> Work:
        """Journal a run, with its plan. `earlier` is the run that the same cell last made."""
        mask, blobs = mask_for(conversation.ledger.choice, environment), {}

        def keep(parcel: Parcel) -> str:
            mask.refuse(parcel.data, "A value for the children")
            blobs[key := conversation.journal.blob_key(conversation.id, parcel.data)] = parcel.data
            return key

        parts = [Assignment(mask.text(item.label), item=keep(item)) for item in request.items or ()]
        parts = parts or [Assignment(headline(started.prompt, 60))]
        done = _completed(conversation, earlier)
        plan = Plan(
            tuple(replace(part, done_by=done.get(index)) for index, part in enumerate(parts)),
            keep(request.shared) if request.shared else None,
            request.parallel,
            request.timeout,
            request.kernelspec,
            request.shared.label if request.shared else "",
        )
        kept = f"Kept {count(len(done), 'child', 'children')} that completed in the last run."
        notes = [e.Noted(started.work, kept)] if done else []
        conversation.record(replace(started, plan=plan), *notes, blobs=blobs)
        return conversation.ledger.open[started.work]

    async def _drive_turn(self, job: Job) -> None:
        await self._recovery.watch_turn(_Family(job, self._jobs))

    async def _drive_run(self, job: Job) -> None:
        family = _Family(job, self._jobs)
        await self._recovery.watch_run(family, Run(family, self._kernels, self._queue).go)

    def _family_of(self, work: int) -> "_Family":
        job = self._conversations.holding(work).jobs[work]
        assert isinstance(job, Job)
        return _Family(job, self._jobs)


def _completed(conversation: Conversation, earlier: Work | None) -> dict[int, int]:
    """The children that need not be redone. After a run that completed, all are."""
    if earlier is None or earlier.state == "completed":
        return {}
    children = earlier.children.items()
    return {at: child for at, child in children if conversation.work(child).state == "completed"}


class _Family:
    def __init__(self, job: Job, jobs: Jobs) -> None:
        self.desk: Desk = job
        self._job, self._jobs, self._conversation = job, jobs, job.conversation

    def read(self, work: int) -> Work:
        return self._conversation.work(work)

    def is_open(self, work: int) -> bool:
        return work in self._conversation.ledger.open

    def blob(self, key: str) -> bytes:
        return self._conversation.journal.blob(key)

    def end(self, work: Work, error: Failure | None, value: bytes | None = None) -> None:
        status: e.Status = "failed" if error else "completed"
        self._conversation.end(work, status, self._job.mask.value(error), value)

    def bear(self, index: int, label: str, briefing: str, task: str) -> "_Family":
        job = self._job
        child = self._begin(index, kind="child", prompt=task, label=label, briefing=briefing)
        return _Family(Job(self._conversation, child, job.environment, job.registry), self._jobs)

    async def drive(self, body: Callable[[], Awaitable[None]]) -> None:
        await self._job.drive(lambda job: body())

    def start_run(self, index: int, call: str, plan: Plan) -> None:
        conversation, turn = self._conversation, self._job.work
        if index not in turn.children:
            self._begin(index, kind="run", prompt=turn.started.prompt, call=call, plan=plan)
        run = conversation.ledger.open.get(turn.children[index])
        if run and run.id not in conversation.jobs:
            if run.paused:
                conversation.record(e.Resumed(run.id))
            self._jobs.launch(conversation, run, self._job.environment)

    def _begin(self, index: int, *, kind: e.Kind, prompt: str, **fields: object) -> Work:
        parent, number = self._job.work, self._conversation.journal.next_work()
        first = parent.started
        started = e.Started(number, kind, prompt, first.origin, first.provider, first.model)
        self._job.record(
            replace(started, parent=parent.id, **fields), e.Born(parent.id, number, index)
        )
        return self._conversation.ledger.open[number]
