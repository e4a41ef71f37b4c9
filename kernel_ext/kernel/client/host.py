"""The kernel's side of the connection to the host."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import Any, TypeVar

from IPython.core.getipython import get_ipython

from kernel_ext.ipc import launch
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.connection import Connection
from kernel_ext.ipc.frames import Cut
from kernel_ext.ipc.home import Home
from kernel_ext.kernel.client.info import KernelInfo
from kernel_ext.values.cards import Card
from kernel_ext.values.cells import Owed
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.events import Ended, Record
from kernel_ext.values.release import RELEASE
from kernel_ext.values.task import Delta, Task

R = TypeVar("R")

_TRIES = 5
_SUCCESSOR_SECONDS = 1.2
_STOPPED = Failure(
    "stopped", "The host was stopped. The work is paused, and `%session attach` goes on with it."
)
_current: "HostClient | None" = None


def current_client() -> "HostClient":
    """Give the loaded extension's client, and load the extension if need be.

    An `Outcome` needs this: it outlives a reload and can be pickled, so it cannot keep a client.
    """
    if _current is None:
        if (shell := get_ipython()) is None:
            raise AgentError("kernel-ext needs a Jupyter kernel or IPython to work in.")
        shell.run_line_magic("load_ext", "kernel_ext")
    assert _current
    return _current


class HostClient:
    """Owns the connection to the host, and this kernel's copy of the followed tasks and the cards.

    It connects on first need. If the connection is cut while a task is followed, it reconnects, to
    a new host if need be, and whoever reads `tasks` and `cards` never notices.
    """

    def __init__(self, info: KernelInfo, while_host_starts: Callable[[], None]) -> None:
        # Guards the fields below. Avoid `with self.changed`: an interrupt could leave that locked.
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.tasks: dict[int, Task] = {}
        self.cards: dict[str, Card] = {}
        self.owed: tuple[Owed, ...] = ()
        self.share: p.Share | None = None  # while the kernel is shared; each host is sent it
        self.abandoned: set[int] = set()  # ended here only: the journal still has them open
        self.events = self.deltas = 0  # counts, by which the painter tells what is new
        self.listeners: list[Callable[[], None]] = []  # called on each change except streaming
        self._on_status: Callable[[str], None] | None = None  # during `request_with_status`
        self._while_host_starts = while_host_starts
        self._info = info
        self._connecting = threading.RLock()
        self._connection: Connection | None = None
        self._sent: Environment | None = None
        self._undelivered: list[p.Request[Any]] = []
        self._farewell: p.Leaving | None = None
        self._closed = False
        global _current
        _current = self

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and not self._connection.is_cut

    @property
    def was_connected(self) -> bool:
        return self._connection is not None

    def request(self, request: p.Request[R]) -> R:
        for _ in range(_TRIES):
            with suppress(Cut):
                return self._connected(refresh=request.uses_environment).request(request)
        raise AgentError("The host keeps dying. Run `jupyter agent doctor`.", "host")

    def request_with_status(self, request: p.Request[R], on_status: Callable[[str], None]) -> R:
        """Make a slow request, whose progress goes to `on_status` from the reader thread."""
        self._on_status = on_status
        try:
            return self.request(request)
        except KeyboardInterrupt:
            self.notify(p.StopWaiting())
            raise
        finally:
            self._on_status = None

    def notify(self, request: p.Request[None]) -> None:
        """Send without waiting, if there is a connection."""
        if connection := self._connection:
            with suppress(Cut):
                connection.send(request)

    def send_reliably(self, request: p.Request[Any], seconds: float) -> str:
        """Send a request that must arrive. Give "" if it succeeds in time, or else the reason.

        A frozen host reads the request when it wakes, and the next connection sends it again.
        """
        self._undelivered.append(request)
        response = None
        with suppress(Cut, Empty):
            response = (
                self._connection.send(request).get(timeout=seconds) if self._connection else None
            )
        if response is None:
            return "The host does not answer. This takes effect as soon as it does."
        if response.error:
            return response.error.message
        self._undelivered = [each for each in self._undelivered if each is not request]
        return ""

    def refresh(self) -> None:
        """Send the host any change of environment or settings, if there is a connection."""
        if self.is_connected:
            with suppress(Cut):
                self._connected(refresh=True)

    def open_tasks(self) -> list[Task]:
        with self.lock:
            return [task for task in self.tasks.values() if not task.ending]

    def cards_of(self, task: int) -> list[Card]:
        with self.lock:
            return [card for card in self.cards.values() if card.root == task]

    def touch(self) -> None:
        """Let the painter know that something is streaming."""
        with self.lock:
            self.deltas += 1
            self.changed.notify_all()

    def abandon(self, task: int, why: Failure) -> None:
        with self.lock:
            if (found := self.tasks.get(task)) and not found.ending:
                found.ending = Ended(task, "failed", why, "".join(found.draft.text))
                found.paused = why.kind != "not_found"  # in the journal the task is still open
                self.abandoned.add(task)
                self.announce()

    def forget(self, task: int) -> None:
        """Drop the copy of an ended task, unless it has been followed again meanwhile."""
        with self.lock:
            if self.tasks[task].ending:
                del self.tasks[task]
                self.abandoned.discard(task)
                self.announce()

    def end_sharing(self) -> None:
        self.share = None
        self.announce()

    def close(self) -> None:
        global _current
        _current, self._closed = None, True
        with self._connecting:
            connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _connected(self, *, refresh: bool) -> Connection:
        with self._connecting:
            connection = self._connection
            if connection is None or connection.is_cut:
                return self._connect()
            if refresh and (environment := self._info.environment()) != self._sent:
                connection.request(p.Refresh(environment))
                self._sent = environment
            return connection

    def _connect(self) -> Connection:
        if self._closed:
            raise AgentError("kernel-ext was unloaded. Run `%load_ext kernel_ext`.")
        info = self._info
        environment = info.environment()
        connection = launch.connect(
            Home.find(), info.identity, info.settings, self._while_host_starts
        )
        self._farewell = None
        self._take(connection.welcome)
        connection.listen(self._take, self._recover)
        connection.send(p.Refresh(environment))
        self._connection, self._sent = connection, environment
        while self._undelivered:
            with suppress(AgentError):
                connection.request(self._undelivered[0])
            del self._undelivered[:1]
        try:
            if self.share:
                connection.request(self.share)
        except AgentError:
            self.end_sharing()
        for task in self.open_tasks():
            try:
                connection.request(p.Follow(task.id))
            except AgentError as error:
                self.abandon(task.id, error.failure)
        return connection

    def _recover(self) -> None:
        """Reconnect after a cut. One that is not shared and follows no task can wait."""
        farewell = self._farewell
        if self._closed or not (self.open_tasks() or self.share):
            return
        try:
            if farewell and farewell.successor is None:
                raise AgentError(_STOPPED.message, _STOPPED.kind)
            if farewell and farewell.successor != RELEASE:
                self._await_successor()
            self.request(p.Describe())
        except AgentError as error:
            for task in self.open_tasks():
                self.abandon(task.id, error.failure)
            self.end_sharing()

    def _await_successor(self) -> None:
        """Let the newer kernel start the next host. An older one would be made to leave again."""
        home, deadline = Home.find(), time.monotonic() + _SUCCESSOR_SECONDS
        leaving = self._connection.welcome.pid if self._connection else None
        while time.monotonic() < deadline:
            if (address := home.address()) and address.pid != leaving:
                return
            time.sleep(0.02)

    def _take(self, news: p.News) -> None:
        with self.lock:
            match news:
                case Delta(task=0):
                    if self._on_status:
                        self._on_status(news.status or "")
                    return
                case Delta():
                    if task := self.tasks.get(news.task):
                        task.stream(news)
                    self.touch()
                    return
                case Record():
                    if task := self.tasks.get(news.event.task):
                        task.apply(news)
                case p.Snapshot():
                    self.tasks[news.task.id] = news.task
                    self.abandoned.discard(news.task.id)
                case p.Welcome():
                    self.cards = {card.id: card for card in news.cards}
                    self.owed = news.owed
                    if self.share and self.share.conversation != news.conversation:
                        self.share = None
                case p.OwedChanged():
                    self.owed = news.owed
                case p.CardsChanged():
                    self.cards.update((card.id, card) for card in news.opened)
                    for card in news.closed:
                        self.cards.pop(card, None)
                case p.Stuck():
                    self.abandon(news.task, news.error)
                case p.Leaving():
                    self._farewell = news
            self.announce()

    def announce(self) -> None:
        """Let the painter and the listeners know that something has changed."""
        with self.lock:
            self.events += 1
            self.changed.notify_all()
            for listener in self.listeners:
                listener()
