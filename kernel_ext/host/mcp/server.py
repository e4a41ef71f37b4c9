"""One MCP server, started on need and again after it has died or idled."""

import importlib
import math
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import anyio
from anyio.abc import TaskGroup

from kernel_ext.agent.tools.base import ToolError
from kernel_ext.host.mcp.config import ServerConfig
from kernel_ext.settings.tools import Mcp
from kernel_ext.system import installation
from kernel_ext.values.base import Json
from kernel_ext.values.errors import explain
from kernel_ext.values.messages import Result, ToolSpec

if TYPE_CHECKING:
    from kernel_ext.host.mcp.sdk import Session

_LOG_BYTES = 2**16
_LOG_SHOWN = 600


class McpServer:
    """Owns one server's current connection. Methods raise `ToolError`, with secrets masked."""

    def __init__(
        self,
        name: str,
        config: ServerConfig,
        spawn: Callable[[ServerConfig, Mcp], "McpConnection"],
        diagnose: Callable[[str], None],
    ) -> None:
        self.name = name
        self.config = config
        self._spawn = spawn
        self._diagnose = diagnose
        self._connection: McpConnection | None = None

    @property
    def state(self) -> str:
        return self._connection.state if self._connection else "idle"

    async def tools(self, settings: Mcp) -> list[ToolSpec]:
        """The tools that it listed last. Only a server that never listed any is started."""
        last = self._connection
        if last and last.tools is not None:
            return last.tools
        if last and anyio.current_time() < last.timed_out_at + settings.retry_seconds:
            raise ToolError(f"MCP server `{self.name}` {last.failure}")
        return (await self._connected(settings)).tools or []

    async def call(self, tool: str, arguments: Json, settings: Mcp) -> Result:
        last = self._connection
        if last and last.state == "running":
            await last.check(settings.start_seconds)
        connection = await self._connected(settings)
        try:
            return self.config.mask.value(await connection.call(tool, arguments, settings))
        except ConnectionError:
            await connection.ended.wait()
            self._diagnose(connection.failure)
            raise ToolError(
                f"MCP server `{self.name}` went away during the call, which may or may not have "
                "taken effect and was not repeated. The next call starts the server again."
                + (connection.overflow or connection.last_words)
            ) from None

    async def _connected(self, settings: Mcp) -> "McpConnection":
        if self._connection is None or self._connection.state not in ("starting", "running"):
            self._connection = self._spawn(self.config, settings)
        connection = self._connection
        await connection.settled.wait()
        if connection.tools is None:
            self._diagnose(connection.failure)
            raise ToolError(f"MCP server `{self.name}` {connection.failure}")
        return connection


class McpConnection:
    """Owns one SDK session with a server, and the server's log.

    One asyncio task opens and closes the session, as the SDK demands. Any other may call tools.
    """

    def __init__(self, config: ServerConfig, settings: Mcp, group: TaskGroup, home: Path) -> None:
        self.state = "starting"
        self.tools: list[ToolSpec] | None = None
        self.last_words = ""
        self.overflow = ""  # a sentence, if too large an answer ended the session
        self.timed_out_at = -math.inf
        self.settled = anyio.Event()  # set once the server runs, or has failed to start
        self.ended = anyio.Event()
        self._cause = ""
        self._config = config
        self._calls = 0
        self._scope = anyio.CancelScope()
        self._session: Session
        self._log: TextIO
        group.start_soon(self._live, settings, home)

    @property
    def failure(self) -> str:
        happened = "could not start" if self.tools is None else "went away"
        return f"{happened}. {self._cause or 'It was stopped.'}{self.last_words}"

    def close(self, cause: str = "") -> None:
        if self.state in ("starting", "running"):
            self.state = "failed" if cause else "idle"
            self._cause = self._config.mask.text(cause)
        self._scope.cancel()

    async def check(self, seconds: float) -> None:
        """Close if the server is gone or hung. It lists tools, which unlike a call is harmless."""
        try:
            # A server that handles one request at a time is busy, not hung.
            with anyio.fail_after(None if self._calls else seconds):
                self.tools = await self._session.tools()
        except (ConnectionError, TimeoutError) as error:
            self.close(f"{explain(error)}.")

    async def call(self, tool: str, arguments: Json, settings: Mcp) -> Result:
        self._calls += 1
        self._scope.deadline = math.inf
        try:
            self._trim_log()
            return await self._session.call(tool, arguments)
        except ConnectionError as error:
            self.close(f"{error}.")
            raise
        finally:
            self._calls -= 1
            if not self._calls:
                self._scope.deadline = anyio.current_time() + settings.idle_seconds

    async def _live(self, settings: Mcp, home: Path) -> None:
        try:
            # The log is a nameless temporary file, because servers print their keys.
            with tempfile.TemporaryFile("a", encoding="utf-8", dir=home) as self._log:
                try:
                    await self._serve(settings)
                finally:
                    self.last_words = self._tail()
        except OverflowError as error:
            self.overflow = f" {error}."
            self.close(f"{error}.")
        except Exception as error:
            self.close(f"{explain(error)}.")
        finally:
            self.close()
            self.settled.set()
            self.ended.set()

    async def _serve(self, settings: Mcp) -> None:
        try:
            sdk = await anyio.to_thread.run_sync(importlib.import_module, f"{__package__}.sdk")
        except ImportError:
            self.close(installation.advice("mcp"))
            return
        self._scope.deadline = anyio.current_time() + settings.start_seconds
        with self._scope:
            async with sdk.connect(self._config.target, self._log, self._hung_up) as self._session:
                self.tools = await self._session.tools()
                self.state = "running"
                self._scope.deadline = anyio.current_time() + settings.idle_seconds
                self.settled.set()
                try:
                    await anyio.sleep_forever()
                finally:
                    if self._scope.cancel_called:
                        self.close()  # no call may begin while the process winds down
        if self.state == "starting":
            self.timed_out_at = anyio.current_time()
            self.close(
                f"It did not answer within {settings.start_seconds:g} s (Mcp.start_seconds)."
            )

    def _hung_up(self) -> None:
        if self.state == "running":
            self.close("Connection closed.")

    def _trim_log(self) -> None:
        if not self._log.closed and os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
            self._log.seek(0)
            self._log.truncate()

    def _tail(self) -> str:
        with open(self._log.fileno(), "rb", closefd=False) as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
            text = log.read().decode(errors="replace")
        tail = self._config.mask.text(text).strip()[-_LOG_SHOWN:]
        return f" Its log ends:\n{tail}" if tail else ""
