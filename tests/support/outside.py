"""A small outside agent as a provider, and an MCP client that borrows a kernel."""

import json
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types

from tests.support.kernels import PATIENCE, until


class SmallAgent:
    """Defines acp_agent.py as a provider, and reads what that was sent. Give `model` its script."""

    def __init__(self, world):
        self.world, self.model, self.folder = (
            world,
            world.provider(),
            Path(mkdtemp(dir=world.config)),
        )

    def command(self, *flags):
        program = Path(__file__).with_name("acp_agent.py")
        return shlex.join([sys.executable, str(program), self.model.url, str(self.folder), *flags])

    def kernel(self, *flags, name="mine"):
        kernel = self.world.kernel()
        kernel.run(f'%provider add {name} --command "{self.command(*flags)}"\n%provider use {name}')
        kernel.run("runs = []")
        return kernel

    def received(self, method=None):
        lines = (self.folder / "log").read_text().splitlines()
        return [each for each in map(json.loads, lines) if method in (None, each["method"])]

    @property
    def prompts(self):
        return [each["prompt"][0]["text"] for each in self.received("session/prompt")]

    @property
    def openings(self):
        methods = (each["method"].removeprefix("session/") for each in self.received())
        return [method for method in methods if method in ("new", "load")]

    def process(self):
        pid = self.received()[-1]["pid"]
        return next(each for each in self.world.agent_processes() if each.pid == pid)

    def await_end(self):
        until(lambda: not self.world.agent_processes(), self.world.agent_processes)


class McpClient:
    """The SDK's client, with `jupyter agent mcp` as its server."""

    def __init__(self, world, *flags):
        self._stack, earlier = ExitStack(), psutil.Process().children()
        self._portal = self._stack.enter_context(start_blocking_portal())
        arguments = ["-m", "kernel_ext.cli", "mcp", *flags]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=world.variables)
        client = Client(server, client_info=types.Implementation(name="some-agent", version="1"))
        self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(client))
        (self.process,) = (each for each in psutil.Process().children() if each not in earlier)
        self.close = self._stack.close

    def tools(self):
        return self._portal.call(self._client.list_tools).tools

    def start(self, tool="run_python", timeout=None, **arguments):
        return self._portal.start_task_soon(self._client.call_tool, tool, arguments, timeout)

    def call(self, tool="run_python", **arguments):
        return said(self.start(tool, **arguments))


def said(future):
    result = future.result(PATIENCE)
    return "Error: " * result.is_error + result.content[0].text
