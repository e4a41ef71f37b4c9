"""One conversation in the host's memory, and what it needs of its peers and jobs."""

import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Protocol, TypeVar

import anyio

from kernel_ext.agent.history import History
from kernel_ext.host.storage.journal import Journal, Row
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.home import Home
from kernel_ext.providers.selection import Selector
from kernel_ext.redaction import Mask
from kernel_ext.system import processes
from kernel_ext.values import dialogue
from kernel_ext.values import events as e
from kernel_ext.values.base import well_formed_value
from kernel_ext.values.cells import Owed
from kernel_ext.values.choice import Choice
from kernel_ext.values.conversations import Activity, Summary
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import DiskFull, Failure
from kernel_ext.values.messages import Usage
from kernel_ext.values.state import ConversationState
from kernel_ext.values.task import Delta, Task

T = TypeVar("T")

# No portable call waits for a process that is not our child, so a disconnected kernel is polled.
_LOOK_SECONDS = 0.2
_CACHED_EXCHANGES = 128  # with their images; a few more than a request holds by default
_STOPPED = Failure("cancelled", "It was stopped.")


class Subscriber(Protocol):
    """A peer, as a conversation sees it."""

    kernel: Process | None
    following: set[int]

    @property
    def owed(self) -> tuple[Owed, ...]: ...

    def push(self, news: p.News) -> None: ...


class DrivingJob(Protocol):
    """The job of an open task, as a conversation sees it."""

    scope: anyio.CancelScope

    @property
    def mask(self) -> Mask: ...

    def use(self, environment: Environment) -> None: ...


class Conversation:
    """Owns one conversation's state, peers and jobs. It journals events and tells the peers."""

    def __init__(self, row: Row, journal: Journal, home: Home, selector: Selector) -> None:
        self.id, self.name, self.persistent = row
        self.journal = journal
        self.selector = selector
        self.state = ConversationState()
        self.peers: set[Subscriber] = set()
        self.jobs: dict[int, DrivingJob] = {}
        # By open run, the tasks of other conversations that its children's code has begun.
        self.guests: dict[int, dict[int, Task]] = {}
        self.lender: Subscriber | None = None  # the peer whose kernel is shared
        self.idle_since: float | None = None
        self.messages_of = lru_cache(maxsize=_CACHED_EXCHANGES)(
            lambda task: dialogue.messages(journal.task(task))
        )
        self._overview_of = lru_cache(maxsize=4)(lambda task: journal.task(task).started.overview)
        self.deferred: list[Callable[[], object]] = []  # see `do_or_defer`
        self.remark = ""  # what its next task is to tell the user
        self._secrets: dict[str, bytes] = {}  # see `keep`
        self._disk_full: DiskFull | None = None  # set while deferred acts wait; blocks `record`
        self._home = home
        self._change = anyio.Event()
        self._notice: Summary | None = None
        for record in journal.records(self.id):
            self.state.apply(record)
        for task in self.state.roots:
            task.tally = journal.rows.tally(task.id)
        self.reload()

    def require_room(self) -> None:
        """Raise if acts are deferred, since nothing may be written ahead of them."""
        if self._disk_full:
            raise DiskFull(str(self._disk_full))

    def record(self, *events: e.AnyEvent, blobs: Mapping[str, bytes] = {}) -> None:
        """Commit events, all or none. Only then are they folded in and told to anyone."""
        self.require_room()
        now, first = time.time(), self.state.number + 1
        numbered = enumerate(map(well_formed_value, events), first)
        records = [e.Record(number, now, event) for number, event in numbered]
        self.journal.append(self.id, records, blobs)
        before, owed = dict(self.state.cards), list(self.state.owed)
        for record in records:
            self.state.apply(record)
            self.tell(record.event.task, record)
        cards = self.state.cards
        if cards != before:
            opened = tuple(card for key, card in cards.items() if card != before.get(key))
            news = p.CardsChanged(opened, tuple(before.keys() - cards.keys()))
            for peer in self.peers:
                peer.push(news)
        if list(self.state.owed) != owed:
            for peer in self.peers:
                peer.push(p.OwedChanged(peer.owed))
        self._update_notice()
        self.wake()

    def keep(self, event: Callable[[str], e.AnyEvent], old: bytes, *, is_secret: bool) -> None:
        """Keep what a call overwrites, with an event that has its key. Secrets stay in memory."""
        key = self.journal.blob_key(self.id, old)
        self.record(event(key), blobs={} if is_secret else {key: old})
        if is_secret:
            self._secrets[key] = old

    def kept(self, key: str) -> bytes | None:
        return self._secrets[key] if key in self._secrets else self.journal.blob_if_any(key)

    def do_or_defer(self, act: Callable[[], T]) -> T:
        """Do a stop, revoke or mode change. On a full disk, defer it and block all other events."""
        try:
            return act()
        except DiskFull as error:
            self.deferred.append(act)
            self._disk_full = self._disk_full or error
            raise DiskFull(
                "The journal cannot be written. Check whether its disk is full. "
                "This takes effect as soon as there is room, and nothing new begins before it."
            ) from error

    def retry_deferred(self) -> None:
        self._disk_full = None
        try:
            while self.deferred:
                self.deferred[0]()
                del self.deferred[0]
        except DiskFull as error:
            self._disk_full = error

    def stream(self, delta: Delta) -> None:
        if task := self.state.open.get(delta.task):
            task.stream(delta)
            self.tell(delta.task, delta)

    def tell(self, task: int, news: p.News) -> None:
        for peer in self.peers:
            if task in peer.following:
                peer.push(news)

    def end(
        self,
        task: Task,
        status: e.Status,
        error: Failure | None = None,
        value: bytes | None = None,
        *,
        at: float | None = None,
    ) -> None:
        """End a task once, after ending every task under it, and cancel its job.

        `at` is when the task really stopped, if that was before now.
        """
        if task.ending:
            return
        for other in list(self.state.open.values()):
            if other.started.parent == task.id:
                self.end(other, "cancelled")
        key = self.journal.blob_key(self.id, value) if value else None
        delegated = self.delegated(task)
        answerers = self.state.answerers_of(task) if task.started.plan else ()
        partial, tally = "".join(task.draft.text), task.last_tally()
        ended = e.Ended(task.id, status, error, partial, key, delegated, answerers, tally)
        cut = task.cut_off(error or _STOPPED, at or time.time())
        self.record(*cut, ended, blobs={key: value} if key and value else {})
        self.guests.pop(task.id, None)
        for peer in self.peers:
            peer.following.discard(task.id)
        if job := self.jobs.get(task.id):
            job.scope.cancel()

    def delegated(self, task: Task) -> Usage:
        """What a task's ended children have used, and all that its children's code has asked."""
        guests = (guest.usage for guest in self.guests.get(task.id, {}).values())
        return sum(guests, self.state.delegated.get(task.id, Usage()))

    def withdraw_approvals(self) -> None:
        """Take back the approvals that no longer stand after a change of mode or rules."""
        if lapsed := self.state.lapsed():
            self.record(*lapsed)

    def carry_on(self, choice: Choice) -> None:
        """Keep a kernel's providers when it moves here, unless others have been chosen here."""
        if self.state.choice == Choice() != choice:
            self.record(e.Chosen(0, choice))

    def cancel_all(self, why: Failure | None = None) -> list[int]:
        roots = self.state.roots
        for task in roots:
            self.end(task, "cancelled", why)
        return [task.id for task in roots]

    def task(self, task: int) -> Task:
        return self.state.open.get(task) or self.journal.task(task)

    def history(self, turn: Task) -> History:
        state = self.state
        past = state.thread(turn.started.after)
        return History(
            past,
            self.messages_of,
            self._overview_of,
            state.gists,
            state.summaries,
            state.prompted,
            self.task,
        )

    def attach(self, peer: Subscriber) -> None:
        self.peers.add(peer)
        self.idle_since = None
        self.wake()

    def detach(self, peer: Subscriber) -> None:
        self.peers.discard(peer)
        if self.lender is peer:
            self.lender = None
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
        return self._is_attached(kernel) or processes.is_alive(kernel)

    def reload(self) -> None:
        """Read again what is not in the events: the bindings, and the executions that are kept."""
        self._bindings = self.journal.bindings(self.id)
        self._executions = self.journal.count_executions(self.id)
        self._update_notice(force=True)

    def summary(self) -> Summary:
        state, roots = self.state, self.state.roots
        activity: Activity = "idle"
        if state.cards:
            activity = "waiting"
        elif roots:
            activity = "paused" if all(task.paused for task in roots) else "running"
        return Summary(
            self.name,
            activity,
            self.persistent,
            tuple(task.id for task in roots),
            tuple(state.cards),
            tuple(sorted(state.unfollowed)),
            tuple(binding.key for binding in self._bindings),
            tuple(binding.path for binding in self._bindings if binding.path),
            tuple(sorted({cell for binding in self._bindings for cell in binding.ids})),
            tuple(state.owed.values()),
            self._executions,
        )

    def _is_attached(self, kernel: Process) -> bool:
        return any(peer.kernel == kernel for peer in self.peers)

    def _update_notice(self, *, force: bool = False) -> None:
        """Write what waits for the user to a file, for a kernel that loads while no host runs."""
        if self.persistent:
            summary = self.summary()
            notice = summary if summary.waiting or summary.owed or summary.executions else None
            if force or notice != self._notice:
                self._home.set_notice(self.id, notice)
                self._notice = notice
