"""Gets one reply from the first of several links that can give it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import anyio

from kernel_ext.providers.faults import Fault
from kernel_ext.providers.provider import Compose, Observer
from kernel_ext.providers.route import is_loopback
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Reply, Request
from kernel_ext.values.text import headline

if TYPE_CHECKING:
    from kernel_ext.providers.link import Link

_LONGEST_PAUSE = 5  # seconds between looks at a network that is gone


@dataclass(frozen=True)
class Chain:
    """The chosen provider, and its fallbacks behind it."""

    links: tuple["Link", ...]

    @property
    def name(self) -> str:
        return self.links[0].name

    @property
    def model(self) -> str:
        return self.links[0].model

    def request(self, compose: Compose) -> Request:
        return _in_order(self.links)[0].request(compose)

    async def complete(self, compose: Compose, observer: Observer) -> Reply:
        return await fail_over(self.links, compose, observer)


async def fail_over(links: Sequence["Link"], compose: Compose, observer: Observer) -> Reply:
    """The first link is the chosen one. Raises `AgentError` if none answers."""
    failover = _Failover(links, compose, observer)
    reply = await failover.try_each(_in_order(links)) or await failover.outlast_outage()
    if reply is None:
        raise failover.error()
    return reply


def _in_order(links: Sequence["Link"]) -> list["Link"]:
    """Links that are cooling down go last, but are still tried."""
    return sorted(links, key=lambda link: link.health.cooling_seconds > 0)


class _Failover:
    def __init__(self, links: Sequence["Link"], compose: Compose, observer: Observer) -> None:
        self._links, self._compose, self._observer = links, compose, observer
        self._faults: dict[Link, Fault] = {}

    async def try_each(self, links: Sequence["Link"]) -> Reply | None:
        for position, link in enumerate(links, 1):
            spare = any(map(_is_healthy, links[position:]))
            try:
                reply = await link.answer(self._compose, self._observer, spare)
            except Fault as fault:
                self._faults[link] = fault
                # The user should see what is wrong with the request, not have it sent elsewhere.
                if fault.kind == "bad_request" and link is self._links[0]:
                    return None
            else:
                self._explain(link)
                return reply
        return None

    async def outlast_outage(self) -> Reply | None:
        """While no other machine can be reached at all, keep trying for a while."""
        settings = self._links[0].settings.providers
        deadline = anyio.current_time() + settings.offline_seconds
        pause = max(settings.retry_seconds, 0.05)
        while (cut_off := self._cut_off()) and (left := deadline - anyio.current_time()) > 0:
            self._observer.waiting(f"The network seems gone. Waiting up to {math.ceil(left)} s.")
            await anyio.sleep(min(pause, left))
            self._observer.waiting("")
            if reply := await self.try_each(cut_off):
                return reply
            pause = min(pause * 2, _LONGEST_PAUSE)
        return None

    def _cut_off(self) -> list["Link"]:
        remote = [link for link in self._links if link in self._faults and _is_remote(link)]
        return remote if all(self._faults[link].offline for link in remote) else []

    def _explain(self, answered: "Link") -> None:
        causes = [
            f"{link.endpoint.label} failed: {headline(str(fault), 160)}"
            for link in self._links[: self._links.index(answered)]
            if (fault := self._faults.get(link) or link.health.fault)
        ]
        if causes:
            self._observer.noted(f"{answered.endpoint.label} answered, because {' '.join(causes)}")

    def error(self) -> AgentError:
        failed = [link for link in self._links if link in self._faults]
        lines = [f"{link.endpoint.label} failed: {self._faults[link]}" for link in failed]
        first = self._faults[failed[0]]
        if step := _next_step(first, alone=len(self._links) == 1):
            lines.append(step)
        return AgentError("\n".join(lines), first.kind)


def _is_healthy(link: "Link") -> bool:
    return not link.health.cooling_seconds and not link.endpoint.obstacle


def _is_remote(link: "Link") -> bool:
    endpoint = link.endpoint
    return not (endpoint.managed or endpoint.obstacle or is_loopback(endpoint.base_url))


def _next_step(fault: Fault, alone: bool) -> str:
    if fault.kind == "context_overflow":
        return "Shorten the prompt, start afresh with `%session new`, or use a larger model."
    if not (fault.passing or fault.kind == "quota"):
        return ""
    when = f"in {math.ceil(fault.retry_after):,} s" if fault.retry_after else "later"
    other = "add a fallback with `%provider fallback NAME`" if alone else "see `%provider check`"
    return f"Try again {when}, or {other}."
