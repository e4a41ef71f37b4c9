"""This kernel's link to the host, and its copy of the work that it follows.

The link is made on first need. If it is cut while work is followed, it is made again, to a new
host if need be, and whoever reads `works` and `cards` never notices.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import Any, TypeVar

from kernel_ext.kernel.surroundings import Surroundings
from kernel_ext.link import launch
from kernel_ext.link import protocol as p
from kernel_ext.link.client import Client
from kernel_ext.link.frames import Cut
from kernel_ext.link.home import Home
from kernel_ext.values.cards import Card
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.events import Ended, Record
from kernel_ext.values.release import RELEASE
from kernel_ext.values.work import Delta, Work

R = TypeVar("R")

_TRIES = 5
_SUCCESSOR_SECONDS = 1.2
_STOPPED = Failure(
    "stopped", "The host was stopped. The work is paused, and `%session attach` goes on with it."
)


class Window:
    def __init__(self, surroundings: Surroundings) -> None:
        # Guards all that follows. An interrupt in `with self.changed` could leave it locked.
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.works: dict[int, Work] = {}
        self.cards: dict[str, Card] = {}
        self.abandoned: set[int] = set()  # ended here only: the journal still has them open
        self.events = self.deltas = 0  # how many have come, so that a painter can tell
        self.listeners: list[Callable[[], None]] = []  # called on all but mere streaming
        self.on_status: Callable[[str], None] = lambda status: None
        self.while_host_starts: Callable[[], None] = lambda: None
        self._surroundings = surroundings
        self._linking = threading.RLock()
        self._client: Client | None = None
        self._sent: Environment | None = None
        self._owed: list[p.Request[Any]] = []
        self._farewell: p.Leaving | None = None
        self._closed = False

    @property
    def is_linked(self) -> bool:
        return self._client is not None and not self._client.is_cut

    @property
    def was_linked(self) -> bool:
        return self._client is not None

    def request(self, request: p.Request[R]) -> R:
        for _ in range(_TRIES):
            with suppress(Cut):
                return self._link(refresh=request.uses_environment).request(request)
        raise AgentError("The host keeps dying. Run `jupyter agent doctor`.", "host")

    def notify(self, request: p.Request[None]) -> None:
        """Send without waiting, if there is a link."""
        if client := self._client:
            with suppress(Cut):
                client.send(request)

    def insist(self, request: p.Request[Any], seconds: float) -> str:
        """Send what must get through. If it has not within these seconds, say what holds it up.

        A frozen host takes it when it wakes, and a new one is told before anything else.
        """
        self._owed.append(request)
        response = None
        with suppress(Cut, Empty):
            response = self._client.send(request).get(timeout=seconds) if self._client else None
        if response is None:
            return "The host does not answer. This takes effect as soon as it does."
        if response.error:
            return response.error.message
        self._owed = [each for each in self._owed if each is not request]
        return ""

    def refresh(self) -> None:
        """Let open work know of changed settings. With no link there is nothing to tell."""
        if self.is_linked:
            with suppress(Cut):
                self._link(refresh=True)

    def open_works(self) -> list[Work]:
        with self.lock:
            return [work for work in self.works.values() if not work.ending]

    def cards_of(self, work: int) -> list[Card]:
        with self.lock:
            return [card for card in self.cards.values() if card.root == work]

    def touch(self) -> None:
        """Let the painter know that something is streaming."""
        with self.lock:
            self.deltas += 1
            self.changed.notify_all()

    def abandon(self, work: int, why: Failure) -> None:
        with self.lock:
            if (found := self.works.get(work)) and not found.ending:
                found.ending = Ended(work, "failed", why, "".join(found.draft.text))
                found.paused = why.kind != "not_found"  # as the journal has it
                self.abandoned.add(work)
                self._announce()

    def forget(self, work: int) -> None:
        """Drop work that has ended, unless it has been taken up again meanwhile."""
        with self.lock:
            if self.works[work].ending:
                del self.works[work]
                self.abandoned.discard(work)

    def close(self) -> None:
        self._closed = True
        with self._linking:
            client, self._client = self._client, None
        if client:
            client.close()

    def _link(self, *, refresh: bool) -> Client:
        with self._linking:
            client = self._client
            if client is None or client.is_cut:
                return self._connect()
            if refresh and (environment := self._surroundings.environment()) != self._sent:
                client.request(p.Refresh(environment))
                self._sent = environment
            return client

    def _connect(self) -> Client:
        if self._closed:
            raise AgentError("kernel-ext was unloaded. Run `%load_ext kernel_ext`.")
        around = self._surroundings
        environment = around.environment()
        client = launch.connect(
            Home.find(), around.identity, around.settings, self.while_host_starts
        )
        self._farewell = None
        self._take(client.welcome)
        client.listen(self._take, self._recover)
        client.send(p.Refresh(environment))
        self._client, self._sent = client, environment
        while self._owed:
            with suppress(AgentError):
                client.request(self._owed[0])
            del self._owed[:1]
        for work in self.open_works():
            try:
                client.request(p.Follow(work.id))
            except AgentError as error:
                self.abandon(work.id, error.failure)
        return client

    def _recover(self) -> None:
        """The link was cut. A kernel that follows nothing waits until it is next needed."""
        farewell = self._farewell
        if self._closed or not self.open_works():
            return
        try:
            if farewell and farewell.successor is None:
                raise AgentError(_STOPPED.message, _STOPPED.kind)
            if farewell and farewell.successor != RELEASE:
                self._await_successor()
            self.request(p.Describe())
        except AgentError as error:
            for work in self.open_works():
                self.abandon(work.id, error.failure)

    def _await_successor(self) -> None:
        """Give the newer kernel time to start its host, or ours would only be sent away again."""
        home, deadline = Home.find(), time.monotonic() + _SUCCESSOR_SECONDS
        leaving = self._client.welcome.pid if self._client else None
        while time.monotonic() < deadline:
            if (address := home.address()) and address.pid != leaving:
                return
            time.sleep(0.02)

    def _take(self, news: p.News) -> None:
        with self.lock:
            match news:
                case Delta(work=0):
                    self.on_status(news.status or "")
                    return
                case Delta():
                    if work := self.works.get(news.work):
                        work.stream(news)
                    self.touch()
                    return
                case Record():
                    if work := self.works.get(news.event.work):
                        work.apply(news)
                case p.Snapshot():
                    self.works[news.work.id] = news.work
                    self.abandoned.discard(news.work.id)
                case p.Welcome():
                    self.cards = {card.id: card for card in news.cards}
                case p.CardsChanged():
                    self.cards.update((card.id, card) for card in news.opened)
                    for card in news.closed:
                        self.cards.pop(card, None)
                case p.Stuck():
                    self.abandon(news.work, news.error)
                case p.Leaving():
                    self._farewell = news
            self._announce()

    def _announce(self) -> None:
        self.events += 1
        self.changed.notify_all()
        for listener in self.listeners:
            listener()
