"""A provider as a map uses it: with many requests at once, which all wait out one's rate limit."""

import math
import time
from dataclasses import replace

import anyio

from kernel_ext.providers.client import ProviderClient
from kernel_ext.providers.failover import retry_delay
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.provider import Compose, Listener
from kernel_ext.rows.pace import Pace
from kernel_ext.values.messages import Reply

_OVERLOADED = (503, 529)
_MOST_REFUSALS = 30  # of one request, while others get through


class PacedClient:
    """A `Candidate` for failover. It owns one provider's `Pace` and its places in flight."""

    def __init__(self, client: ProviderClient, parallel: int | None) -> None:
        self._client = client
        self.endpoint, self.health, self.settings = client.endpoint, client.health, client.settings
        self.name = client.name
        limits, is_own = self.settings.rows, client.endpoint.definition.self_hosted
        self.most = parallel or (limits.self_hosted_parallel if is_own else limits.parallel)
        self.pace = Pace(self.most, bool(parallel), self.settings.providers, time.monotonic)
        self._places = anyio.CapacityLimiter(self.pace.limit)
        self._refusal = Fault("rate_limit", "")  # the latest

    @property
    def in_flight(self) -> int:
        return self._places.borrowed_tokens

    @property
    def status(self) -> str:
        pause = math.ceil(self.pace.pause)
        return f"{self.name} is at its limit. Going on in {pause} s" if pause else ""

    async def answer(self, compose: Compose, listener: Listener, spare: bool) -> Reply:
        settings, began = self.settings.providers, time.monotonic()
        retried = refusals = 0
        if not self.pace.has_answered:
            await self._client.prepare(listener)
        while True:
            try:
                return await self._ask(compose, listener, spare)
            except Fault as fault:
                if self._says_slow_down(fault):
                    refusals += 1
                    is_hopeless = self.pace.is_spent or refusals >= _MOST_REFUSALS
                    delay = 0.0 if not is_hopeless and self.pace.is_worth_waiting(spare) else None
                else:
                    delay = retry_delay(fault, retried, time.monotonic() - began, spare, settings)
                    retried += 1
                if delay is None:
                    self.health.failed(fault, settings)
                    raise
            await anyio.sleep(delay)

    async def _ask(self, compose: Compose, listener: Listener, spare: bool) -> Reply:
        while self.pace.is_worth_waiting(spare):
            if pause := self.pace.pause:
                await anyio.sleep(pause)
                continue
            async with self._places:
                if not self.pace.pause:
                    return await self._send(compose, listener)
        raise replace(self._refusal, retry_after=self.pace.pause)

    async def _send(self, compose: Compose, listener: Listener) -> Reply:
        sent_at = time.monotonic()
        try:
            reply = await self._client.ask_until_accepted(compose, listener, may_be_empty=True)
            self.pace.answered()
            return reply
        except Fault as fault:
            if self._says_slow_down(fault):
                self._refusal = fault
                self.pace.refused(fault, sent_at, self.in_flight - 1)
            raise
        finally:
            self._places.total_tokens = self.pace.limit

    def _says_slow_down(self, fault: Fault) -> bool:
        """A server that has never answered is more likely down than overloaded."""
        is_overloaded = fault.status in _OVERLOADED and self.pace.has_answered
        return fault.passing and (fault.kind == "rate_limit" or is_overloaded)
