"""The servers of all kernels, and their tools as the model sees them."""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from kernel_ext.agent.tools.base import HostTool, Review, Tool, ToolError, Use
from kernel_ext.host.mcp.config import ServerConfig, is_among, resolve
from kernel_ext.host.mcp.fields import quoted
from kernel_ext.host.mcp.pasted import Pasted, read_pasted
from kernel_ext.host.mcp.server import McpConnection, McpServer
from kernel_ext.settings import Settings
from kernel_ext.settings.tools import Mcp
from kernel_ext.values.base import Json, encode
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.messages import Result, ToolSpec
from kernel_ext.values.services import ServiceReport

_OWNER = "Mcp.servers"
_LONGEST_NAME = 64
_MOST_IDLE = 20  # of one name. Each folder that a kernel works in, and each new key, makes another.


class McpTool(HostTool):
    def __init__(self, name: str, server: McpServer, listed: ToolSpec) -> None:
        self.spec = replace(listed, name=name)
        self._server = server
        self._tool = listed.name

    async def review(self, arguments: Json, environment: Environment) -> Review:
        return Review("tool", f"Call {self._tool} on the MCP server {self._server.name}")

    async def run(self, use: Use) -> Result:
        return await self._server.call(self._tool, use.arguments, Settings.of(use.environment).mcp)


class McpPool:
    """Owns all MCP servers and connections. Kernels that would start one identically share it."""

    def __init__(self, group: TaskGroup, home: Path, diagnose: Callable[[str, str], None]) -> None:
        self._group = group
        self._home = home
        self._diagnose = diagnose
        self._servers: list[McpServer] = []
        self._connections: list[McpConnection] = []

    async def tools(self, environment: Environment, note: Callable[[str], None]) -> list[Tool]:
        try:
            setting = Settings.of(environment).mcp.servers
            pasted = await anyio.to_thread.run_sync(read_pasted, setting)  # JSON5 parses slowly
        except AgentError as error:
            self._diagnose(_OWNER, str(error))
            note(str(error))
            return []
        if pasted.unused:
            note(f"Mcp.servers has fields with no effect here: {quoted(pasted.unused)}.")
        listed: dict[str, list[tuple[McpServer, ToolSpec]]] = {}

        async def gather(name: str) -> None:
            listed[name] = await self._listed(name, pasted, environment, note)

        async with anyio.create_task_group() as group:
            for name in pasted.servers:
                group.start_soon(gather, name)
        return _named([pair for name in pasted.servers for pair in listed[name]])

    def reports(self) -> list[ServiceReport]:
        return [ServiceReport(f"mcp:{each.name}", _OWNER, each.state) for each in self._servers]

    async def close(self) -> None:
        for connection in self._connections:
            connection.close()
        for connection in self._connections:
            await connection.ended.wait()

    async def _listed(
        self, name: str, pasted: Pasted, environment: Environment, note: Callable[[str], None]
    ) -> list[tuple[McpServer, ToolSpec]]:
        try:
            config = await anyio.to_thread.run_sync(
                resolve, pasted.servers[name], environment, pasted.inputs, abandon_on_cancel=True
            )
            for remark in config.remarks:
                note(f"MCP server `{name}` {remark}")
            server = self._server(name, config)
            specs = await server.tools(Settings.of(environment).mcp)
        except AgentError as error:
            self._diagnose(f"MCP server {name}", f"could not start. {error}")
            note(f"MCP server `{name}` could not start. {error}")
            return []
        except ToolError as error:
            note(str(error))
            return []
        offered = [spec.name for spec in specs]
        for tool in (*config.tools, *config.excluded):
            if tool != "*" and not any(is_among(each, [tool]) for each in offered):
                note(f"MCP server `{name}` has no tool `{tool}`.{suggestion(tool, offered)}")
        return [(server, spec) for spec in specs if config.offers(spec.name)]

    def _server(self, name: str, config: ServerConfig) -> McpServer:
        for server in self._servers:
            if server.name == name and server.config.target == config.target:
                return server
        server = McpServer(name, config, self._spawn, partial(self._diagnose, f"MCP server {name}"))
        # A corrected entry replaces the failed server of that name in `%session services`.
        namesakes = [each for each in self._servers if each.name == name]
        failed = [each for each in namesakes if each.state == "failed"]
        idle = [each for each in namesakes if each.state == "idle"]
        dropped = {*failed, *idle[:-_MOST_IDLE]}
        self._servers = [*(each for each in self._servers if each not in dropped), server]
        return server

    def _spawn(self, config: ServerConfig, settings: Mcp) -> McpConnection:
        connection = McpConnection(config, settings, self._group, self._home)
        self._connections = [each for each in self._connections if not each.ended.is_set()]
        self._connections.append(connection)
        return connection


def tool_name(server: str, tool: str) -> str:
    """Give SERVER__TOOL in the alphabet and length that every vendor accepts.

    A name that had to change ends in a digest. "Always allow" goes by name, so two tools must
    never share one, and a tool's must not depend on which other servers are there.
    """
    plain = f"{server}__{tool}"
    name = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", plain)
    if name == plain and len(name) <= _LONGEST_NAME and plain.index("__") == len(server):
        return name
    digest = hashlib.sha256(encode([server, tool])).hexdigest()[:6]
    return f"{name[: _LONGEST_NAME - len(digest) - 1]}_{digest}"


def _named(listed: list[tuple[McpServer, ToolSpec]]) -> list[Tool]:
    tools = (McpTool(tool_name(server.name, spec.name), server, spec) for server, spec in listed)
    return list({tool.spec.name: tool for tool in tools}.values())
