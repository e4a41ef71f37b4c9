"""The driver of a run, and `JobTree`, through which `delegation` reaches the host."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec.structs import replace

from kernel_ext.agent.calls import CallRunner
from kernel_ext.agent.consent import Rules
from kernel_ext.agent.tools.base import Executor, Tool
from kernel_ext.agent.tools.builtin import RunPython
from kernel_ext.delegation.kernels.service import ChildKernels
from kernel_ext.delegation.queue import Queue
from kernel_ext.host.plugins.registry import Registry
from kernel_ext.host.runner.job import HostJob
from kernel_ext.host.runner.turns import drive_turn
from kernel_ext.values import events as e
from kernel_ext.values.messages import Answerer
from kernel_ext.values.runs import Plan
from kernel_ext.values.task import Step, Task


async def drive_run(registry: Registry, kernels: ChildKernels, queue: Queue, job: HostJob) -> None:
    from kernel_ext.delegation.recovery import watch_run  # most hosts never need these
    from kernel_ext.delegation.run import Run

    tree = JobTree(registry, job)
    await watch_run(tree, queue, Run(tree, kernels, queue).drive)


class JobTree:
    """The host's `TaskTree`: one job, and the tasks under it in its conversation."""

    def __init__(self, registry: Registry, job: HostJob) -> None:
        self.job, self._registry, self._conversation = job, registry, job.conversation

    def read(self, task: int) -> Task:
        return self._conversation.task(task)

    def is_open(self, task: int) -> bool:
        return task in self._conversation.state.open

    def answerers(self) -> tuple[Answerer, ...]:
        return self._conversation.state.answerers_of(self.job.task)

    def blob(self, key: str) -> bytes:
        return self._conversation.journal.blob(key)

    def add_child(self, index: int, label: str, briefing: str, prompt: str) -> "JobTree":
        child = self._begin(index, kind="child", prompt=prompt, label=label, briefing=briefing)
        return JobTree(self._registry, HostJob(self._conversation, child, self.job.environment))

    def run_for(self, call: str, plan: Plan) -> Task:
        turn = self.job.task
        index = [step.call.id for step in turn.steps].index(call)
        if index in turn.children:
            return self.read(turn.children[index])
        return self._begin(index, kind="run", prompt=turn.started.prompt, call=call, plan=plan)

    async def drive(self, driver: Callable[[], Awaitable[None]]) -> None:
        await self.job.drive(lambda job: driver())

    async def run_turn(self, executor: Executor) -> None:
        await drive_turn(self._registry, self.job, executor)

    async def run_code(self, step: Step, executor: Executor, approved: bool) -> None:
        async def tools() -> Mapping[str, Tool]:
            return {step.call.name: RunPython()}

        def rules() -> Rules:
            usual = self.job.rules()
            return Rules(usual.mode, {step.call.name}, usual.unattended) if approved else usual

        await CallRunner(self.job, tools, rules, executor).finish(step)

    def _begin(self, index: int, *, kind: e.Kind, prompt: str, **fields: object) -> Task:
        parent, number = self.job.task, self._conversation.journal.next_task()
        first = parent.started
        started = e.Started(number, kind, prompt, first.origin, first.provider, first.model)
        self.job.record(
            replace(started, parent=parent.id, **fields), e.ChildAdded(parent.id, number, index)
        )
        return self._conversation.state.open[number]
