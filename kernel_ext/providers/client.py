"""The client of one provider and model. Alone it is a `Provider`; a `Chain` holds several."""

import time
from contextlib import suppress

import anyio
from msgspec.structs import replace

from kernel_ext.providers import markup, prices
from kernel_ext.providers.access import Access, Backends
from kernel_ext.providers.allowance import Allowance
from kernel_ext.providers.dialects.names import renamed, with_plain_names
from kernel_ext.providers.dialects.reader import Reader
from kernel_ext.providers.dialects.schemas import portable
from kernel_ext.providers.dialects.structured import unwrapped
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.failover import Clock, Health, fail_over, retry_delay
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.http.sender import Sender
from kernel_ext.providers.keys import CommandKeys
from kernel_ext.providers.knowledge import Knowledge
from kernel_ext.providers.offer import Offer
from kernel_ext.providers.provider import Compose, Listener, Room
from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Answerer, Attempt, Prompt, Reply, Request, Result
from kernel_ext.values.text import headline

_IF_TOO_LONG = "If that means too long, set its `context_tokens`, or run `%session new`."
_NOT_RUN = (
    "The answer holds a tool call among other text, so that was taken for a quotation and not run. "
    "If it was meant to run, ask the model to go on."
)
_NUDGE = Prompt("Go on. If you are done, say what came of it.")
_NO_ANSWER = "ended without an answer after the last result, also when asked for one."
_NO_PRICE = "has no known price, so `Agent.cost_budget` cannot stop it. `Agent.token_budget` can."


class ProviderClient:
    """Owns one endpoint's health, and makes its requests and retries."""

    def __init__(
        self,
        endpoint: Endpoint,
        environment: Environment,
        backends: Backends,
        keys: CommandKeys,
        clock: Clock,
    ) -> None:
        self.endpoint = endpoint
        self.health = Health(clock)
        self._backends, self._keys = backends, keys
        self._dialect = backends.dialects[endpoint.definition.dialect].for_model(endpoint.model)
        checked = backends.listings.checked(endpoint)
        self.knowledge = Knowledge(endpoint, self._dialect, Settings.of(environment), checked)
        self.refresh(environment)

    def refresh(self, environment: Environment) -> None:
        """Follow the asking kernel's latest settings."""
        self.settings = self.knowledge.settings = Settings.of(environment)
        self._access = Access(self._backends, self._keys, self._dialect, environment, self.settings)

    @property
    def name(self) -> str:
        return self.endpoint.name

    @property
    def model(self) -> str:
        return self.endpoint.model

    async def prepare(self, listener: Listener) -> None:
        if not (self.endpoint.managed or self.endpoint.obstacle):
            with suppress(Fault):  # of a key command, which the request meets again and reports
                facts = self._backends.listings.facts
                self.knowledge.listed = await self._access.send(self.endpoint, listener, facts)

    @property
    def room(self) -> Room:
        return self.knowledge.allowance.room

    def request(self, compose: Compose) -> Request:
        return self.knowledge.allowance.request(compose)

    async def complete(self, compose: Compose, listener: Listener) -> Reply:
        return await fail_over([self], compose, listener)

    async def answer(self, compose: Compose, listener: Listener, spare: bool) -> Reply:
        """Ask, and retry after temporary faults. Give up sooner if there is a `spare` provider."""
        settings, began, retried = self.settings.providers, time.monotonic(), 0
        await self.prepare(listener)
        while True:
            try:
                return await self.ask_until_accepted(compose, listener)
            except Fault as fault:
                delay = retry_delay(fault, retried, time.monotonic() - began, spare, settings)
                if delay is None:
                    self.health.failed(fault, settings)
                    raise
                listener.waiting(f"Trying {self.name} again in {delay:.1f} s. {fault}")
            await anyio.sleep(delay)
            listener.waiting("")
            retried += 1

    async def ask_until_accepted(
        self, compose: Compose, listener: Listener, may_be_empty: bool = False
    ) -> Reply:
        """Send less while the request itself is refused, and remember what got through."""
        knowledge, most = self.knowledge, self.settings.providers.max_shrinks
        offer = Offer(knowledge.allowance, compose, knowledge.may_be_too_long)
        while True:
            try:
                reply = await self._ask_for_words(offer, listener, may_be_empty)
                break
            except Fault as fault:
                if offer.reductions >= most or not offer.reduce(fault):
                    if fault.kind == "bad_request" and knowledge.may_be_too_long(offer.request):
                        fault.advice = fault.advice or _IF_TOO_LONG
                    raise
        for loss in knowledge.learn(offer):
            listener.noted(f"{self.endpoint.label} {loss}")
        return reply

    async def _ask_for_words(self, offer: Offer, listener: Listener, may_be_empty: bool) -> Reply:
        """A model may take a tool's result for the end, and would again if asked the same."""
        request, allowance = offer.request, offer.allowance
        try:
            return await self.ask(request, listener, allowance, may_be_empty)
        except Fault as fault:
            if not (fault.empty and isinstance(request.messages[-1], Result)):
                raise
        nudged = replace(request, messages=(*request.messages, _NUDGE))
        reply = await self.ask(nudged, listener, allowance, may_be_empty=True)
        if reply.stop == "end" and not reply.text.strip():
            listener.noted(f"{self.endpoint.label} {_NO_ANSWER}")
        return replace(reply, native=None)  # it is bound to the nudge, which no later request has

    async def ask(
        self, request: Request, listener: Listener, allowance: Allowance, may_be_empty: bool = False
    ) -> Reply:
        """Make exactly one attempt."""
        request = self._keys.masked(request)  # the journal may have got one before it was known
        tools = tuple(map(portable, request.tools))
        request, true_names = with_plain_names(replace(request, tools=tools))
        sifter, watch = markup.Sifter(listener.streamed), markup.RunOnWatch(request)

        def take(text: str, reasoning: str) -> None:
            sifter.take(text, reasoning)
            if held_back := watch.take(text):
                listener.streamed("", held_back)  # the estimate of its tokens counts what streamed
                reader.break_off()

        async def send(sender: Sender) -> Reply:
            return await sender.ask(request, reader, allowance.refused)

        reader, endpoint = self._dialect.reader(take), self.knowledge.fitted
        reader.may_be_empty = may_be_empty
        if cap := allowance.answer_tokens:
            endpoint = endpoint.with_options(max_output_tokens=cap)
        listener.requested(Answerer(self.name, self.model), request)
        began = (time.time(), time.monotonic())
        try:
            reply = await self._access.send(endpoint, listener, send)
            reply = renamed(markup.with_calls(markup.with_thoughts(reply), request), true_names)
        except Fault as fault:
            listener.attempted(await self._attempt(began, reader, Failure(fault.kind, str(fault))))
            raise
        sifter.finish()
        self.health.answered()
        listener.attempted(attempt := await self._attempt(began, reader, None))
        if attempt.usage.cost is None and self.settings.agent.cost_budget:
            listener.noted(f"{self.endpoint.label} {_NO_PRICE}")
        if reader.refusal:
            listener.noted(f"{self.name} refused: {headline(reader.refusal, 500)}")
        if reply.stop == "end" and request.tools and markup.holds_call(reply.text):
            listener.noted(_NOT_RUN)
        reply = unwrapped(reply, request.schema) if request.schema else reply
        dialect = self.endpoint.definition.dialect
        return replace(reply, provider=self.name, model=self.model, dialect=dialect)

    async def models(self) -> list[str]:
        if self.endpoint.managed:
            raise Fault(
                "usage", "It takes `tiny`, a Hugging Face model or the path of a GGUF file."
            )
        return await self._access.send(self.endpoint, Listener(), Sender.models)

    async def _attempt(
        self, began: tuple[float, float], reader: Reader, error: Failure | None
    ) -> Attempt:
        seconds, cost = time.monotonic() - began[1], reader.cost
        if cost is None:
            cost = await prices.cost(self.endpoint, reader.usage, reader.cache_write_tokens)
        usage = replace(reader.usage, cost=cost)
        return Attempt(self.name, self.model, seconds, usage, error, began[0])
