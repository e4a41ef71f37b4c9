"""The drivers of a turn and of a lone call, with the host's tools, rules and providers."""

from collections.abc import Callable, Mapping
from functools import partial

from kernel_ext.agent.calls import EFFECT_UNKNOWN, CallRunner
from kernel_ext.agent.history import History
from kernel_ext.agent.loop import Stages, run_turn
from kernel_ext.agent.model import ask_model
from kernel_ext.agent.reporter import Reporter
from kernel_ext.agent.tools.base import Executor, Tool, Use
from kernel_ext.agent.tools.builtin import FromKernel, GiveUp
from kernel_ext.agent.tools.cells import EditCells, ReadCells, RunCells
from kernel_ext.agent.tools.offer import LENT
from kernel_ext.host.plugins.registry import Registry
from kernel_ext.host.runner.job import HostJob
from kernel_ext.providers.outside import AgentClient
from kernel_ext.values import events as e
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Reply, Result


async def drive_turn(registry: Registry, job: HostJob, executor: Executor | None = None) -> None:
    """Run the turn loop. Code runs in the user's kernel, unless a child brings its `executor`."""
    turn = _Turn(registry, job)
    calls = CallRunner(job, turn.tools, job.rules, executor or turn)
    ask = partial(turn.ask_model, calls)
    try:
        await run_turn(job, Stages(ask, calls.advance, turn.await_judgement))
    finally:
        job.conversation.selector.close(job.task.id)


async def drive_call(registry: Registry, job: HostJob) -> None:
    """Take a borrower's call through consent, and have the shared kernel run it."""

    async def tools() -> Mapping[str, Tool]:
        return LENT

    turn = _Turn(registry, job)
    await CallRunner(job, tools, job.rules, turn).finish(job.task.steps[0])


async def _converse(
    calls: CallRunner, history: History, reporter: Reporter, agent: AgentClient
) -> Reply:
    from kernel_ext.agent.outside.driver import converse  # most hosts never need it

    return await converse(agent, calls, history, reporter)


class _Turn:
    """Looks up what one turn needs in its conversation, and offers its calls to the kernel."""

    def __init__(self, registry: Registry, job: HostJob) -> None:
        self._registry, self._job, self._conversation = registry, job, job.conversation
        self._tools: Mapping[str, Tool] = {}
        self._tools_for: Environment | None = None

    async def ask_model(self, calls: CallRunner) -> None:
        job, conversation, tools = self._job, self._conversation, await self.tools()
        choice, override = conversation.state.choice, job.root.started.override
        provider = conversation.selector.select(choice, job.environment, override)
        history = conversation.history(job.task)
        await ask_model(job, provider, tools.values(), history, partial(_converse, calls, history))

    async def await_judgement(self) -> None:
        asker = self._job.task.started.origin.kernel
        while self._job.task.awaits_judgement:
            if not self._conversation.is_alive(asker):
                message = "The kernel that asked is gone, and only it could check the answer."
                raise AgentError(message, "invalid_value")
            await self._conversation.changed_or_died(asker)

    async def tools(self) -> Mapping[str, Tool]:
        """Gather the tools once for each environment that the kernel sends."""
        if self._job.task.is_tool_free:
            return {}
        if (environment := self._job.environment) is not self._tools_for:
            child = self._job.task is not self._job.root
            self._tools = await gather_tools(self._registry, environment, self._note, child=child)
            self._tools_for = environment
        return self._tools

    async def execute(self, tool: str, use: Use) -> Result | None:
        """Offer the call to the turn's kernel, which claims it and hands in the result."""
        conversation, step = self._conversation, self._job.task.step(use.call)
        if not step.offered:
            conversation.record(e.Offered(use.work, use.call))
        while step.offered and not step.result:
            if not (step.claim and step.claim.kernel):
                await conversation.changed()
            elif conversation.is_alive(step.claim.kernel):
                await conversation.changed_or_died(step.claim.kernel)
            else:
                return Result(EFFECT_UNKNOWN, is_error=True)
        return step.result

    def _note(self, text: str) -> None:
        if all(text != earlier.text for earlier in self._job.task.notes):
            self._job.record(e.Noted(self._job.task.id, text))


async def gather_tools(
    registry: Registry, environment: Environment, note: Callable[[str], None], child: bool = False
) -> dict[str, Tool]:
    """Give the tools by name. A child gets `give_up`, but none that needs the user's notebook."""
    offered = [tool for tool in registry.tools if not (child and tool.nature == "delegation")]
    if child:
        offered.append(GiveUp())
    for toolbox in registry.toolboxes:
        offered += await toolbox(environment, note)
    if not child:
        offered += map(FromKernel, environment.tools)
    tools: dict[str, Tool] = {}
    for tool in offered:
        if tools.setdefault(tool.spec.name, tool) is not tool:
            note(f"Two tools are named `{tool.spec.name}`. The later one is left out.")
    for tool in () if child else (ReadCells(), EditCells(), RunCells()):
        tools.setdefault(tool.spec.name, tool)
    return tools
