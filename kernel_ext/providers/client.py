"""The client of one provider and model. Alone it is a `Provider`; a `Chain` holds several."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
from msgspec.structs import replace

from kernel_ext.providers import prices
from kernel_ext.providers.allowance import Allowance, request_window
from kernel_ext.providers.dialects.base import Dialect
from kernel_ext.providers.dialects.reader import Reader
from kernel_ext.providers.endpoint import Endpoint, Route
from kernel_ext.providers.failover import Clock, Health, fail_over, retry_delay
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.http.pool import HttpPool
from kernel_ext.providers.http.sender import Sender
from kernel_ext.providers.local import LocalModels, usable_tools
from kernel_ext.providers.provider import Compose, Listener
from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.messages import Answerer, Attempt, Reply, Request
from kernel_ext.values.text import headline


@dataclass(frozen=True)
class Backends:
    """What all conversations share."""

    pool: HttpPool
    dialects: Mapping[str, Dialect]
    local: LocalModels


class ProviderClient:
    """Owns one endpoint's health and what it has refused, and makes its requests and retries."""

    def __init__(
        self, endpoint: Endpoint, environment: Environment, backends: Backends, clock: Clock
    ) -> None:
        self.endpoint = endpoint
        self.health = Health(clock)
        self._backends = backends
        self._dialect = backends.dialects[endpoint.definition.dialect]
        self._learnt: Allowance | None = None  # the allowance that worked after a refusal
        self.refresh(environment)

    def refresh(self, environment: Environment) -> None:
        """Follow the asking kernel's latest settings."""
        self._environment = environment
        self.settings = Settings.of(environment)

    @property
    def name(self) -> str:
        return self.endpoint.name

    @property
    def model(self) -> str:
        return self.endpoint.model

    @property
    def _allowance(self) -> Allowance:
        definition, local = self.endpoint.definition, self.settings.local
        if self.endpoint.managed:
            window = request_window(local.context_tokens, local.reply_tokens)
        else:
            context = definition.context_tokens or self.settings.providers.context_tokens
            window = request_window(context, definition.max_output_tokens)
        if self._learnt:
            return replace(self._learnt, window=min(window, self._learnt.window))
        vision = self._dialect.vision if definition.vision is None else definition.vision
        return Allowance(window, vision)

    def request(self, compose: Compose) -> Request:
        return self._with_usable_tools(self._allowance.request(compose))

    def _with_usable_tools(self, request: Request) -> Request:
        if not self.endpoint.managed:
            return request
        return replace(request, tools=usable_tools(self.model, request.tools))

    async def complete(self, compose: Compose, listener: Listener) -> Reply:
        return await fail_over([self], compose, listener)

    async def answer(self, compose: Compose, listener: Listener, spare: bool) -> Reply:
        """Ask, and retry after temporary faults. Give up sooner if there is a `spare` provider."""
        settings, began, retried = self.settings.providers, time.monotonic(), 0
        while True:
            try:
                return await self._ask_until_accepted(compose, listener)
            except Fault as fault:
                delay = retry_delay(fault, retried, time.monotonic() - began, spare, settings)
                if delay is None:
                    self.health.failed(fault, settings)
                    raise
                listener.waiting(f"Trying {self.name} again in {delay:.1f} s. {fault}")
            await anyio.sleep(delay)
            listener.waiting("")
            retried += 1

    async def _ask_until_accepted(self, compose: Compose, listener: Listener) -> Reply:
        """Send less and less while the request itself is refused, and remember what got through."""
        allowance, shrinks = self._allowance, 0
        request = allowance.request(compose)
        while True:
            try:
                reply = await self.ask(request, listener)
            except Fault as fault:
                reduced = allowance.reduced(fault, request)
                if not reduced or shrinks >= self.settings.providers.max_shrinks:
                    raise
                refused, request = request, reduced.request(compose)
                if request == refused:
                    raise
                allowance, shrinks = reduced, shrinks + 1
            else:
                if shrinks:
                    self._learnt = allowance
                return reply

    async def ask(self, request: Request, listener: Listener) -> Reply:
        """Make exactly one attempt."""
        reader = self._dialect.reader(listener.streamed)
        request = self._with_usable_tools(request)
        listener.requested(Answerer(self.name, self.model), request)
        began = (time.time(), time.monotonic())
        try:
            async with self._sender(listener) as sender:
                reply = await sender.ask(request, reader)
        except Fault as fault:
            listener.attempted(await self._attempt(began, reader, Failure(fault.kind, str(fault))))
            raise
        self.health.answered()
        listener.attempted(await self._attempt(began, reader, None))
        if reader.refusal:
            listener.noted(f"{self.name} refused: {headline(reader.refusal, 500)}")
        dialect = self.endpoint.definition.dialect
        return replace(reply, provider=self.name, model=self.model, dialect=dialect)

    async def models(self) -> list[str]:
        if self.endpoint.managed:
            raise Fault(
                "usage", "It takes `tiny`, a Hugging Face model or the path of a GGUF file."
            )
        return await self._sender_to(self.endpoint).models()

    async def _attempt(
        self, began: tuple[float, float], reader: Reader, error: Failure | None
    ) -> Attempt:
        seconds = time.monotonic() - began[1]
        cost = await prices.cost(self.endpoint, reader.usage, reader.cache_write_tokens)
        usage = replace(reader.usage, cost=cost)
        return Attempt(self.name, self.model, seconds, usage, error, began[0])

    def _sender_to(self, endpoint: Endpoint) -> Sender:
        return Sender(self._backends.pool, self._dialect, endpoint, self.settings.providers)

    @asynccontextmanager
    async def _sender(self, listener: Listener) -> AsyncIterator[Sender]:
        endpoint = self.endpoint
        if not endpoint.managed:
            yield self._sender_to(endpoint)
            return
        extra = {"temperature": self.settings.local.temperature} | endpoint.definition.extra_body
        try:
            serving = self._backends.local.serve(self.model, self._environment, listener.waiting)
            async with serving as served:
                yield self._sender_to(
                    replace(
                        endpoint,
                        base_url=f"{served.base_url}/v1",
                        key=served.key,
                        route=Route(socket=served.socket),
                        definition=replace(endpoint.definition, extra_body=extra),
                    )
                )
        except AgentError as error:
            raise Fault(error.kind, " ".join(str(error).split())) from error
