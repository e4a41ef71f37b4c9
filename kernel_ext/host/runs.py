"""Wiring delegation into the host."""

from collections.abc import Awaitable, Callable, Mapping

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
from kernel_ext.values.messages import Answerer
from kernel_ext.values.runs import Assignment, Parcel, Plan
from kernel_ext.values.text import headline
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

    @staticmethod
    def plan(
        conversation: Conversation,
        request: p.Delegate,
        environment: Environment,
        done: Mapping[int, int],
    ) -> tuple[Plan, dict[str, bytes]]:
        """Give a run's plan, and the blobs that it names. `done` has the children that it keeps."""
        mask, blobs = mask_for(conversation.ledger.choice, environment), {}

        def store(parcel: Parcel) -> str:
            mask.refuse(parcel.data, "A value for the children")
            blobs[key := conversation.journal.blob_key(conversation.id, parcel.data)] = parcel.data
            return key

        parts = [
            Assignment(item.label, "", store(item), done.get(index), item.fingerprint, item.exact)
            for index, item in enumerate(request.items or ())
        ]
        only = Assignment(headline(mask.text(request.task), 60), done_by=done.get(0))
        plan = Plan(
            tuple(parts or [only]),
            parallel=request.parallel,
            timeout=request.timeout,
            kernelspec=request.kernelspec,
        )
        if shared := request.shared:
            plan = replace(
                plan,
                shared=store(shared),
                shared_label=shared.label,
                shared_fingerprint=shared.fingerprint,
                shared_exact=shared.exact,
            )
        return plan, blobs

    async def _drive_turn(self, job: Job) -> None:
        await self._recovery.watch_turn(_Family(job, self._jobs))

    async def _drive_run(self, job: Job) -> None:
        family = _Family(job, self._jobs)
        await self._recovery.watch_run(family, Run(family, self._kernels, self._queue).go)

    def _family_of(self, work: int) -> "_Family":
        job = self._conversations.holding(work).jobs[work]
        assert isinstance(job, Job)
        return _Family(job, self._jobs)


class _Family:
    def __init__(self, job: Job, jobs: Jobs) -> None:
        self.desk: Desk = job
        self._job, self._jobs, self._conversation = job, jobs, job.conversation

    def read(self, work: int) -> Work:
        return self._conversation.work(work)

    def is_open(self, work: int) -> bool:
        return work in self._conversation.ledger.open

    def answerers(self) -> tuple[Answerer, ...]:
        return self._conversation.ledger.answerers_of(self._job.work)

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
