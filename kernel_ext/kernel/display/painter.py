"""Keeping the screens in step with their tasks."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import gather
from kernel_ext.kernel import interrupts
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.display.screens import Screen, WidgetScreen
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.errors import AgentError
from kernel_ext_widgets.actions import Actions

log = logging.getLogger(__name__)

R = TypeVar("R")

# The first paint waits this long, since an answer that is complete by then needs no widget.
_FIRST_PAINT_SECONDS = 0.02
# Repaint at least this often, since the server does not cull a kernel whose widgets change.
_HEARTBEAT_SECONDS = 2


class CardList(Protocol):
    """Shows open cards apart from the view of their task."""

    def show(self, cards: Sequence[Card]) -> None: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class TaskDisplay:
    task: int
    screen: Screen
    on_end: Callable[[Outcome], None] = lambda outcome: None
    outcome: Outcome | None = None
    rest_until: float = field(default_factory=lambda: time.monotonic() + _FIRST_PAINT_SECONDS)
    painted_at: float | None = None
    events: int = -1  # the client's counts when this display was last painted
    deltas: int = -1
    from_journal: bool = False  # this and the next are as in `Begun`
    repeated: bool = False

    def draw(self, action: Callable[[Screen], R]) -> R:
        """Run `action` on the screen. If that fails, a simpler screen takes over the task."""
        try:
            return action(self.screen)
        except Exception as fault:
            self.screen = self.screen.simpler(fault)
            return action(self.screen)


class Painter:
    """Owns the displays, card lists and banner, and a thread that paints while there are any."""

    def __init__(
        self,
        client: HostClient,
        running: Callable[[int], Sequence[Json] | None],
        new_banner: Callable[[Actions], CardList | None],
    ) -> None:
        self.displays: list[TaskDisplay] = []
        self._new_banner = new_banner
        self._client = client
        self._running = running
        self._card_lists: list[CardList] = []
        self._banner: CardList | None = None
        self._cards_seen = -1
        self._finishing = threading.RLock()
        self._thread: threading.Thread | None = None

    def add(self, display: TaskDisplay) -> TaskDisplay:
        with self._client.lock:
            cell = display.screen.cell
            for other in self.displays.copy():
                if other.task == display.task and cell.id and other.screen.cell.id == cell.id:
                    self.drop(other)
            self.displays.append(display)
            self._wake()
        return display

    def add_card_list(self, card_list: CardList) -> None:
        """Keep a card list up to date, and close it when no card is left."""
        with self._client.lock:
            self._card_lists.append(card_list)
            self._wake()

    def drop(self, display: TaskDisplay) -> None:
        with self._client.lock:
            if display in self.displays:
                self.displays.remove(display)
                display.screen.close()
                self._client.changed.notify_all()

    def to_background(self, display: TaskDisplay) -> None:
        """Go on drawing a task whose cell has stopped waiting for it."""
        with self._client.lock:
            if display in self.displays:
                display.draw(lambda screen: screen.release())
                self._client.changed.notify_all()

    def live_views(self) -> list[str]:
        """The model ids of the views that are being painted."""
        with self._client.lock:
            screens = [display.screen for display in self.displays]
            return [screen.model_id for screen in screens if isinstance(screen, WidgetScreen)]

    def finishing_paused(self) -> AbstractContextManager[object]:
        """Keep ended tasks in the client while a display for one is being set up."""
        return self._finishing

    def paint_now(self, display: TaskDisplay) -> None:
        with self._client.lock:
            self._paint(display)

    def finish_ended(self, *, blocking: Sequence[TaskDisplay] = ()) -> None:
        """Finish the displays of ended tasks: those in the background, and those in `blocking`."""
        with self._finishing:
            ended = self._take_ended(blocking)
            for display in ended:
                self._finish(display)
            with self._client.lock:
                shown = {display.task for display in self.displays}
                for task in {display.task for display in ended} - shown:
                    self._client.forget(task)

    def close(self) -> None:
        with self._client.lock:
            for display in self.displays.copy():
                self.drop(display)
            self._show_cards(())
            self._client.changed.notify_all()
        if thread := self._thread:
            thread.join(5)

    @interrupts.held()
    def _wake(self) -> None:
        self._client.changed.notify_all()
        if self._thread is None:
            self._thread = threading.Thread(
                target=copy_context().run,  # or ipykernel 7.0 has no parent for a widget's message
                args=(self._run,),
                name="kernel-ext painter",
                daemon=True,
            )
            self._thread.start()

    def _run(self) -> None:
        while True:
            with self._client.lock:
                self._paint_cards()
                if not self.displays and not self._card_lists:
                    self._thread = None
                    return
                if not (ended := bool(self._ended(()))):
                    waits = [self._paint_if_due(display) for display in self.displays]
                    self._client.changed.wait(min(waits, default=None))
            if ended:
                self.finish_ended()

    def _paint_if_due(self, display: TaskDisplay) -> float:
        """Give the seconds until the display is due again, if nothing else happens."""
        client, now = self._client, time.monotonic()
        if client.tasks[display.task].ending:
            return _HEARTBEAT_SECONDS
        if display.painted_at is None:
            due = display.rest_until
        elif display.events != client.events:
            due = now
        elif display.deltas != client.deltas:
            due = display.rest_until
        else:
            due = display.painted_at + _HEARTBEAT_SECONDS
        if now < due:
            return due - now
        self._paint(display)
        return _HEARTBEAT_SECONDS

    def _paint(self, display: TaskDisplay) -> None:
        client, task = self._client, display.task
        display.events, display.deltas = client.events, client.deltas
        display.painted_at = time.monotonic()
        shown = client.tasks[task], client.cards_of(task), self._running(task) or ()
        display.rest_until = display.painted_at + _HEARTBEAT_SECONDS
        with _contained("its view"):
            pause = display.draw(lambda screen: screen.paint(*shown))
            display.rest_until = display.painted_at + pause

    def _paint_cards(self) -> None:
        if self._cards_seen != self._client.events or not self.displays:
            self._cards_seen = self._client.events
            self._show_cards(list(self._client.cards.values()))

    def _show_cards(self, cards: Sequence[Card]) -> None:
        with _contained("its banner"):
            self._show_banner(cards)
        for card_list in self._card_lists:
            with _contained("the open cards"):
                card_list.show(cards)
                if not cards:
                    card_list.close()
        if not cards:
            self._card_lists.clear()

    def _show_banner(self, cards: Sequence[Card]) -> None:
        drawn = {d.task: d.screen for d in self.displays if isinstance(d.screen, WidgetScreen)}
        cards = [card for card in cards if card.root in drawn]
        try:
            if cards and self._banner is None:
                self._banner = self._new_banner(drawn[cards[0].root].actions)
            if self._banner:
                self._banner.show(cards)
        except Exception:
            self._banner, self._new_banner = None, lambda _: None  # it would only fail again
            raise

    def _ended(self, blocking: Sequence[TaskDisplay]) -> list[TaskDisplay]:
        return [
            display
            for display in self.displays
            if self._client.tasks[display.task].ending
            and self._running(display.task) is None  # code that was stopped may take its time
            and (not display.screen.blocking or display in blocking)
        ]

    def _take_ended(self, blocking: Sequence[TaskDisplay]) -> list[TaskDisplay]:
        with self._client.lock:
            ended = self._ended(blocking)
            self.displays = [display for display in self.displays if display not in ended]
            self._client.changed.notify_all()
            return ended

    def _finish(self, display: TaskDisplay) -> None:
        client = self._client
        task, abandoned = client.tasks[display.task], display.task in client.abandoned
        try:
            children = () if abandoned else gather(task, client)
        except AgentError:  # the conversation was deleted meanwhile
            children = ()
        display.outcome = Outcome(task, children)
        display.on_end(display.outcome)
        with _contained("the ending"):
            if display.draw(lambda screen: screen.finish(task, children)) and not abandoned:
                page = display.screen.cell.page
                client.notify(p.Saw(task.id, page, display.from_journal, display.repeated))


@contextmanager
def _contained(what: str) -> Iterator[None]:
    """One thread paints every view, so a fault in one of them must not end it."""
    try:
        yield
    except Exception as fault:
        log.warning("kernel-ext could not draw %s. %s: %s", what, type(fault).__name__, fault)
