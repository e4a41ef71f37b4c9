"""The outside agents that the host has running."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import anyio
from anyio.abc import TaskGroup

from kernel_ext.settings.providers import Providers
from kernel_ext.values.errors import AgentError
from kernel_ext.values.services import ServiceReport

if TYPE_CHECKING:  # a host that runs no agent never imports these
    from kernel_ext.acp.launching import Wanted
    from kernel_ext.acp.session import Earlier, Session


class Seat(NamedTuple):
    """The place of one running agent."""

    owner: Hashable  # stands for a conversation
    agent: str
    task: int | None = None  # if the task is apart from the conversation's other turns


@dataclass
class _Place:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    session: "Session | None" = None
    idle_timer: asyncio.TimerHandle | None = None


class AgentPool:
    """A service that owns the sessions. It ends one that is idle, has failed or is let go."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._places: dict[Seat, _Place] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def start(self, group: TaskGroup) -> None:
        pass

    async def stop(self) -> None:
        self.release(lambda seat: True)
        await asyncio.gather(*self._closing)

    def reports(self) -> list[ServiceReport]:
        return [
            ServiceReport(f"agent {seat.agent}", "kernel-ext", f"process {session.process.pid}")
            for seat, place in self._places.items()
            if (session := place.session) and session.process and session.is_usable
        ]

    def marked(self, mark: str) -> "Session":
        for place in self._places.values():
            if place.session and place.session.mark == mark:
                return place.session
        raise AgentError("This agent is no longer in use in the notebook.", "not_shared")

    def release(self, is_meant: Callable[[Seat], bool]) -> None:
        for seat in [*filter(is_meant, self._places)]:
            self._vacate(self._places.pop(seat))

    @asynccontextmanager
    async def session(
        self, seat: Seat, wanted: "Wanted", earlier: "Earlier | None", settings: Providers
    ) -> AsyncIterator["Session"]:
        """Give the session `earlier` if the agent still has it or can load it, else a new one."""
        place = self._places.setdefault(seat, _Place())
        async with place.lock:  # a turn that was stopped may still be winding up
            if place.idle_timer:
                place.idle_timer.cancel()
            held, needed = place.session, (earlier and earlier.id, wanted)
            if not (held and held.is_usable and (held.id, held.wanted) == needed):
                held = None
            try:
                seconds = settings.agent_start_seconds
                yield (held := held or await self._open(place, wanted, earlier, seconds))
            finally:
                if held and held.is_usable and self._places.get(seat) is place:
                    later = asyncio.get_running_loop().call_later
                    place.idle_timer = later(settings.agent_idle_seconds, self._vacate, place)
                else:
                    self._vacate(place)

    async def _open(
        self, place: _Place, wanted: "Wanted", earlier: "Earlier | None", seconds: float
    ) -> "Session":
        from kernel_ext.acp.process import Refused
        from kernel_ext.acp.session import Session

        self._vacate(place)
        if self._closing:  # two processes must not have one conversation open
            await asyncio.wait(self._closing)
        place.session = session = Session(wanted, self._home)
        try:
            with anyio.fail_after(seconds):
                is_open = await session.open(earlier)
        except TimeoutError:
            said = f"It was not ready within {seconds:g} s (Providers.agent_start_seconds)."
            raise AgentError(f"{said} Does its command speak ACP?", "server") from None
        except (Refused, ConnectionError) as error:
            raise session.failure(error) from None
        finally:
            if place.session is not session:  # it was let go, maybe before it had a process
                self._close(session)
        return session if is_open else await self._open(place, wanted, None, seconds)

    def _vacate(self, place: _Place) -> None:
        session, place.session = place.session, None
        if place.idle_timer:
            place.idle_timer.cancel()
        if session:
            self._close(session)

    def _close(self, session: "Session") -> None:
        session.is_spoilt = True
        if session.process:
            self._closing.add(closing := asyncio.create_task(session.process.close()))
            closing.add_done_callback(self._closing.discard)
