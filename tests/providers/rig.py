"""A selector with a clock that the test moves, and a listener that keeps what it hears."""

import sys

import pytest

from kernel_ext.acp.pool import AgentPool
from kernel_ext.providers.access import Backends
from kernel_ext.providers.dialects import BUILT_IN
from kernel_ext.providers.http.pool import HttpPool
from kernel_ext.providers.local import LocalModels
from kernel_ext.providers.selection import Selector
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Image, Prompt, Request, ToolSpec

PLOT = Image("image/png", "cGxvdCBvZiBzYWxlcw==")
TOOL = ToolSpec(
    "run_python",
    "Run code.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)


class Heard:
    def __init__(self):
        self.text = self.reasoning = ""
        self.attempts, self.statuses, self.notes = [], [], []

    def streamed(self, text="", reasoning=""):
        self.text += text
        self.reasoning += reasoning

    def requested(self, to, request):
        pass

    def attempted(self, attempt):
        self.attempts.append(attempt)
        if attempt.error:
            self.text = self.reasoning = ""

    def waiting(self, status):
        self.statuses.append(status)

    def noted(self, text):
        self.notes.append(text)

    @property
    def trail(self):
        return [(attempt.provider, attempt.error_kind) for attempt in self.attempts]


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.now = 0.0
        self.pool = HttpPool()
        self.dialects = dict(BUILT_IN)
        self.selector = Selector(
            Backends(self.pool, self.dialects, LocalModels(folder), AgentPool(folder)), self.clock
        )
        self.variables, self.definitions = {}, {}
        self.settings = {"retry_seconds": 0, "failover_seconds": 600, "listing_seconds": 0}
        self.primary = self.fallbacks = None
        self.heard = Heard()

    def clock(self):
        return self.now

    def define(self, name, url, **options):
        """The first provider that is defined is the chosen one."""
        variable = f"{name.upper().replace('-', '_')}_KEY"
        self.variables[variable] = f"key-of-{name}-0123456789"
        own = {"base_url": url, "model": f"{name}-model", "key_env": variable}
        self.definitions[name] = own | options
        self.primary = self.primary or name

    @property
    def scene(self):
        """The choice and the environment, as most of a selector's methods take them."""
        fallbacks = None if self.fallbacks is None else tuple(self.fallbacks)
        settings = {"Providers": dict(self.settings)}
        return (
            Choice(self.primary, fallbacks, dict(self.definitions)),
            Environment(str(self.folder), sys.executable, dict(self.variables), settings),
        )

    def select(self, override=None):
        return self.selector.select(*self.scene, override)

    async def ask(self, *messages, via=None, compose=None):
        request = Request("Be brief.", messages or (Prompt("Hello"),), (TOOL,))
        self.heard = Heard()
        return await self.select(via).complete(compose or (lambda room: request), self.heard)

    async def failure(self, *messages, **options):
        with pytest.raises(AgentError) as caught:
            await self.ask(*messages, **options)
        return caught.value.failure
