"""The host's local model servers."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from kernel_ext.providers.local.server import Launch, Served, Server, complaint
from kernel_ext.providers.local.supply import Supply
from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError

_LONGEST_SOCKET_FOLDER = 60  # a socket's whole path must fit in about 100 bytes


class LocalModels:
    """A service that keeps one llama-server for each model in use."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._servers: dict[Launch, Server] = {}
        self._turns: defaultdict[str | Launch, anyio.Lock] = defaultdict(anyio.Lock)

    async def start(self, tasks: TaskGroup) -> None:
        self._remove_sockets()

    async def stop(self) -> None:
        while self._servers:
            await self._servers.popitem()[1].stop()
        self._remove_sockets()

    @asynccontextmanager
    async def serve(
        self, model: str, environment: Environment, status: Callable[[str], None]
    ) -> AsyncIterator[Served]:
        """Fetch and start what is missing, telling `status` how that goes."""
        supply = Supply(model, environment)
        launch = supply.at_hand()
        if launch is None:
            async with self._turn(model, status):
                launch = await supply.fetch(status)
        server = await self._ready(launch)
        if server is None:
            async with self._turn(launch, status):
                server = await self._ready(launch)
                if server is None:
                    status(f"Loading {supply.title}")
                    server = await self._restart(launch, environment)
        yield server.served

    def _turn(self, subject: str | Launch, status: Callable[[str], None]) -> anyio.Lock:
        """One caller does the work. If that one is cancelled, the next takes it up."""
        lock = self._turns[subject]
        if lock.locked():
            status("Waiting for the local model")
        return lock

    async def _ready(self, launch: Launch) -> Server | None:
        server = self._servers.get(launch)
        return server if server and await server.is_ready() else None

    async def _restart(self, launch: Launch, environment: Environment) -> Server:
        if dead := self._servers.pop(launch, None):
            await dead.stop()
        settings = Settings.of(environment)
        sockets = self._socket_folder() if settings.host.transport == "unix" else None
        log = self._home / f"llama-{launch.weights.stem}.log"
        server = self._servers[launch] = await Server.spawn(launch, environment, sockets, log)
        try:
            await _load(server, launch, settings.local.start_seconds, log)
        except BaseException:
            self._servers.pop(launch, None)
            await server.stop()
            raise
        return server

    @property
    def _sockets_link(self) -> Path:
        """Leads the next host to the folder that a killed one left."""
        return self._home / "llama-sockets"

    def _socket_folder(self) -> Path:
        link = self._sockets_link
        if not link.exists():
            short = len(tempfile.gettempdir().encode()) <= _LONGEST_SOCKET_FOLDER
            link.unlink(missing_ok=True)
            link.symlink_to(tempfile.mkdtemp(prefix="llama-", dir=None if short else "/tmp"))
        return link.readlink()

    def _remove_sockets(self) -> None:
        if self._sockets_link.is_symlink():
            shutil.rmtree(self._sockets_link.readlink(), ignore_errors=True)
            self._sockets_link.unlink()


async def _load(server: Server, launch: Launch, seconds: float, log: Path) -> None:
    with anyio.move_on_after(seconds):
        if await server.load():
            return
        raise AgentError(
            f"{launch.program} could not serve {launch.weights.name}: "
            f"{complaint(await anyio.Path(log).read_bytes())}. Check that the file is a whole "
            f"GGUF model and that llama.cpp is recent. The log is {log}.",
            "setup",
        )
    raise AgentError(
        f"{launch.weights.name} was still loading after {seconds:g} s. "
        "Raise `Local.start_seconds`, or use a smaller model.",
        "setup",
    )
