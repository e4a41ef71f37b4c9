"""One piece of open work while it is being driven: the turn loop's `Recorder`."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from kernel_ext.agent.calls import EFFECT_UNKNOWN
from kernel_ext.agent.consent import Rules
from kernel_ext.agent.recorder import write_when_possible
from kernel_ext.agent.tools.base import Executor, Tool, Use
from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.plugins.registry import Registry, explain
from kernel_ext.host.process import logs
from kernel_ext.host.runner.turns import gather_tools
from kernel_ext.ipc.protocol import Stuck
from kernel_ext.providers.provider import Provider
from kernel_ext.providers.selection import key_variables
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings
from kernel_ext.values import events as e
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure, innermost
from kernel_ext.values.messages import Message, Result, Usage
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Delta, Task

log = logging.getLogger(__name__)

_Pairs = tuple[tuple[str, str], ...]

_STALL_SECONDS = 1


class Job:
    def __init__(
        self, conversation: Conversation, task: Task, environment: Environment, registry: Registry
    ) -> None:
        self.conversation = conversation
        self.task = task
        self.root = conversation.state.root_of(task)
        self.executor: Executor = UserKernel(conversation, task)
        self.scope = anyio.CancelScope()
        self.registry = registry
        self.use(environment)
        conversation.jobs[task.id] = self

    def use(self, environment: Environment) -> None:
        self.environment = environment
        self.settings = Settings.of(environment)
        self.mask = mask_for(self.conversation.state.choice, environment)
        self._tools: Mapping[str, Tool] | None = None

    async def drive(self, body: Callable[["Job"], Awaitable[None]]) -> None:
        """Run `body`, and end the work by how it went unless it has been ended meanwhile."""
        try:
            with self.scope:
                failure = self.mask.value(await self._outcome_of(body))
                status: e.Status = "failed" if failure else "completed"
                await write_when_possible(
                    self, lambda: self.conversation.end(self.task, status, failure)
                )
        except AgentError as error:
            # The journal is damaged, so not even a failure can be recorded.
            self._pause(error.failure)
        finally:
            del self.conversation.jobs[self.task.id]
            self.conversation.wake()

    async def _outcome_of(self, body: Callable[["Job"], Awaitable[None]]) -> Failure | None:
        try:
            await body(self)
        except Exception as error:
            return failure_of(error)
        return None

    def record(self, *events: e.AnyEvent) -> None:
        if not self.task.ending:
            self.conversation.record(*self.mask.value(events))

    def stream(self, delta: Delta) -> None:
        self.conversation.stream(delta)

    async def changed(self) -> None:
        await self.conversation.changed()

    async def stall(self, why: Failure) -> None:
        self._pause(why)
        with anyio.move_on_after(_STALL_SECONDS):
            await self.changed()
        self.conversation.retry_deferred()
        await checkpoint_if_cancelled()
        self.task.paused = self.root.paused = False

    def _pause(self, why: Failure) -> None:
        """This is in memory only: there is nowhere to write it."""
        self.task.paused = self.root.paused = True
        self.conversation.tell(self.root.id, Stuck(self.root.id, why))

    async def judged(self) -> None:
        asker = self.task.started.origin.kernel
        while self.task.awaits_judgement:
            if not self.conversation.is_alive(asker):
                message = "The kernel that asked is gone, and only it could check the answer."
                raise AgentError(message, "invalid_value")
            await self.conversation.changed_or_died(asker)

    def rules(self) -> Rules:
        root, origin = self.root, self.root.started.origin
        always = self.conversation.state.grants.get(root.kernel, set())
        if self.task is not root:
            return Rules(root.mode, always | root.granted, origin.unattended)
        if self.conversation.is_alive(root.kernel):
            return Rules(root.mode, always, origin.unattended)
        return Rules("deny" if root.mode == "deny" else "ask", set(), origin.unattended)

    def provider(self) -> Provider:
        choice, override = self.conversation.state.choice, self.root.started.override
        return self.conversation.selector.select(choice, self.environment, override)

    async def tools(self) -> Mapping[str, Tool]:
        def note(text: str) -> None:
            if all(text != earlier.text for earlier in self.task.notes):
                self.record(e.Noted(self.task.id, text))

        if self._tools is None:
            child = self.task is not self.root
            self._tools = await gather_tools(self.registry, self.environment, note, child=child)
        return self._tools

    def past(self) -> Sequence[Entry]:
        return self.conversation.state.thread(self.task.started.after)

    def messages_of(self, exchange: int) -> Sequence[Message]:
        return self.conversation.messages_of(exchange)

    def spent(self) -> Usage:
        state = self.conversation.state
        tree = [task for task in state.open.values() if state.root_of(task) is self.root]
        return sum((task.usage + state.delegated.get(task.id, Usage()) for task in tree), Usage())


class UserKernel:
    """Offers a call to the turn's executing kernel, which claims it and hands in the result."""

    def __init__(self, conversation: Conversation, task: Task) -> None:
        self._conversation = conversation
        self._task = task

    async def execute(self, tool: str, use: Use) -> Result | None:
        conversation, step = self._conversation, self._task.step(use.call)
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


def mask_for(choice: Choice, environment: Environment) -> Mask:
    keys = frozenset(key_variables(choice, environment))
    return _mask(tuple(environment.variables.items()), keys, tuple(environment.secrets.items()))


@lru_cache(maxsize=32)
def _mask(variables: _Pairs, keys: frozenset[str], python: _Pairs) -> Mask:
    mask = Mask(dict(variables), keys, dict(python))
    logs.masks.add(mask)
    return mask


def failure_of(error: BaseException) -> Failure:
    """Describe an exception for the user. One that nobody expected also goes into the log."""
    error = innermost(error)
    if isinstance(error, AgentError):
        return error.failure
    log.error("Unexpected error", exc_info=error)
    message = f"kernel-ext met a fault of its own: {explain(error)}. Its host.log has the details."
    return Failure("internal", message)
