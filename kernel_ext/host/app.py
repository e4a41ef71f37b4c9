"""Wiring the host together, and running it until it is told to leave."""

import math
from collections.abc import Callable

import anyio

from kernel_ext.agent import builtin, files
from kernel_ext.host import mcp
from kernel_ext.host.conversations import Conversations
from kernel_ext.host.database import Database
from kernel_ext.host.jobs import Jobs
from kernel_ext.host.journal import Journal
from kernel_ext.host.plugins import Registrar, Registry
from kernel_ext.host.runs import Runs
from kernel_ext.host.server import Server
from kernel_ext.host.services import Runner
from kernel_ext.host.sweep import Sweep
from kernel_ext.host.window import Parts
from kernel_ext.link import system
from kernel_ext.link.home import Home
from kernel_ext.link.protocol import Leaving
from kernel_ext.providers import dialects
from kernel_ext.providers.http import HttpPool
from kernel_ext.providers.local import LocalModels
from kernel_ext.providers.roster import Backends, Roster
from kernel_ext.settings import Settings
from kernel_ext.values.errors import AgentError

OWNER = "kernel-ext"
_VITAL = ("service jobs", "service socket")


class Host:
    def __init__(self, home: Home, settings: Settings, crashed_by: float = math.inf) -> None:
        self._leaving = anyio.Event()
        self._database = Database(home.journal)
        registry = Registry(home.path)
        self._pool, self._local = HttpPool(), LocalModels(home.path)
        backends = Backends(self._pool, registry.dialects, self._local)
        conversations = Conversations(Journal(self._database), home, lambda: Roster(backends))
        jobs = Jobs(conversations, registry, crashed_by)
        self.parts = Parts(
            conversations,
            jobs,
            Runs(conversations, jobs, registry),
            Sweep(conversations, settings.host, self._leave_if_unused),
            registry,
            Runner(registry, settings.host.service_seconds),
            self.leave,
        )
        self.server = Server(self.parts, home, settings.host.transport)
        # Services stop in reverse: first no more requests, then no more work, then what work uses.
        registry.install(OWNER, self._register_built_ins)
        registry.install(OWNER, self.parts.runs.register)
        registry.install(OWNER, mcp.register)
        registry.install_entry_points()
        registry.install(OWNER, self._register_last)

    async def run(self, on_ready: Callable[[], None]) -> None:
        with anyio.open_signal_receiver(*system.STOP_SIGNALS) as signals:

            async def heed_signals() -> None:
                async for _ in signals:
                    self.leave(None)

            async with anyio.create_task_group() as tasks:
                tasks.start_soon(heed_signals)
                async with self.parts.runner.running(self._database):
                    self._check_listening()
                    on_ready()
                    await self._leaving.wait()
                tasks.cancel_scope.cancel()

    def leave(self, farewell: Leaving | None) -> None:
        """With no farewell, a kernel that is following work starts the next host."""
        self.server.close(farewell)
        self._leaving.set()

    def _leave_if_unused(self) -> None:
        if not self.server.windows:
            self.leave(None)

    def _check_listening(self) -> None:
        for diagnostic in self.parts.registry.diagnostics:
            if diagnostic.owner == OWNER and diagnostic.subject in _VITAL:
                raise AgentError(f"Its {diagnostic.subject} {diagnostic.message}", "host")

    def _register_built_ins(self, door: Registrar) -> None:
        door.add_service("http", self._pool)
        door.add_service("local model", self._local)
        for name, dialect in dialects.BUILT_IN.items():
            door.add_dialect(name, dialect)
        for tool in (builtin.RunPython(), builtin.Inspect(), builtin.AskUser()):
            door.add_tool(tool)
        for file_tool in (files.ReadFile(), files.WriteFile(), files.EditFile()):
            door.add_tool(file_tool)

    def _register_last(self, door: Registrar) -> None:
        door.add_service("jobs", self.parts.jobs)
        door.add_service("sweep", self.parts.sweep)
        door.add_service("socket", self.server)
