"""The host's local model servers."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from kernel_ext.providers.local.server import LlamaCommand, LlamaServer, Served
from kernel_ext.settings import Settings
from kernel_ext.system.paths import SocketFolder
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError


class LocalModels:
    """A service that owns one llama-server for each command in use, and their socket folder."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._sockets = SocketFolder(home / "llama-sockets")
        self._servers: dict[LlamaCommand, LlamaServer] = {}
        self._locks: defaultdict[str | LlamaCommand, anyio.Lock] = defaultdict(anyio.Lock)

    async def start(self, group: TaskGroup) -> None:
        self._sockets.remove()

    async def stop(self) -> None:
        while self._servers:
            await self._servers.popitem()[1].stop()
        self._sockets.remove()

    @asynccontextmanager
    async def serve(
        self, model: str, environment: Environment, status: Callable[[str], None]
    ) -> AsyncIterator[Served]:
        """Fetch and start what is missing, telling `status` how that goes."""
        from kernel_ext.providers.local.files import ModelFiles  # most hosts never need it

        files = ModelFiles(model, environment)
        command = files.command_if_present()
        if command is None:
            async with self._lock_for(model, status):
                command = await files.fetch(status)
        server = await self._ready(command)
        if server is None:
            async with self._lock_for(command, status):
                server = await self._ready(command)
                if server is None:
                    status(f"Loading {files.title}")
                    server = await self._restart(command, environment)
        yield server.served

    def _lock_for(self, subject: str | LlamaCommand, status: Callable[[str], None]) -> anyio.Lock:
        """Let one caller fetch or load at a time. If it is cancelled, the next takes over."""
        lock = self._locks[subject]
        if lock.locked():
            status("Waiting for the local model")
        return lock

    async def _ready(self, command: LlamaCommand) -> LlamaServer | None:
        server = self._servers.get(command)
        return server if server and await server.is_ready() else None

    async def _restart(self, command: LlamaCommand, environment: Environment) -> LlamaServer:
        if dead := self._servers.pop(command, None):
            await dead.stop()
        settings = Settings.of(environment)
        sockets = self._sockets.path() if settings.host.transport == "unix" else None
        log = self._home / f"llama-{command.weights.stem}.log"
        server = self._servers[command] = await LlamaServer.spawn(
            command, environment, sockets, log
        )
        try:
            await _load(server, command, settings.local.start_seconds, log)
        except BaseException:
            self._servers.pop(command, None)
            await server.stop()
            raise
        return server


async def _load(server: LlamaServer, command: LlamaCommand, seconds: float, log: Path) -> None:
    with anyio.move_on_after(seconds):
        if await server.load():
            return
        cause = server.why_ended(await anyio.Path(log).read_bytes())
        raise AgentError(
            f"{command.program} could not serve {command.weights.name}: {cause}. Check that the "
            f"file is a whole GGUF model and that llama.cpp is recent. The log is {log}.",
            "setup",
        )
    raise AgentError(
        f"{command.weights.name} was still loading after {seconds:g} s. "
        "Raise `Local.start_seconds`, or use a smaller model.",
        "setup",
    )
