"""A conversation that the host holds in memory: the one place where its events are recorded."""

import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Protocol, TypeVar

import anyio

from kernel_ext.host.journal import Journal, Row
from kernel_ext.link import protocol as p
from kernel_ext.link import system
from kernel_ext.link.home import Home
from kernel_ext.providers.roster import Roster
from kernel_ext.redaction import Mask
from kernel_ext.values import dialogue
from kernel_ext.values import events as e
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import Failure, NoRoom
from kernel_ext.values.ledger import Ledger
from kernel_ext.values.messages import Usage
from kernel_ext.values.sessions import State, Summary
from kernel_ext.values.work import Delta, Work

T = TypeVar("T")

# No portable call waits for a process that is not our child, so a detached one is looked at.
_LOOK_SECONDS = 0.2
_STOPPED = Failure("cancelled", "It was stopped.")


class Watcher(Protocol):
    """A window, as a conversation sees it."""

    kernel: Process | None
    following: set[int]

    def push(self, news: p.News) -> None: ...


class Task(Protocol):
    """What drives one piece of open work."""

    scope: anyio.CancelScope
    mask: Mask

    def use(self, environment: Environment) -> None: ...


class Conversation:
    def __init__(self, row: Row, journal: Journal, home: Home, roster: Roster) -> None:
        self.id, self.name, self.persistent = row
        self.journal = journal
        self.roster = roster
        self.ledger = Ledger()
        self.windows: set[Watcher] = set()
        self.jobs: dict[int, Task] = {}
        self.idle_since: float | None = None
        self.retell = lru_cache(maxsize=256)(lambda work: dialogue.messages(journal.work(work)))
        self.owed: list[Callable[[], object]] = []  # see `insist`
        self._no_room: NoRoom | None = None  # while something is owed, and not being paid
        self._home = home
        self._change = anyio.Event()
        self._posted: Summary | None = None
        for record in journal.records(self.id):
            self.ledger.apply(record)
        self.rebound()

    def record(self, *events: e.AnyEvent, blobs: Mapping[str, bytes] = {}) -> None:
        """Commit events, all or none. Only then are they folded in and told to anyone."""
        if self._no_room:
            raise NoRoom(str(self._no_room))
        now, first = time.time(), self.ledger.number + 1
        records = [e.Record(number, now, event) for number, event in enumerate(events, first)]
        self.journal.append(self.id, records, blobs)
        before = dict(self.ledger.cards)
        for record in records:
            self.ledger.apply(record)
            self.tell(record.event.work, record)
        cards = self.ledger.cards
        if cards != before:
            opened = tuple(card for key, card in cards.items() if card != before.get(key))
            news = p.CardsChanged(opened, tuple(before.keys() - cards.keys()))
            for window in self.windows:
                window.push(news)
        self._post()
        self.wake()

    def insist(self, act: Callable[[], T]) -> T:
        """Do what takes something back. If the disk is full, nothing else happens before it."""
        try:
            return act()
        except NoRoom as error:
            self.owed.append(act)
            self._no_room = self._no_room or error
            raise NoRoom(
                "The journal cannot be written. Check whether its disk is full. "
                "This takes effect as soon as there is room, and nothing new begins before it."
            ) from error

    def pay(self) -> None:
        """Try again what `insist` could not do."""
        self._no_room = None
        try:
            while self.owed:
                self.owed[0]()
                del self.owed[0]
        except NoRoom as error:
            self._no_room = error

    def stream(self, delta: Delta) -> None:
        if work := self.ledger.open.get(delta.work):
            work.stream(delta)
            self.tell(delta.work, delta)

    def tell(self, work: int, news: p.News) -> None:
        for window in self.windows:
            if work in window.following:
                window.push(news)

    def end(
        self,
        work: Work,
        status: e.Status,
        error: Failure | None = None,
        value: bytes | None = None,
        *,
        at: float | None = None,
    ) -> None:
        """Give work its one ending, after that of everything under it, and stop what drives it.

        `at` is when it really stopped, if that was before now.
        """
        if work.ending:
            return
        for other in list(self.ledger.open.values()):
            if other.started.parent == work.id:
                self.end(other, "cancelled")
        key = self.journal.blob_key(self.id, value) if value else None
        delegated = self.ledger.delegated.get(work.id, Usage())
        answerers = self.ledger.answerers_of(work) if work.started.plan else ()
        ended = e.Ended(work.id, status, error, "".join(work.draft.text), key, delegated, answerers)
        cut = work.cut_off(error or _STOPPED, at or time.time())
        self.record(*cut, ended, blobs={key: value} if key and value else {})
        for window in self.windows:
            window.following.discard(work.id)
        if job := self.jobs.get(work.id):
            job.scope.cancel()

    def reconsider(self) -> None:
        """Take back the approvals that a change of mode or rules has left with no ground."""
        if lapsed := self.ledger.lapsed():
            self.record(*lapsed)

    def cancel_all(self) -> list[int]:
        roots = self.ledger.roots
        for work in roots:
            self.end(work, "cancelled")
        return [work.id for work in roots]

    def work(self, work: int) -> Work:
        return self.ledger.open.get(work) or self.journal.work(work)

    def attach(self, window: Watcher) -> None:
        self.windows.add(window)
        self.idle_since = None
        self.wake()

    def detach(self, window: Watcher) -> None:
        self.windows.discard(window)
        self.wake()

    def wake(self) -> None:
        self._change.set()
        self._change = anyio.Event()

    async def changed(self) -> None:
        await self._change.wait()

    async def changed_or_died(self, kernel: Process) -> None:
        """Like `changed`, but it also returns soon after this kernel has died."""
        with anyio.move_on_after(None if self._is_attached(kernel) else _LOOK_SECONDS):
            await self.changed()

    def is_alive(self, kernel: Process) -> bool:
        return self._is_attached(kernel) or system.is_alive(kernel)

    def rebound(self) -> None:
        """Take note of the notebooks that now lead here."""
        self._bindings = self.journal.bindings(self.id)
        self._post(force=True)

    def summary(self) -> Summary:
        ledger, roots = self.ledger, self.ledger.roots
        state: State = "idle"
        if ledger.cards:
            state = "waiting"
        elif roots:
            state = "paused" if all(work.paused for work in roots) else "running"
        return Summary(
            self.name,
            state,
            self.persistent,
            tuple(work.id for work in roots),
            tuple(ledger.cards),
            tuple(sorted(ledger.unfollowed)),
            tuple(binding.key for binding in self._bindings),
            tuple(binding.path for binding in self._bindings if binding.path),
        )

    def _is_attached(self, kernel: Process) -> bool:
        return any(window.kernel == kernel for window in self.windows)

    def _post(self, *, force: bool = False) -> None:
        """Leave word of what waits, for a kernel that loads while no host is running."""
        if self.persistent:
            summary = self.summary()
            notice = summary if summary.waiting else None
            if force or notice != self._posted:
                self._home.post(self.id, notice)
                self._posted = notice
