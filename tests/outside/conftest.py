import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.kernels import until


class SmallAgent:
    """Defines agent.py as a provider, and reads what that was sent. Give `model` its script."""

    def __init__(self, world):
        self.world, self.model, self.folder = world, world.provider(), world.config / "agent"
        self.folder.mkdir()

    def command(self, *flags):
        program = Path(__file__).with_name("agent.py")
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


@pytest.fixture
def agent(world):
    yield SmallAgent(world)
    world.stop_host()
    assert world.agent_processes() == []
