"""Starting the kernels of one run."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from kernel_ext.delegation.kernels.child import ChildKernel
from kernel_ext.delegation.kernels.connection import KernelConnection, not_started
from kernel_ext.settings import Settings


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
