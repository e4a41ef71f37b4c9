"""One conversation's providers: which is chosen, what stands behind it, and how each does."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import anyio

from kernel_ext.providers.check import check
from kernel_ext.providers.definition import Definitions, check_definition
from kernel_ext.providers.endpoint import resolve
from kernel_ext.providers.failover import Chain
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.health import Clock
from kernel_ext.providers.link import Backends, Link
from kernel_ext.providers.provider import Provider
from kernel_ext.settings import Settings
from kernel_ext.settings.presets import PRESETS
from kernel_ext.values.choice import Choice, LinkReport
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError

__all__ = ["Backends", "Roster", "key_variables"]

_VENDORS = [name for name, preset in PRESETS.items() if not preset.get("self_hosted")]


class Roster:
    def __init__(self, backends: Backends, clock: Clock = time.monotonic) -> None:
        self._backends = backends
        self._clock = clock
        self._links: dict[str, Link] = {}
        self._chain = Chain(())

    def select(
        self, choice: Choice, environment: Environment, override: str | None = None
    ) -> Provider:
        """The one way to a provider, so that none is ever used without the user's fallbacks."""
        links = self._chain_links(choice, environment, override)
        _require_model(links[0])
        if len(links) == 1:
            return links[0]
        if links != self._chain.links:
            self._chain = Chain(links)
        return self._chain

    def validate(self, choice: Choice, environment: Environment) -> None:
        """Raise `AgentError` unless this choice is fit to be saved. Keys may be set later."""
        definitions = Definitions(choice, environment)
        for name in choice.definitions:
            check_definition(name, definitions.get(name), self._backends.dialects)
        for spec in filter(None, (choice.primary, *(choice.fallbacks or ()))):
            _require_model(self._link(spec, definitions, environment))

    def report(self, choice: Choice, environment: Environment) -> list[LinkReport]:
        """The chain, from the chosen provider to its last fallback."""
        return [_report(link) for link in self._chain_links(choice, environment)]

    def catalogue(self, choice: Choice, environment: Environment) -> list[LinkReport]:
        """Every provider that can be chosen."""
        definitions = Definitions(choice, environment)

        def row(name: str) -> LinkReport:
            try:
                return _report(self._link(name, definitions, environment))
            except AgentError as error:
                return LinkReport(name, "", "", "", False, str(error))

        return [row(name) for name in definitions.names]

    async def models(self, choice: Choice, environment: Environment, name: str | None) -> list[str]:
        link = self._named(choice, environment, name)[0]
        try:
            return await link.models()
        except Fault as fault:
            raise AgentError(f"{link.name} lists no models. {fault}", fault.kind) from None

    async def check(
        self,
        choice: Choice,
        environment: Environment,
        name: str | None,
        status: Callable[[str], None],
    ) -> list[LinkReport]:
        """Try the named provider, or else every link of the chain at once."""
        links = self._named(choice, environment, name)
        verdicts: dict[Link, tuple[bool, str]] = {}

        async def try_link(link: Link) -> None:
            verdicts[link] = await check(link, status) if _has_model(link) else _health(link)

        status(f"Checking {', '.join(link.name for link in links)}…")
        async with anyio.create_task_group() as tasks:
            for link in links:
                tasks.start_soon(try_link, link)
        status("")
        return [_report(link, verdicts[link]) for link in links]

    def _named(self, choice: Choice, environment: Environment, name: str | None) -> list[Link]:
        """The link that this name means: the chain's own if it has one. With no name, the chain."""
        if not name:
            return list(self._chain_links(choice, environment))
        with suppress(AgentError):
            if own := [
                link for link in self._named(choice, environment, None) if link.name == name
            ]:
                return own
        return [self._link(name, Definitions(choice, environment), environment)]

    def _chain_links(
        self, choice: Choice, environment: Environment, override: str | None = None
    ) -> tuple[Link, ...]:
        settings, definitions = Settings.of(environment).providers, Definitions(choice, environment)
        primary = (
            override or choice.primary or settings.default or _detect(definitions, environment)
        )
        fallbacks = settings.fallbacks if choice.fallbacks is None else choice.fallbacks
        links = (self._link(spec, definitions, environment) for spec in (primary, *fallbacks))
        return tuple(dict.fromkeys(links))

    def _link(self, spec: str, definitions: Definitions, environment: Environment) -> Link:
        """Give the same link for the same name and model, until its address or key changes."""
        name = spec.partition(":")[0]
        check_definition(name, definitions.get(name), self._backends.dialects)
        endpoint = resolve(spec, definitions, environment)
        link = self._links.get(endpoint.label)
        if link and link.endpoint == endpoint:
            link.refresh(environment)
        else:
            link = Link(endpoint, environment, self._backends, self._clock)
            self._links[endpoint.label] = link
        return link


def key_variables(choice: Choice, environment: Environment) -> set[str]:
    """The variables that hold providers' keys. A wrong definition's keys are secret too."""
    configured = Settings.of(environment).providers.definitions
    found: list[object] = []
    for options in (*PRESETS.values(), *configured.values(), *choice.definitions.values()):
        for named in map(options.get, ("key_env", "token_env", "header_env")):
            several = list(named.values()) if isinstance(named, dict) else named
            found += several if isinstance(several, list | tuple) else [several]
    return {name for name in found if isinstance(name, str)}


def _detect(definitions: Definitions, environment: Environment) -> str:
    """Give the one vendor whose key is set."""
    keys = {name: definitions.get(name).key_variables for name in _VENDORS}
    ready = [
        name
        for name, variables in keys.items()
        if any(environment.variables.get(variable, "").strip() for variable in variables)
    ]
    if len(ready) == 1:
        return ready[0]
    own = [name for name in definitions.names if name not in PRESETS]
    if ready:
        choices = " or ".join(f"`%provider use {name}`" for name in (*own, *ready))
        raise AgentError(f"Several vendors' keys are set. Choose one: {choices}.", "no_provider")
    lines = [
        "No provider is chosen. Do one of these:",
        *(f"- `%provider use {name}`" for name in own),
        "- set OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or a key from `%provider list`",
        "- `%provider use local` to download a small model and run it on this machine",
        "- `%provider use ollama:MODEL`, or `%provider add NAME --base-url URL --model MODEL`",
    ]
    raise AgentError("\n".join(lines), "no_provider")


def _has_model(link: Link) -> bool:
    return bool(link.model) or link.endpoint.managed


def _require_model(link: Link) -> None:
    if not _has_model(link):
        raise AgentError(
            f"Provider `{link.name}` has no default model. Write `{link.name}:MODEL`; "
            f"`%provider models {link.name}` lists them."
        )


def _health(link: Link) -> tuple[bool, str]:
    if obstacle := link.endpoint.obstacle:
        return False, obstacle.message
    if not _has_model(link):
        return False, f"Name a model: {link.name}:MODEL"
    if seconds := link.health.cooling_seconds:
        return False, f"cooling down for {math.ceil(seconds)} s: {link.health.fault}"
    return True, "ready"


def _report(link: Link, verdict: tuple[bool, str] | None = None) -> LinkReport:
    dialect, url = link.endpoint.definition.dialect, link.endpoint.base_url
    return LinkReport(link.name, link.model, dialect, url, *(verdict or _health(link)))
