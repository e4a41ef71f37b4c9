"""Reaching one endpoint: with a fresh key, or through the local model's server."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from kernel_ext.acp.pool import AgentPool
from kernel_ext.providers.dialects.base import Dialect
from kernel_ext.providers.endpoint import Endpoint, Route
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.http.pool import HttpPool
from kernel_ext.providers.http.sender import Sender
from kernel_ext.providers.keys import CommandKeys
from kernel_ext.providers.limits import Listings
from kernel_ext.providers.local import LocalModels
from kernel_ext.providers.provider import Listener
from kernel_ext.settings import Settings
from kernel_ext.settings.presets import BEDROCK
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError

T = TypeVar("T")

_TOKEN_BEGINNINGS = ("eyJ", "ya29.")  # of Entra's and Google's, which no vendor takes as a key


@dataclass(frozen=True)
class Backends:
    """What all conversations share."""

    pool: HttpPool
    dialects: Mapping[str, Dialect]
    local: LocalModels
    agents: AgentPool
    listings: Listings = field(default_factory=Listings)


@dataclass(frozen=True)
class Access:
    backends: Backends
    keys: CommandKeys
    dialect: Dialect
    environment: Environment
    settings: Settings

    async def send(
        self, endpoint: Endpoint, listener: Listener, use: Callable[[Sender], Awaitable[T]]
    ) -> T:
        """Give what `use` makes of a sender. If a command's key is refused, try a fresh one."""
        if endpoint.managed:
            async with self._served(endpoint, listener) as served:
                return await use(self._sender(served))
        if endpoint.obstacle or not endpoint.definition.key_command:
            return await use(self._sender(endpoint))
        keyed = await self._with_key(endpoint, listener)
        try:
            return await use(self._sender(keyed))
        except Fault as fault:
            if fault.kind != "auth" or not fault.status:  # then its reply may have begun
                raise
            renewed = await self._with_key(endpoint, listener, refused=keyed.key)
            if renewed.key == keyed.key:
                raise
        return await use(self._sender(renewed))

    def _sender(self, endpoint: Endpoint) -> Sender:
        return Sender(self.backends.pool, self.dialect, endpoint, self.settings.providers)

    async def _with_key(
        self, endpoint: Endpoint, listener: Listener, refused: str = ""
    ) -> Endpoint:
        command, environment = endpoint.definition.key_command, self.environment
        if endpoint.definition.dialect == BEDROCK and (region := endpoint.definition.region):
            # A Bedrock key holds for one region, which AWS's tools take from this variable.
            variables = environment.variables | {"AWS_REGION": region}
            environment = replace(environment, variables=variables)
        key = self.keys.at_hand(command, environment)
        if key in ("", refused):
            listener.waiting(f"Running the `key_command` of {endpoint.name}")
            try:
                seconds = self.settings.providers.key_command_seconds
                key = await self.keys.fetch(command, environment, seconds, refused)
            finally:
                listener.waiting("")
        is_token = key.startswith(_TOKEN_BEGINNINGS) and "key_header" not in endpoint.written
        return replace(endpoint, key=key, is_token=is_token)

    @asynccontextmanager
    async def _served(self, endpoint: Endpoint, listener: Listener) -> AsyncIterator[Endpoint]:
        extra = {"temperature": self.settings.local.temperature} | endpoint.definition.extra_body
        try:
            serving = self.backends.local.serve(endpoint.model, self.environment, listener.waiting)
            async with serving as served:
                yield replace(
                    endpoint.with_options(extra_body=extra),
                    base_url=f"{served.base_url}/v1",
                    key=served.key,
                    route=Route(socket=served.socket),
                )
        except AgentError as error:
            raise Fault(error.kind, " ".join(str(error).split())) from error
