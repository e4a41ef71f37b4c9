"""The service that starts the children's kernels, and sees to it that none is left."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from kernel_ext.delegation.kernels.child import ChildKernel
from kernel_ext.delegation.kernels.connection import KernelConnection, not_started
from kernel_ext.delegation.kernels.leftovers import Leftovers
from kernel_ext.delegation.kernels.specs import find_spec
from kernel_ext.settings import Settings
from kernel_ext.system.paths import SocketFolder
from kernel_ext.values.environment import Environment


@dataclass(frozen=True)
class Launcher:
    """A way to start kernels that has been checked, once for a whole run."""

    new_connection: Callable[[], KernelConnection]
    settings: Settings
    import_path: tuple[str, ...] = ()  # the notebook's, if the kernels have its interpreter

    @asynccontextmanager
    async def kernel(self) -> AsyncIterator[ChildKernel]:
        connection = self.new_connection()
        kernel, ready = ChildKernel(connection), False
        try:
            await self._start(connection, kernel)
            ready = True
            yield kernel
        finally:
            with anyio.CancelScope(shield=True):
                await connection.close(busy=kernel.busy or not ready)

    async def _start(self, connection: KernelConnection, kernel: ChildKernel) -> None:
        seconds = self.settings.delegation.start_seconds
        with anyio.move_on_after(seconds):
            await connection.open()
            await kernel.prepare(self.import_path)
            if self.settings.delegation.server_url:
                await kernel.start_watcher(self.settings.watchdog.stall_seconds)
            return
        raise not_started(f"It had {seconds:g} s. Raise `Delegation.start_seconds`.")


class ChildKernels:
    """Gives each run a `Launcher`. Only the first run imports jupyter_client, ZeroMQ or tornado."""

    def __init__(self, home: Path) -> None:
        self._leftovers = Leftovers(home / "children")
        self._sockets = SocketFolder(home / "children" / "sockets")

    async def start(self, group: TaskGroup) -> None:
        self._sockets.remove()

    async def stop(self) -> None:
        self._sockets.remove()

    async def launcher(self, environment: Environment, kernelspec: str | None) -> Launcher:
        """Raise `AgentError` for a kernelspec or a server that cannot be used."""
        settings, leftovers = Settings.of(environment), self._leftovers
        if settings.delegation.server_url:
            from kernel_ext.delegation.kernels.server import KernelServer, ServerConnection

            server = KernelServer.of(environment)
            name = await server.choose_spec(kernelspec)
            # Tokens are not stored, so only a later run can delete what a killed host left there.
            async with anyio.create_task_group() as group:
                for kernel in leftovers.abandoned(server.url):
                    group.start_soon(server.discard, kernel, leftovers)
            return Launcher(lambda: ServerConnection(server, name, leftovers), settings)

        from kernel_ext.delegation.kernels.local import LocalConnection

        spec = await find_spec(environment, kernelspec)
        return Launcher(
            lambda: LocalConnection(spec, environment, self._sockets.path()),
            settings,
            () if kernelspec else environment.import_path,
        )
