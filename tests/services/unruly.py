"""Plug-ins that misbehave. The tests install this file as a package."""

import asyncio
import sys
import threading
from contextlib import suppress

import anyio

from kernel_ext import plugin


async def deaf():
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


STUCK = {
    "anyio thread": lambda: anyio.to_thread.run_sync(threading.Event().wait),
    "asyncio thread": lambda: asyncio.to_thread(threading.Event().wait),
    "deaf task": deaf,
}


class Service:
    def __init__(self, name, home):
        self.name = name
        self.home = anyio.Path(home)

    async def start(self, tasks):
        if self.name == "no-start":
            raise OSError("port in use")

    async def stop(self):
        await self.say(f"stopping {self.name}")
        while self.name == "slow" and await (self.home / "hold").exists():
            await anyio.sleep(0.01)
        if self.name == "no-stop":
            raise OSError("cannot flush")
        if self.name == "slow" and await (self.home / "stick").exists():
            await STUCK[await (self.home / "stick").read_text()]()
        await self.say(f"stopped {self.name}")

    async def say(self, line):
        async with await (self.home / "stops").open("a") as file:
            await file.write(line + "\n")


class Tool(plugin.HostTool):
    nature = "quick"

    def __init__(self, name):
        self.spec = plugin.ToolSpec(name, name, {"type": "object", "properties": {}})

    async def review(self, arguments, environment):
        if self.spec.name == "hang_in_review":
            await STUCK["anyio thread"]()
        return await super().review(arguments, environment)

    async def run(self, use):
        if self.spec.name == "quit":
            sys.exit(2)
        await STUCK["anyio thread"]()


def register(registrar):
    for name in ("first", "no-start", "no-stop", "slow", "socket"):
        registrar.add_service(name, Service(name, registrar.home))
    for name in ("hang", "hang_in_review", "quit", "run_python"):
        registrar.add_tool(Tool(name))


def exits(registrar):
    sys.exit("no licence")
