"""Every setting, as traitlets. A kernel reads them, and sends the host those that it changed."""

from functools import lru_cache

import msgspec
from traitlets.config import Config

from kernel_ext.settings.base import Section
from kernel_ext.settings.context import Context
from kernel_ext.settings.core import Agent, Consent, Host
from kernel_ext.settings.delegation import Delegation, Watchdog
from kernel_ext.settings.providers import Local, Providers
from kernel_ext.settings.rows import Rows
from kernel_ext.settings.tools import Files, Mcp
from kernel_ext.settings.undo import Undo
from kernel_ext.values.base import Json, encode
from kernel_ext.values.environment import Environment


class Settings:
    def __init__(self, config: Config | None = None) -> None:
        config = config or Config()
        self.agent = Agent(config=config)
        self.consent = Consent(config=config)
        self.undo = Undo(config=config)
        self.context = Context(config=config)
        self.providers = Providers(config=config)
        self.local = Local(config=config)
        self.rows = Rows(config=config)
        self.delegation = Delegation(config=config)
        self.watchdog = Watchdog(config=config)
        self.files = Files(config=config)
        self.mcp = Mcp(config=config)
        self.host = Host(config=config)

    @staticmethod
    def of(environment: Environment) -> "Settings":
        """The settings of the kernel that sent this environment. Shared: do not change them."""
        return _decode(encode(environment.settings))

    @property
    def sections(self) -> list[Section]:
        return list(vars(self).values())

    def changed(self) -> dict[str, Json]:
        """What differs from the defaults, as `Environment.settings` carries it."""
        found = {type(section).__name__: section.changed() for section in self.sections}
        return {name: values for name, values in found.items() if values}


@lru_cache(maxsize=32)
def _decode(changed: bytes) -> Settings:
    return Settings(Config(msgspec.json.decode(changed)))
