"""Wiring the host together, and running it until it is told to leave."""

import math
from collections.abc import Callable
from functools import partial

import anyio

from kernel_ext.acp.pool import AgentPool
from kernel_ext.agent.tools import builtin, files
from kernel_ext.delegation.kernels.service import ChildKernels
from kernel_ext.delegation.queue import Queue
from kernel_ext.delegation.tool import Delegate
from kernel_ext.host import mcp
from kernel_ext.host.conversations.index import Conversations
from kernel_ext.host.plugins.registry import Registrar, Registry
from kernel_ext.host.plugins.services import ServiceRunner
from kernel_ext.host.process.idle import Sweep
from kernel_ext.host.rpc.peer import HostParts
from kernel_ext.host.rpc.server import RpcServer
from kernel_ext.host.runner.job import Driver
from kernel_ext.host.runner.jobs import Jobs
from kernel_ext.host.runner.maps import drive_map
from kernel_ext.host.runner.runs import JobTree, drive_run
from kernel_ext.host.runner.turns import drive_call, drive_turn
from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.journal import Journal
from kernel_ext.ipc.home import Home
from kernel_ext.ipc.protocol import Leaving
from kernel_ext.providers import dialects
from kernel_ext.providers.access import Backends
from kernel_ext.providers.http.pool import HttpPool
from kernel_ext.providers.local import LocalModels
from kernel_ext.providers.selection import Selector
from kernel_ext.rows.cache import InFlight
from kernel_ext.settings import Settings
from kernel_ext.system import processes
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Kind

OWNER = "kernel-ext"
_VITAL = ("service jobs", "service socket")


class Host:
    """Owns every part of the host process: the journal, conversations, jobs and services."""

    def __init__(self, home: Home, settings: Settings, crashed_by: float = math.inf) -> None:
        self._leaving = anyio.Event()
        self._database = Database(home.journal)
        registry = Registry(home.path)
        self._pool, self._local = HttpPool(), LocalModels(home.path)
        self._agents = agents = AgentPool(home.path)
        backends = Backends(self._pool, registry.dialects, self._local, agents)
        conversations = Conversations(Journal(self._database), home, lambda: Selector(backends))
        self._kernels, queue = ChildKernels(home.path), Queue()
        drivers: dict[Kind, Driver] = {
            "turn": partial(drive_turn, registry),
            "call": partial(drive_call, registry),
            "run": partial(drive_run, registry, self._kernels, queue),
            "map": partial(drive_map, InFlight()),
        }
        jobs = Jobs(conversations, registry, drivers, crashed_by)
        self._delegate = Delegate(
            lambda id: JobTree(registry, jobs.of(id)), jobs.launch_under, queue
        )
        sweep = Sweep(conversations, settings.host, self._leave_if_unused)
        services = ServiceRunner(registry, settings.host.service_seconds)
        self.parts = HostParts(conversations, jobs, sweep, registry, services, self.leave, agents)
        self.server = RpcServer(self.parts, home, settings.host.transport)
        # Services stop in reverse order: first the socket, then the jobs, then what jobs use.
        registry.install(OWNER, self._register_built_ins)
        registry.install(OWNER, mcp.register)
        registry.install_entry_points()
        registry.install(OWNER, self._register_last)

    async def run(self, on_ready: Callable[[], None]) -> None:
        with anyio.open_signal_receiver(*processes.STOP_SIGNALS) as signals:

            async def heed_signals() -> None:
                async for _ in signals:
                    self.leave(None)

            async with anyio.create_task_group() as group:
                group.start_soon(heed_signals)
                async with self.parts.services.running(self._database):
                    self._check_listening()
                    on_ready()
                    await self._leaving.wait()
                group.cancel_scope.cancel()

    def leave(self, farewell: Leaving | None) -> None:
        """Shut down. With no `farewell`, a kernel that follows a task starts the next host."""
        self.server.close(farewell)
        self._leaving.set()

    def _leave_if_unused(self) -> None:
        if not self.server.peers:
            self.leave(None)

    def _check_listening(self) -> None:
        for diagnostic in self.parts.registry.diagnostics:
            if diagnostic.owner == OWNER and diagnostic.subject in _VITAL:
                raise AgentError(f"Its {diagnostic.subject} {diagnostic.message}", "host")

    def _register_built_ins(self, registrar: Registrar) -> None:
        registrar.add_service("http", self._pool)
        registrar.add_service("local model", self._local)
        registrar.add_service("child kernels", self._kernels)
        registrar.add_service("outside agents", self._agents)
        for name, dialect in dialects.BUILT_IN.items():
            registrar.add_dialect(name, dialect)
        for tool in (builtin.RunPython(), builtin.Inspect(), builtin.AskUser()):
            registrar.add_tool(tool)
        for host_tool in (files.ReadFile(), files.WriteFile(), files.EditFile(), self._delegate):
            registrar.add_tool(host_tool)

    def _register_last(self, registrar: Registrar) -> None:
        registrar.add_service("jobs", self.parts.jobs)
        registrar.add_service("sweep", self.parts.sweep)
        registrar.add_service("socket", self.server)
