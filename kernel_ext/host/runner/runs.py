"""Wiring delegation into the host."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec.structs import replace

from kernel_ext.agent.recorder import Recorder
from kernel_ext.delegation.kernels.service import ChildKernels
from kernel_ext.delegation.recovery import Recovery
from kernel_ext.delegation.run import Queue, Run
from kernel_ext.delegation.tool import Delegate
from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.conversations.index import Conversations
from kernel_ext.host.plugins.registry import Registrar, Registry
from kernel_ext.host.runner.job import Job, mask_for
from kernel_ext.host.runner.jobs import Jobs
from kernel_ext.ipc import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Answerer
from kernel_ext.values.runs import Assignment, Parcel, Plan
from kernel_ext.values.task import Task
from kernel_ext.values.text import headline


class Runs:
    def __init__(self, conversations: Conversations, jobs: Jobs, registry: Registry) -> None:
        self._conversations = conversations
        self._jobs = jobs
        self._kernels = ChildKernels(registry.home)
        self._queue = Queue()
        self._tool = Delegate(self._tree_of)
        self._recovery = Recovery(self._tool, self._queue)
        jobs.drivers |= {"turn": self._drive_turn, "run": self._drive_run}

    def register(self, registrar: Registrar) -> None:
        registrar.add_service("child kernels", self._kernels)
        registrar.add_tool(self._tool)

    @staticmethod
    def plan(
        conversation: Conversation,
        request: p.Delegate,
        environment: Environment,
        done: Mapping[int, int],
    ) -> tuple[Plan, dict[str, bytes]]:
        """Give a run's plan, and the blobs that it names. `done` has the children that it keeps."""
        mask, blobs = mask_for(conversation.state.choice, environment), {}

        def store(parcel: Parcel) -> str:
            mask.refuse(parcel.data, "A value for the children")
            blobs[key := conversation.journal.blob_key(conversation.id, parcel.data)] = parcel.data
            return key

        parts = [
            Assignment(item.label, "", store(item), done.get(index), item.fingerprint, item.exact)
            for index, item in enumerate(request.items or ())
        ]
        only = Assignment(headline(mask.text(request.prompt), 60), done_by=done.get(0))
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
        await self._recovery.watch_turn(JobTree(job, self._jobs))

    async def _drive_run(self, job: Job) -> None:
        tree = JobTree(job, self._jobs)
        await self._recovery.watch_run(tree, Run(tree, self._kernels, self._queue).drive)

    def _tree_of(self, task: int) -> "JobTree":
        job = self._conversations.holding(task).jobs[task]
        assert isinstance(job, Job)
        return JobTree(job, self._jobs)


class JobTree:
    def __init__(self, job: Job, jobs: Jobs) -> None:
        self.recorder: Recorder = job
        self._job, self._jobs, self._conversation = job, jobs, job.conversation

    def read(self, task: int) -> Task:
        return self._conversation.task(task)

    def is_open(self, task: int) -> bool:
        return task in self._conversation.state.open

    def answerers(self) -> tuple[Answerer, ...]:
        return self._conversation.state.answerers_of(self._job.task)

    def blob(self, key: str) -> bytes:
        return self._conversation.journal.blob(key)

    def end(self, task: Task, error: Failure | None, value: bytes | None = None) -> None:
        status: e.Status = "failed" if error else "completed"
        self._conversation.end(task, status, self._job.mask.value(error), value)

    def add_child(self, index: int, label: str, briefing: str, prompt: str) -> "JobTree":
        job = self._job
        child = self._begin(index, kind="child", prompt=prompt, label=label, briefing=briefing)
        return JobTree(Job(self._conversation, child, job.environment, job.registry), self._jobs)

    async def drive(self, body: Callable[[], Awaitable[None]]) -> None:
        await self._job.drive(lambda job: body())

    def start_run(self, index: int, call: str, plan: Plan) -> None:
        conversation, turn = self._conversation, self._job.task
        if index not in turn.children:
            self._begin(index, kind="run", prompt=turn.started.prompt, call=call, plan=plan)
        run = conversation.state.open.get(turn.children[index])
        if run and run.id not in conversation.jobs:
            if run.paused:
                conversation.record(e.Resumed(run.id))
            self._jobs.launch(conversation, run, self._job.environment)

    def _begin(self, index: int, *, kind: e.Kind, prompt: str, **fields: object) -> Task:
        parent, number = self._job.task, self._conversation.journal.next_task()
        first = parent.started
        started = e.Started(number, kind, prompt, first.origin, first.provider, first.model)
        self._job.record(
            replace(started, parent=parent.id, **fields), e.ChildAdded(parent.id, number, index)
        )
        return self._conversation.state.open[number]
