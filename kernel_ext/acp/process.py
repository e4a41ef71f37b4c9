"""An agent's process, and the JSON-RPC connection to it."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import anyio

from kernel_ext.acp.launching import Launch
from kernel_ext.outputs.text import without_escapes
from kernel_ext.system.processes import DETACHED
from kernel_ext.values.base import Json
from kernel_ext.values.environment import AGENT_VARIABLE
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import LONGEST_SECRET

if TYPE_CHECKING:
    from acp.connection import Connection

# Takes a method and its parameters, and gives the response. None means that we lack the method.
Handler = Callable[[str, Json], Awaitable[Json | None]]

_LOG_BYTES = 2 * LONGEST_SECRET
_PARTING_SECONDS = 1  # for an agent to save its conversation, once its input is closed
_LOOK_SECONDS = 0.2


class Refused(Exception):
    """The agent has answered a request with an error."""

    def __init__(self, code: int, message: str, data: Any) -> None:
        super().__init__(message)
        self.code, self.data = code, data if isinstance(data, dict) else {}


class AgentProcess:
    """Owns the process and all that it starts. Requests raise `ConnectionError` once it ends."""

    def __init__(self, process: asyncio.subprocess.Process, link: "Connection", mark: str) -> None:
        self._process, self._link, self._mark = process, link, mark
        self._log = b""  # in memory only, since agents print their keys
        self._tasks = [asyncio.create_task(work) for work in (self._read_log(), self._watch())]

    @classmethod
    async def start(cls, launch: Launch, handler: Handler) -> Self:
        await anyio.to_thread.run_sync(importlib.import_module, "acp")  # that takes a second
        from acp import RequestError
        from acp.connection import Connection

        async def handle(method: str, parameters: Any, is_notification: bool) -> Json | None:
            response = await handler(method, parameters if isinstance(parameters, dict) else {})
            if response is None and not is_notification:
                raise RequestError.method_not_found(method)
            return response

        pipe = asyncio.subprocess.PIPE
        try:
            with anyio.CancelScope(shield=True):
                process = await asyncio.create_subprocess_exec(
                    *launch.command,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    cwd=launch.folder,
                    env=launch.variables,
                    **DETACHED,
                )
        except OSError as error:
            raise AgentError(f"It cannot be started: {error}.", "endpoint") from None
        assert process.stdin and process.stdout
        link = Connection(handle, process.stdin, process.stdout)
        return cls(process, link, launch.variables[AGENT_VARIABLE])

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    @property
    def log(self) -> str:
        """The end of what it has printed beside the protocol. It may hold secrets."""
        return without_escapes(self._log.decode(errors="replace")).strip()

    async def request(self, method: str, **parameters: object) -> Json:
        from acp import RequestError

        try:
            response = await self._link.send_request(method, parameters)
        except RequestError as error:
            raise Refused(error.code, str(error), error.data) from None
        return response if isinstance(response, dict) else {}

    async def notify(self, method: str, **parameters: object) -> None:
        with suppress(ConnectionError):
            await self._link.send_notification(method, parameters)

    async def close(self) -> None:
        from kernel_ext.system import orphans  # psutil is slow to import

        known = orphans.family(self.pid) if self.is_alive else []
        assert self._process.stdin
        self._process.stdin.close()
        await asyncio.wait(self._tasks, timeout=_PARTING_SECONDS)
        await anyio.to_thread.run_sync(orphans.kill_marked, AGENT_VARIABLE, self._mark, known)
        await asyncio.wait(self._tasks, timeout=_PARTING_SECONDS)

    async def _read_log(self) -> None:
        assert self._process.stderr
        while printed := await self._process.stderr.read(_LOG_BYTES):
            self._log = (self._log + printed)[-_LOG_BYTES:]

    async def _watch(self) -> None:
        """A child of the agent can keep its pipes open, and `Process.wait` waits for those."""
        listening = asyncio.create_task(self._link.main_loop())
        while self.is_alive and not listening.done():
            await asyncio.wait([listening], timeout=_LOOK_SECONDS)
        await asyncio.wait([listening], timeout=_LOOK_SECONDS)  # for its last words
        with suppress(ConnectionError):
            await self._link.close()
