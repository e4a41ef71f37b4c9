"""An outside agent's place among the providers, so that it can be chosen and can fall back."""

import os
import secrets
import shlex
import shutil
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from kernel_ext.acp.pool import AgentPool, Seat
from kernel_ext.providers.definition import Definition, Definitions
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.failover import Clock, Health, fail_over
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.provider import Compose, Listener, Room
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings
from kernel_ext.settings.agents import AGENTS
from kernel_ext.system import installation
from kernel_ext.values.base import dig
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.messages import Reply, Request, ToolSpec
from kernel_ext.values.text import cut_middle

if TYPE_CHECKING:
    from kernel_ext.acp.session import Earlier, Session

_HANDOVER_TOKENS = 60_000  # of history, which leaves room in the window of any agent's model
_MESSAGE_CHARACTERS = 800
_ACCOUNT_SECONDS = 5
_UNKNOWN = (
    "is not an agent that kernel-ext knows. It may run commands, read and change files, and start "
    "this project's hooks with no card. Only its calls to the kernel are sure to ask."
)


def resolve_agent(spec: str, definition: Definition, environment: Environment) -> Endpoint:
    name, _, model = spec.partition(":")
    program, *arguments = map(os.path.expanduser, definition.words)
    beside_python = str(Path(environment.python).parent)
    folders = os.pathsep.join([environment.variables.get("PATH", os.defpath), beside_python])
    is_path = os.sep in program
    found = shutil.which(Path(_folder(environment), program) if is_path else program, path=folders)
    obstacle = None
    if not found:
        preset = AGENTS.get(name)
        how = f"Run `npm install -g {preset.package}`." if preset else "Check its `command`."
        obstacle = Failure("not_installed", f"`{program}` is not installed, or not on PATH. {how}")
    elif not (find_spec("acp") and find_spec("mcp")):
        obstacle = Failure("not_installed", installation.advice("agents"))
    command = (str(found or program), *arguments)
    return Endpoint(name, model or definition.model, definition, obstacle=obstacle, command=command)


def _folder(environment: Environment) -> str:
    return environment.notebook_folder or str(Path(environment.folder).absolute())


class AgentClient:
    """Owns an agent's health. The agent has its own loop, so whoever asks has to drive it."""

    def __init__(
        self,
        endpoint: Endpoint,
        environment: Environment,
        definitions: Definitions,
        pool: AgentPool,
        owner: Hashable,
        clock: Clock,
    ) -> None:
        self.endpoint, self.name, self.model = endpoint, endpoint.name, endpoint.model
        self.health = Health(clock)
        self.room = Room(endpoint.definition.context_tokens or _HANDOVER_TOKENS, outside=True)
        self._pool, self._owner = pool, owner
        self.refresh(environment, definitions)

    def refresh(self, environment: Environment, definitions: Definitions) -> None:
        self._environment, self.settings = environment, Settings.of(environment)
        self._secret_variables = definitions.secret_variables  # it inherits every provider's key

    @property
    def typed_command(self) -> str:
        return shlex.join(self.endpoint.definition.words)

    @property
    def caveat(self) -> str:
        if not (preset := AGENTS.get(self.name)):
            return f"`{self.name}` {_UNKNOWN}"
        key = preset.key_variable
        if self._environment.variables.get(key) and key not in self.typed_command:
            command = f'--command "env -u {key} {self.typed_command}"'
            return (
                f"{key} is set, so `{self.name}` bills that key, and not your plan. "
                f"To use your plan, run `%provider add {self.name} {command}`."
            )
        return ""

    async def prepare(self, listener: Listener) -> None:
        pass

    def request(self, compose: Compose) -> Request:
        return compose(self.room)

    async def complete(self, compose: Compose, listener: Listener) -> Reply:
        return await fail_over([self], compose, listener)

    async def answer(self, compose: Compose, listener: Listener, spare: bool) -> Reply:
        try:
            reply = await listener.converse(self)
        except Fault as fault:
            self.health.failed(fault, self.settings.providers)
            raise
        self.health.answered()
        return reply

    @asynccontextmanager
    async def session(
        self, tools: Sequence[ToolSpec], earlier: "Earlier | None" = None, task: int | None = None
    ) -> AsyncIterator["Session"]:
        """Raises `Fault` if it cannot be opened. With `task`, it is that task's alone."""
        from kernel_ext.acp.launching import Wanted

        if obstacle := self.endpoint.obstacle:
            raise Fault(obstacle.kind, obstacle.message)
        folder, variables = _folder(self._environment), self._environment.variables
        wanted = Wanted(self.name, self.endpoint.command, self.model, folder, variables, (*tools,))
        seat, is_open = Seat(self._owner, self.name, task), False
        try:
            async with self._pool.session(seat, wanted, earlier, self.settings.providers) as opened:
                is_open = True
                yield opened
        except AgentError as error:
            if is_open:
                raise
            raise self.fault(error) from None

    def fault(self, error: AgentError) -> Fault:
        """The message is masked before it is cut, since a cut could split a secret.

        A log has lost its start already, perhaps within a secret, so only its end is shown.
        """
        from kernel_ext.acp.failures import ProcessEnded

        mask = Mask(self._environment.variables, self._secret_variables, self._environment.secrets)
        message = cut_middle(mask.text(str(error)), _MESSAGE_CHARACTERS)
        if isinstance(error, ProcessEnded) and error.log:
            message += f" Its log ends: {mask.text(error.log)[-_MESSAGE_CHARACTERS:]}"
        return Fault(error.kind, " ".join(message.split()))

    async def models(self) -> list[str]:
        async with self._trial(()) as session:
            return list(session.models.offered)

    async def signed_in(self) -> None:
        """Raise `Fault` unless it opens a session and has an account. No prompt is sent."""
        from kernel_ext.acp.failures import signed_out

        async with self._trial(()) as session:
            tells = dig(session.hello, "agentCapabilities", "_meta", "authStatus") is not None
            with anyio.move_on_after(_ACCOUNT_SECONDS if tells else 0):
                if await session.account == "none":
                    raise self.fault(signed_out(session.wanted, session.hello))

    async def calls(self, tool: ToolSpec, prompt: str) -> bool:
        """Whether this prompt makes it call this tool of ours. It is allowed nothing else."""
        from kernel_ext.acp import failures, inbox
        from kernel_ext.acp.tool_uses import ToolUse

        seconds = self.settings.providers.agent_silence_seconds
        async with self._trial([tool]) as session, session.prompt(prompt) as news:
            with anyio.move_on_after(seconds):
                while not isinstance(item := await news.get(), inbox.Finished):
                    if isinstance(item, inbox.KernelCall):
                        return True
                    if isinstance(item, inbox.Permission):
                        (use := ToolUse([tool])).update(item.call)
                        item.settle(allow=use.is_surely_ours)
                if item.error:
                    raise self.fault(item.error)
                return False
            raise self.fault(failures.silent(seconds))

    @asynccontextmanager
    async def _trial(self, tools: Sequence[ToolSpec]) -> AsyncIterator["Session"]:
        seat = Seat(self._owner, self.name, -1 - secrets.randbits(32))  # no task has such an id
        try:
            async with self.session(tools, task=seat.task) as session:
                yield session
        finally:
            self._pool.release(seat.__eq__)
