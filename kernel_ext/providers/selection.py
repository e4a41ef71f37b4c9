"""Choosing a conversation's provider and fallbacks, and listing and checking providers."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import anyio

from kernel_ext.providers.access import Backends
from kernel_ext.providers.check import check
from kernel_ext.providers.client import ProviderClient
from kernel_ext.providers.definition import Definitions, check_definition
from kernel_ext.providers.endpoint import Endpoint, resolve
from kernel_ext.providers.failover import Chain, Clock, setting_line
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.keys import CommandKeys
from kernel_ext.providers.outside import AgentClient, resolve_agent
from kernel_ext.providers.provider import Provider
from kernel_ext.settings import Settings
from kernel_ext.settings.agents import ACP
from kernel_ext.settings.presets import PRESETS
from kernel_ext.values.base import encode
from kernel_ext.values.choice import Choice, ProviderReport
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, suggestion

Client = ProviderClient | AgentClient

_VENDORS = [name for name, preset in PRESETS.items() if not preset.get("self_hosted")]
# People set these for other work too, so they never choose a provider by themselves.
_CLOUD_VARIABLES = {
    "AZURE_OPENAI_AD_TOKEN",
    *PRESETS["bedrock"]["key_env"],
    *PRESETS["vertex"]["key_env"],
}
_SAVE = "Add `--save` to keep the choice for every notebook."


class Selector:
    """Owns one conversation's provider clients, so that their cooldowns last from turn to turn."""

    def __init__(self, backends: Backends, clock: Clock = time.monotonic) -> None:
        self._backends = backends
        self._clock = clock
        self._clients: dict[str, Client] = {}
        self._resolved: dict[str, Endpoint] = {}
        self._resolved_from: object = None
        self._chain = Chain(())
        self.keys = CommandKeys()

    def select(
        self, choice: Choice, environment: Environment, override: str | None = None
    ) -> Provider:
        """The one way to a provider, so that none is ever used without the user's fallbacks."""
        clients = self._chain_clients(choice, environment, override)
        _require_model(clients[0])
        if len(clients) == 1:
            return clients[0]
        if clients != self._chain.clients:
            self._chain = Chain(clients)
        return self._chain

    def models_only(
        self, choice: Choice, environment: Environment, override: str | None
    ) -> list[ProviderClient]:
        """The chain for a map. An outside agent has tools and a history, so it is left out."""
        clients = self._chain_clients(choice, environment, override)
        _require_model(clients[0])
        if isinstance(clients[0], AgentClient):
            raise AgentError(
                f"`{clients[0].name}` is an outside agent, and many rows need a plain model. "
                "Name one with `provider=` or `--provider`."
            )
        return [client for client in clients if isinstance(client, ProviderClient)]

    def close(self, task: int | None = None) -> None:
        """End the conversation's outside agents, or only those that were this task's alone."""
        self._backends.agents.release(lambda seat: seat.owner is self and task in (None, seat.task))

    def validate(self, choice: Choice, environment: Environment) -> None:
        """Raise `AgentError` unless this choice is fit to be saved. Keys may be set later."""
        definitions = Definitions(choice, environment)
        for name in choice.definitions:
            check_definition(name, definitions.get(name), self._backends.dialects)
        for spec in filter(None, (choice.primary, *(choice.fallbacks or ()))):
            _require_model(self._client(spec, definitions, environment))

    def report(self, choice: Choice, environment: Environment) -> list[ProviderReport]:
        """The chain, from the chosen provider to its last fallback."""
        return [_report(client) for client in self._chain_clients(choice, environment)]

    def catalogue(self, choice: Choice, environment: Environment) -> list[ProviderReport]:
        """Every provider that can be chosen."""
        definitions = Definitions(choice, environment)

        def row(name: str) -> ProviderReport:
            try:
                return _report(self._client(name, definitions, environment))
            except AgentError as error:
                return ProviderReport(name, "", "", "", False, str(error))

        return [row(name) for name in definitions.names]

    async def models(self, choice: Choice, environment: Environment, name: str | None) -> list[str]:
        client = self._named(choice, environment, name)[0]
        try:
            return await client.models()
        except Fault as fault:
            raise AgentError(f"{client.name} lists no models. {fault}", fault.kind) from None

    async def check(
        self,
        choice: Choice,
        environment: Environment,
        name: str | None,
        status: Callable[[str], None],
    ) -> list[ProviderReport]:
        """Try the named provider, or else every provider of the chain at once."""
        clients = self._named(choice, environment, name)
        verdicts: dict[Client, tuple[bool, str]] = {}

        async def try_client(client: Client) -> None:
            verdicts[client] = (
                await check(client, status) if _has_model(client) else _health(client)
            )

        status(f"Checking {', '.join(client.name for client in clients)}…")
        async with anyio.create_task_group() as group:
            for client in clients:
                group.start_soon(try_client, client)
        status("")
        return [_report(client, verdicts[client]) for client in clients]

    async def check_agents(self, environment: Environment) -> list[ProviderReport]:
        """Tell of each outside agent whether it is installed and signed in."""
        definitions, reports = Definitions(Choice(), environment), {}

        async def try_agent(agent: AgentClient) -> None:
            try:
                await agent.signed_in()
            except Fault as fault:
                reports[agent.name] = _report(agent, (False, str(fault)))

        async with anyio.create_task_group() as group:
            for name in definitions.names:
                with suppress(AgentError):  # `catalogue` tells of a wrong definition
                    client = self._client(name, definitions, environment)
                    if isinstance(client, AgentClient):
                        reports[name] = _report(client)
                        group.start_soon(try_agent, client)
        return list(reports.values())

    def _named(self, choice: Choice, environment: Environment, name: str | None) -> list[Client]:
        """The named provider's clients, from the chain if it has any. With no name, the chain."""
        if not name:
            return list(self._chain_clients(choice, environment))
        with suppress(AgentError):
            if own := [
                client for client in self._named(choice, environment, None) if client.name == name
            ]:
                return own
        return [self._client(name, Definitions(choice, environment), environment)]

    def _chain_clients(
        self, choice: Choice, environment: Environment, override: str | None = None
    ) -> tuple[Client, ...]:
        settings, definitions = Settings.of(environment).providers, Definitions(choice, environment)
        name = settings.default.partition(":")[0]
        if name and not (override or choice.primary) and name not in definitions.names:
            problem = f"There is no provider `{name}`, which `Providers.default` names."
            hint = suggestion(name, definitions.names) or " Choose another with `%provider use`."
            raise AgentError(problem + hint)
        primary = (
            override or choice.primary or settings.default or _detect(definitions, environment)
        )
        fallbacks = settings.fallbacks if choice.fallbacks is None else choice.fallbacks
        clients = (self._client(spec, definitions, environment) for spec in (primary, *fallbacks))
        return tuple(dict.fromkeys(clients))

    def _client(self, spec: str, definitions: Definitions, environment: Environment) -> Client:
        """Give the same client for the same name and model, until its endpoint changes."""
        endpoint = self._endpoint(spec, definitions, environment)
        client: Client
        if endpoint.definition.command:
            client = self._agent_client(endpoint, definitions, environment)
        else:
            client = self._model_client(endpoint, environment)
        self._clients[client.endpoint.label] = client
        return client

    def _endpoint(self, spec: str, definitions: Definitions, environment: Environment) -> Endpoint:
        """A model's is worked out once, until the definitions or the environment change."""
        if self._resolved_from != (sources := (encode(definitions.layers), environment)):
            self._resolved_from, self._resolved = sources, {}
        if spec not in self._resolved:
            name = spec.partition(":")[0]
            definition = definitions.get(name)
            check_definition(name, definition, self._backends.dialects)
            if definition.command:  # not kept, since its program may be installed at any time
                return resolve_agent(spec, definition, environment)
            self._resolved[spec] = resolve(spec, definitions, environment)
        return self._resolved[spec]

    def _agent_client(
        self, endpoint: Endpoint, definitions: Definitions, environment: Environment
    ) -> AgentClient:
        known = self._clients.get(endpoint.label)
        if isinstance(known, AgentClient) and known.endpoint == endpoint:
            known.refresh(environment, definitions)
            return known
        pool = self._backends.agents
        return AgentClient(endpoint, environment, definitions, pool, self, self._clock)

    def _model_client(self, endpoint: Endpoint, environment: Environment) -> ProviderClient:
        known = self._clients.get(endpoint.label)
        if isinstance(known, ProviderClient) and known.endpoint == endpoint:
            known.refresh(environment)
            return known
        return ProviderClient(endpoint, environment, self._backends, self.keys, self._clock)


def _detect(definitions: Definitions, environment: Environment) -> str:
    """Give the one vendor whose key is set."""
    is_set = {name for name, value in environment.variables.items() if value.strip()}
    keys = {name: is_set.intersection(definitions.get(name).key_variables) for name in _VENDORS}
    ready = [name for name, variables in keys.items() if variables - _CLOUD_VARIABLES]
    if len(ready) == 1:
        return ready[0]
    own = [
        name
        for name in definitions.names
        if name not in ready and (keys.get(name) or definitions.written(name))
    ]
    if ready:
        choices = " or ".join(f"`%provider use {name}`" for name in (*own, *ready))
        message = f"Several vendors' keys are set. Choose one: {choices}. {_SAVE}"
        raise AgentError(message, "no_provider")
    lines = [
        "No provider is chosen. Do one of these:",
        *(f"- `%provider use {name}`" for name in own),
        "- With an API key, set OPENAI_API_KEY, ANTHROPIC_API_KEY or one from `%provider list`:",
        f"      {setting_line('OPENAI_API_KEY')}",
        "- With a gateway:",
        "      %provider add NAME --base-url URL --model MODEL --key-env VARIABLE",
        "      %provider use NAME",
        "- With a Claude or ChatGPT plan, and its agent installed:",
        "      %provider use claude-agent      # or codex, gemini-cli, opencode",
        "- With Ollama:",
        "      %provider use ollama:MODEL",
        "- With no key, download a small model and run it on this machine:",
        "      %provider use local",
        f"{_SAVE} `%provider check` tries it.",
    ]
    raise AgentError("\n".join(lines), "no_provider")


def _has_model(client: Client) -> bool:
    return bool(client.model or client.endpoint.managed or client.endpoint.command)


def _require_model(client: Client) -> None:
    if not _has_model(client):
        raise AgentError(
            f"Provider `{client.name}` has no default model. Write `{client.name}:MODEL`; "
            f"`%provider models {client.name}` lists them."
        )


def _health(client: Client) -> tuple[bool, str]:
    if obstacle := client.endpoint.obstacle:
        return False, obstacle.message
    if not _has_model(client):
        return False, f"Name a model: {client.name}:MODEL"
    if seconds := client.health.cooling_seconds:
        return False, f"cooling down for {math.ceil(seconds)} s: {client.health.fault}"
    return True, "ready"


def _report(client: Client, verdict: tuple[bool, str] | None = None) -> ProviderReport:
    ok, status = verdict or _health(client)
    if isinstance(client, AgentClient):
        command, caveat = client.typed_command, client.caveat
        return ProviderReport(client.name, client.model, ACP, command, ok, status, caveat)
    dialect, url = client.endpoint.definition.dialect, client.endpoint.base_url
    return ProviderReport(client.name, client.model, dialect, url, ok, status)
