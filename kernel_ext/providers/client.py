"""The client of one provider and model. Alone it is a `Provider`; a `Chain` holds several."""

import time
from collections.abc import AsyncIterator, Mapping, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
from msgspec.structs import replace

from kernel_ext.providers import markup, prices
from kernel_ext.providers.allowance import Allowance, losses, request_window
from kernel_ext.providers.dialects.base import Dialect
from kernel_ext.providers.dialects.reader import Reader
from kernel_ext.providers.endpoint import Endpoint, Route
from kernel_ext.providers.failover import Clock, Health, fail_over, retry_delay
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.http.pool import HttpPool
from kernel_ext.providers.http.sender import Sender
from kernel_ext.providers.local import LocalModels
from kernel_ext.providers.provider import Compose, Listener, Room
from kernel_ext.settings import Settings
from kernel_ext.values import sizes
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.messages import Answerer, Attempt, Reply, Request
from kernel_ext.values.text import headline

_SURELY_FITS = 3072 * sizes.CHARACTERS_PER_TOKEN  # what the smallest usual context leaves a request
_NO_TOOLS = (
    "takes no tools, so it answers without running code or reading anything. "
    "For that, choose another model, or switch tools on in its server."
)
_IF_TOO_LONG = "If that means too long, set its `context_tokens`, or run `%session new`."
_NOT_RUN = (
    "The answer holds a tool call among other text, so that was taken for a quotation and not run. "
    "If it was meant to run, ask the model to go on."
)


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
        self._accepted = _SURELY_FITS  # the size of the largest request that it has taken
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
        return Allowance(window, vision, self.endpoint.tier)

    @property
    def room(self) -> Room:
        return self._allowance.room

    def request(self, compose: Compose) -> Request:
        return self._allowance.request(compose)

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
        allowance = before = self._allowance
        request, faults = allowance.request(compose), list[Fault]()
        while True:
            try:
                reply = await self.ask(request, listener, allowance.refused)
                break
            except Fault as fault:
                faults.append(fault)
                reduced = self._reduced(allowance, request, fault, compose)
                if not reduced or len(faults) > self.settings.providers.max_shrinks:
                    if fault.kind == "bad_request" and self._may_be_too_long(request):
                        fault.advice = fault.advice or _IF_TOO_LONG
                    raise
                allowance, request = reduced
        self._accepted = max(self._accepted, sizes.of_request(request))
        if faults:
            self._learnt = allowance
            for loss in losses(before, allowance, faults[-1]):
                listener.noted(f"{self.endpoint.label} {loss}")
        if not allowance.room.tools:
            listener.noted(f"{self.endpoint.label} {_NO_TOOLS}")
        return reply

    def _reduced(
        self, allowance: Allowance, refused: Request, fault: Fault, compose: Compose
    ) -> tuple[Allowance, Request] | None:
        """Give the next thing to try after a refusal, if anything would be different."""
        for reduced in allowance.reductions(fault, refused, self._may_be_too_long(refused)):
            request = reduced.request(compose)
            if request != refused or reduced.refused != allowance.refused:
                return reduced, request
        return None

    def _may_be_too_long(self, request: Request) -> bool:
        """Whether the window is only our assumption, and no request this long has been taken."""
        is_known = self.endpoint.managed or self.endpoint.definition.context_tokens
        return not is_known and sizes.of_request(request) > self._accepted

    async def ask(
        self, request: Request, listener: Listener, without: Set[str] = frozenset()
    ) -> Reply:
        """Make exactly one attempt."""
        sifter, watch = markup.Sifter(listener.streamed), markup.RunOnWatch(request)

        def take(text: str, reasoning: str) -> None:
            sifter.take(text, reasoning)
            if held_back := watch.take(text):
                listener.streamed("", held_back)  # the estimate of its tokens counts what streamed
                reader.break_off()

        reader = self._dialect.reader(take)
        listener.requested(Answerer(self.name, self.model), request)
        began = (time.time(), time.monotonic())
        try:
            async with self._sender(listener) as sender:
                reply = await sender.ask(request, reader, without)
            reply = markup.with_calls(markup.with_thoughts(reply), request)
        except Fault as fault:
            listener.attempted(await self._attempt(began, reader, Failure(fault.kind, str(fault))))
            raise
        sifter.finish()
        self.health.answered()
        listener.attempted(await self._attempt(began, reader, None))
        if reader.refusal:
            listener.noted(f"{self.name} refused: {headline(reader.refusal, 500)}")
        if reply.stop == "end" and request.tools and markup.holds_call(reply.text):
            listener.noted(_NOT_RUN)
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
