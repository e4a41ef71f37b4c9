"""When to try a provider again, and getting a reply from the first one that can give it."""

import math
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import anyio

from kernel_ext.providers.endpoint import Endpoint, is_loopback
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.provider import Compose, Listener, Provider, Room
from kernel_ext.settings import Settings
from kernel_ext.settings.providers import Providers
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Reply, Request
from kernel_ext.values.text import headline

_LONGEST_PAUSE = 5  # seconds between tries while the network is gone
_PASSED_OVER = "That was earlier. It is tried again after a cooldown, or by `%provider check`."
Clock = Callable[[], float]


class Health:
    """A provider's latest fault, and its cooldown, during which the others are tried first."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._cool_at = 0.0
        self.fault: Fault | None = None  # cleared when the provider answers again

    @property
    def cooling_seconds(self) -> float:
        return max(0.0, self._cool_at - self._clock()) if self.fault else 0.0

    def answered(self) -> None:
        self.fault = None

    def failed(self, fault: Fault, settings: Providers) -> None:
        if fault.demotes:
            self.fault = fault
            self._cool_at = self._clock() + max(settings.cooldown_seconds, fault.retry_after)


class Candidate(Protocol):
    """What failover needs of a client."""

    endpoint: Endpoint
    health: Health
    settings: Settings

    async def answer(self, compose: Compose, listener: Listener, spare: bool) -> Reply:
        """Ask this provider alone, with its retries. Raise `Fault` when it gives no reply."""


class Member(Candidate, Provider, Protocol):
    """A `ProviderClient` or an `AgentClient`."""


C = TypeVar("C", bound=Candidate)


@dataclass(frozen=True)
class Chain:
    """The chosen provider, and its fallbacks behind it."""

    clients: tuple[Member, ...]

    @property
    def name(self) -> str:
        return self.clients[0].name

    @property
    def model(self) -> str:
        return self.clients[0].model

    @property
    def room(self) -> Room:
        return in_order(self.clients)[0].room

    async def prepare(self, listener: Listener) -> None:
        await in_order(self.clients)[0].prepare(listener)

    def request(self, compose: Compose) -> Request:
        return in_order(self.clients)[0].request(compose)

    async def complete(self, compose: Compose, listener: Listener) -> Reply:
        return await fail_over(self.clients, compose, listener)


async def fail_over(clients: Sequence[Candidate], compose: Compose, listener: Listener) -> Reply:
    """`clients[0]` is the chosen provider. Raises `AgentError` if none answers."""
    failover = _Failover(clients, compose, listener)
    reply = await failover.try_each(in_order(clients)) or await failover.outlast_outage()
    if reply is None:
        raise failover.error()
    return reply


def in_order(clients: Sequence[C]) -> list[C]:
    """Providers that are cooling down go last, but are still tried."""
    return sorted(clients, key=lambda client: client.health.cooling_seconds > 0)


class _Failover:
    """Owns the fault of each provider that has been tried for one reply, and explains them."""

    def __init__(self, clients: Sequence[Candidate], compose: Compose, listener: Listener) -> None:
        self._clients, self._compose, self._listener = clients, compose, listener
        self._faults: dict[Candidate, Fault] = {}

    async def try_each(self, clients: Sequence[Candidate]) -> Reply | None:
        for position, client in enumerate(clients, 1):
            spare = any(map(_is_healthy, clients[position:]))
            try:
                reply = await client.answer(self._compose, self._listener, spare)
            except Fault as fault:
                self._faults[client] = fault
                # The user should see what is wrong with the request, not have it sent elsewhere.
                is_wrong = fault.kind == "bad_request" and client is self._clients[0]
                if is_wrong or fault.kind == "refusal":
                    return None
            else:
                self._explain(client)
                return reply
        return None

    async def outlast_outage(self) -> Reply | None:
        """While every remote provider is offline, keep trying them for up to `offline_seconds`."""
        settings = self._clients[0].settings.providers
        deadline = anyio.current_time() + settings.offline_seconds
        pause = max(settings.retry_seconds, 0.05)
        while (cut_off := self._cut_off()) and (left := deadline - anyio.current_time()) > 0:
            self._listener.waiting(f"The network seems gone. Waiting up to {math.ceil(left)} s.")
            await anyio.sleep(min(pause, left))
            self._listener.waiting("")
            if reply := await self.try_each(cut_off):
                return reply
            pause = min(pause * 2, _LONGEST_PAUSE)
        return None

    def _cut_off(self) -> list[Candidate]:
        remote = [
            client for client in self._clients if client in self._faults and _is_remote(client)
        ]
        return remote if all(self._faults[client].offline for client in remote) else []

    def _explain(self, answered: Candidate) -> None:
        ahead = self._clients[: self._clients.index(answered)]
        causes = [
            f"{client.endpoint.label} failed: {headline(str(fault), 160)}"
            for client in ahead
            if (fault := self._faults.get(client) or client.health.fault)
        ]
        if any(client not in self._faults and client.health.fault for client in ahead):
            causes.append(_PASSED_OVER)
        if causes:
            self._listener.noted(f"{answered.endpoint.label} answered, because {' '.join(causes)}")

    def error(self) -> AgentError:
        failed = [client for client in self._clients if client in self._faults]
        lines = [f"{client.endpoint.label} failed: {self._faults[client]}" for client in failed]
        first = self._faults[failed[0]]
        if step := _next_step(first, alone=len(self._clients) == 1):
            lines.append(step)
        return AgentError("\n".join(lines), first.kind)


def _is_healthy(client: Candidate) -> bool:
    return not client.health.cooling_seconds and not client.endpoint.obstacle


def _is_remote(client: Candidate) -> bool:
    endpoint = client.endpoint
    is_here = endpoint.managed or endpoint.command or is_loopback(endpoint.base_url)
    return not (is_here or endpoint.obstacle)


def setting_line(variable: str) -> str:
    """Code that sets a key, and leaves none in the notebook."""
    return f'import os, getpass; os.environ["{variable}"] = getpass.getpass()'


def _next_step(fault: Fault, alone: bool) -> str:
    if fault.kind == "context_overflow":
        return "Shorten the prompt, start afresh with `%session new`, or use a larger model."
    if fault.kind == "auth" and (unset := re.fullmatch(r"Set (\w+)\.", fault.message)):
        return f"Do that before Jupyter starts, or now with: {setting_line(unset[1])}"
    if fault.kind == "refusal":
        return "The provider blocked this request. Try other words, or run `%session new`."
    if not (fault.passing or fault.kind == "quota"):
        return ""
    when = f"in {math.ceil(fault.retry_after):,} s" if fault.retry_after else "later"
    other = "add a fallback with `%provider fallback NAME`" if alone else "see `%provider check`"
    return f"Try again {when}, or {other}."


def retry_delay(
    fault: Fault, retried: int, spent: float, spare: bool, settings: Providers
) -> float | None:
    """Give the wait before another try, or None to give up on this provider.

    `spent` is the seconds that the provider has taken, and `spare` says that a healthy one follows.
    """
    if not fault.passing or fault.offline or retried >= settings.retries:
        return None
    back_off = settings.retry_seconds * 2.0**retried * random.uniform(1, 1.25)
    delay = max(min(back_off, settings.max_wait_seconds), fault.retry_after)
    too_long = delay > settings.max_wait_seconds
    return None if too_long or (spare and spent + delay > settings.failover_seconds) else delay
