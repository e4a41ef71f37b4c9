"""Tools from MCP servers. Until a kernel names a server, this module is all that is imported."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup

from kernel_ext.agent.tools.base import Tool
from kernel_ext.host.plugins.registry import Registrar
from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.services import ServiceReport

if TYPE_CHECKING:
    from kernel_ext.host.mcp.pool import McpPool


def register(registrar: Registrar) -> None:
    servers = McpServers(registrar.home, registrar.diagnose)
    registrar.add_service("mcp", servers)
    registrar.add_toolbox(servers.tools)


class McpServers:
    """The service that holds every kernel's MCP servers."""

    def __init__(self, home: Path, diagnose: Callable[[str, str], None]) -> None:
        self._home = home
        self._diagnose = diagnose
        self._pool: McpPool | None = None

    async def start(self, group: TaskGroup) -> None:
        self._group = group

    async def stop(self) -> None:
        if self._pool:
            await self._pool.close()

    async def tools(self, environment: Environment, note: Callable[[str], None]) -> Sequence[Tool]:
        """Give the tools of this kernel's servers. One that fails is noted and left out."""
        if not Settings.of(environment).mcp.servers:
            return []
        from kernel_ext.host.mcp.pool import McpPool

        self._pool = self._pool or McpPool(self._group, self._home, self._diagnose)
        return await self._pool.tools(environment, note)

    def reports(self) -> list[ServiceReport]:
        return self._pool.reports() if self._pool else []
