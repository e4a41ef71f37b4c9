"""The job of one open task, the mask for its secrets, and turning exceptions into failures."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from pathlib import Path

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import replace

from kernel_ext.agent.consent import Rules
from kernel_ext.agent.job import finish
from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.process import logs
from kernel_ext.ipc.protocol import Stuck
from kernel_ext.providers.definition import Definitions
from kernel_ext.providers.keys import named
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings
from kernel_ext.system.paths import is_hidden
from kernel_ext.values import events as e
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure, explain, innermost
from kernel_ext.values.messages import Usage
from kernel_ext.values.task import Delta, Task

log = logging.getLogger(__name__)

# What runs a task. It returns when the task is done, and raises when the task has failed.
Driver = Callable[["HostJob"], Awaitable[None]]
_Pairs = tuple[tuple[str, str], ...]

_STALL_SECONDS = 1


class HostJob:
    """The host's `Job`. It owns the task's cancel scope and environment, and ends the task."""

    def __init__(self, conversation: Conversation, task: Task, environment: Environment) -> None:
        self.conversation = conversation
        self.task = task
        self.root = conversation.state.root_of(task)
        self.scope = anyio.CancelScope()
        self.use(environment)
        conversation.jobs[task.id] = self

    def use(self, environment: Environment) -> None:
        self.environment = environment
        self.settings = Settings.of(environment)
        self._mask: tuple[tuple[str, ...], Mask] | None = None

    @property
    def mask(self) -> Mask:
        """It is made again whenever a key command has given a new key."""
        fetched = tuple(self.conversation.selector.keys.known)
        if not self._mask or self._mask[0] != fetched:
            self._mask = (
                fetched,
                mask_for(self.conversation.state.choice, self.environment, fetched),
            )
        return self._mask[1]

    async def drive(self, driver: Driver) -> None:
        """Run the driver, and then end the task, unless something else has ended it."""
        try:
            with self.scope:
                failure = None
                try:
                    await driver(self)
                except Exception as error:
                    failure = failure_of(error)
                await finish(self, failure)
        except AgentError as error:
            # The journal is damaged, so not even a failure can be recorded.
            self._pause(error.failure)
        finally:
            del self.conversation.jobs[self.task.id]
            self.conversation.wake()

    def end(self, task: Task, error: Failure | None, value: bytes | None = None) -> None:
        status: e.Status = "failed" if error else "completed"
        self.conversation.end(task, status, self.mask.value(error), value)

    def record(self, *events: e.AnyEvent) -> None:
        if not self.task.ending:
            self.conversation.record(*self.mask.value(events))

    def keep_file(self, write: e.FileKept, old: bytes | None) -> None:
        write = replace(self.mask.value(write), task=self.root.id)
        if old is None:
            self.conversation.record(write)
            return
        text = old.decode(errors="replace")
        is_secret = any(map(is_hidden, Path(write.name).parts)) or self.mask.source(text) != text
        self.conversation.keep(lambda key: replace(write, old=key), old, is_secret=is_secret)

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
        """Mark the task as paused in memory only, since the journal cannot be written."""
        self.task.paused = self.root.paused = True
        self.conversation.tell(self.root.id, Stuck(self.root.id, why))

    def rules(self) -> Rules:
        """Once its kernel has died, a turn is allowed nothing that it was allowed there."""
        root, origin = self.root, self.root.started.origin
        needs_kernel = self.task.started.kind in ("turn", "call")
        if not needs_kernel or self.conversation.is_alive(root.kernel):
            return Rules(
                root.mode, self.conversation.state.granted_to(self.task), origin.unattended
            )
        return Rules("deny" if root.mode == "deny" else "ask", set(), origin.unattended)

    def spent(self) -> Usage:
        state = self.conversation.state
        tree = [task for task in state.open.values() if state.root_of(task) is self.root]
        return sum((task.usage + self.conversation.delegated(task) for task in tree), Usage())


def mask_for(choice: Choice, environment: Environment, fetched: Iterable[str] = ()) -> Mask:
    """`fetched` are the keys that commands have given."""
    by_name = named(fetched)
    keys = frozenset({*Definitions(choice, environment).secret_variables, *by_name})
    variables = (*environment.variables.items(), *by_name.items())
    return _mask(variables, keys, tuple(environment.secrets.items()))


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
