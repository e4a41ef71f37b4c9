"""The service that starts the children's kernels, and sees to it that none is left."""

from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from kernel_ext.delegation.kernels.leftovers import Leftovers
from kernel_ext.settings import Settings
from kernel_ext.system.paths import SocketFolder
from kernel_ext.values.environment import Environment

if TYPE_CHECKING:
    from kernel_ext.delegation.kernels.launcher import Launcher


class ChildKernels:
    """Gives each run a `Launcher`. Only the first run imports what starting a kernel needs."""

    def __init__(self, home: Path) -> None:
        self._leftovers = Leftovers(home / "children")
        self._sockets = SocketFolder(home / "children" / "sockets")

    async def start(self, group: TaskGroup) -> None:
        self._sockets.remove()

    async def stop(self) -> None:
        self._sockets.remove()

    async def launcher(self, environment: Environment, kernelspec: str | None) -> "Launcher":
        """Raise `AgentError` for a kernelspec or a server that cannot be used."""
        from kernel_ext.delegation.kernels.launcher import Launcher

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
        from kernel_ext.delegation.kernels.specs import find_spec

        spec = await find_spec(environment, kernelspec)
        return Launcher(
            lambda: LocalConnection(spec, environment, self._sockets.path()),
            settings,
            () if kernelspec else environment.import_path,
        )
