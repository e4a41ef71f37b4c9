"""Keeping the screens in step with the work, on a thread that lives only while there are any."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.kernel.screens import Screen, WidgetScreen
from kernel_ext.kernel.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.link.reading import gather
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.errors import AgentError

log = logging.getLogger(__name__)

R = TypeVar("R")

# An answer that is complete by then needs no widget at all.
_FIRST_PAINT_SECONDS = 0.02
# The server's culler spares a kernel whose widgets change.
_HEARTBEAT_SECONDS = 2


class Tray(Protocol):
    """Shows open cards apart from the view of their work."""

    def show(self, cards: Sequence[Card]) -> None: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class Showing:
    work: int
    screen: Screen
    on_end: Callable[[Outcome], None] = lambda outcome: None
    outcome: Outcome | None = None
    rest_until: float = field(default_factory=lambda: time.monotonic() + _FIRST_PAINT_SECONDS)
    painted_at: float | None = None
    events: int = -1  # the window's counts when it was last painted
    deltas: int = -1
    from_journal: bool = False

    def draw(self, action: Callable[[Screen], R]) -> R:
        """A fault in drawing must not cost the work, so a simpler screen takes over."""
        try:
            return action(self.screen)
        except Exception as fault:
            self.screen = self.screen.simpler(fault)
            return action(self.screen)


class Stage:
    def __init__(self, window: Window, running: Callable[[int], Sequence[Json] | None]) -> None:
        self.showings: list[Showing] = []
        self.banner: Callable[[], Tray | None] = lambda: None
        self._window = window
        self._running = running
        self._trays: list[Tray] = []
        self._banner: Tray | None = None
        self._cards_seen = -1
        self._finishing = threading.RLock()
        self._thread: threading.Thread | None = None

    def add(self, showing: Showing) -> Showing:
        with self._window.lock:
            cell = showing.screen.cell
            for other in self.showings.copy():
                if other.work == showing.work and cell.id and other.screen.cell.id == cell.id:
                    self.drop(other)
            self.showings.append(showing)
            self._wake()
        return showing

    def add_tray(self, tray: Tray) -> None:
        """Keep it up to date, and close it when no card is left."""
        with self._window.lock:
            self._trays.append(tray)
            self._wake()

    def drop(self, showing: Showing) -> None:
        with self._window.lock:
            if showing in self.showings:
                self.showings.remove(showing)
                showing.screen.close()
                self._window.changed.notify_all()

    def to_background(self, showing: Showing) -> None:
        """Go on drawing work whose cell has stopped waiting for it."""
        with self._window.lock:
            if showing in self.showings:
                showing.draw(lambda screen: screen.release())
                self._window.changed.notify_all()

    def keeping(self) -> AbstractContextManager[object]:
        """Keep ended work in the window while a showing for it is being set up."""
        return self._finishing

    def paint_now(self, showing: Showing) -> None:
        with self._window.lock:
            self._paint(showing)

    def finish_ended(self, *, blocking: Sequence[Showing] = ()) -> None:
        """Finish what has ended in the background, and those of `blocking` that have."""
        with self._finishing:
            ended = self._take_ended(blocking)
            for showing in ended:
                self._finish(showing)
            with self._window.lock:
                shown = {showing.work for showing in self.showings}
                for work in {showing.work for showing in ended} - shown:
                    self._window.forget(work)

    def close(self) -> None:
        with self._window.lock:
            for showing in self.showings.copy():
                self.drop(showing)
            self._show_cards(())
            self._window.changed.notify_all()
        if thread := self._thread:
            thread.join(5)

    @interrupts.held()
    def _wake(self) -> None:
        self._window.changed.notify_all()
        if self._thread is None:
            self._thread = threading.Thread(
                target=copy_context().run,  # or ipykernel 7.0 has no parent for a widget's message
                args=(self._run,),
                name="kernel-ext stage",
                daemon=True,
            )
            self._thread.start()

    def _run(self) -> None:
        while True:
            with self._window.lock:
                self._paint_cards()
                if not self.showings and not self._trays:
                    self._thread = None
                    return
                if not (ended := bool(self._ended(()))):
                    waits = [self._paint_if_due(showing) for showing in self.showings]
                    self._window.changed.wait(min(waits, default=None))
            if ended:
                self.finish_ended()

    def _paint_if_due(self, showing: Showing) -> float:
        """Give the seconds until it is due again, if nothing else happens."""
        window, now = self._window, time.monotonic()
        if window.works[showing.work].ending:
            return _HEARTBEAT_SECONDS
        if showing.painted_at is None:
            due = showing.rest_until
        elif showing.events != window.events:
            due = now
        elif showing.deltas != window.deltas:
            due = showing.rest_until
        else:
            due = showing.painted_at + _HEARTBEAT_SECONDS
        if now < due:
            return due - now
        self._paint(showing)
        return _HEARTBEAT_SECONDS

    def _paint(self, showing: Showing) -> None:
        window, work = self._window, showing.work
        showing.events, showing.deltas = window.events, window.deltas
        showing.painted_at = time.monotonic()
        shown = window.works[work], window.cards_of(work), self._running(work) or ()
        showing.rest_until = showing.painted_at + _HEARTBEAT_SECONDS
        with _contained("its view"):
            pause = showing.draw(lambda screen: screen.paint(*shown))
            showing.rest_until = showing.painted_at + pause

    def _paint_cards(self) -> None:
        if self._cards_seen != self._window.events or not self.showings:
            self._cards_seen = self._window.events
            self._show_cards(list(self._window.cards.values()))

    def _show_cards(self, cards: Sequence[Card]) -> None:
        drawn = {each.work for each in self.showings if isinstance(each.screen, WidgetScreen)}
        with _contained("its banner"):
            self._show_banner([card for card in cards if card.root in drawn])
        for tray in self._trays:
            with _contained("the open cards"):
                tray.show(cards)
                if not cards:
                    tray.close()
        if not cards:
            self._trays.clear()

    def _show_banner(self, cards: Sequence[Card]) -> None:
        try:
            if cards and self._banner is None:
                self._banner = self.banner()
            if self._banner:
                self._banner.show(cards)
        except Exception:
            self._banner, self.banner = None, lambda: None  # it would only fail again
            raise

    def _ended(self, blocking: Sequence[Showing]) -> list[Showing]:
        return [
            showing
            for showing in self.showings
            if self._window.works[showing.work].ending
            and self._running(showing.work) is None  # code that was stopped may take its time
            and (not showing.screen.blocking or showing in blocking)
        ]

    def _take_ended(self, blocking: Sequence[Showing]) -> list[Showing]:
        with self._window.lock:
            ended = self._ended(blocking)
            self.showings = [showing for showing in self.showings if showing not in ended]
            self._window.changed.notify_all()
            return ended

    def _finish(self, showing: Showing) -> None:
        window = self._window
        work, abandoned = window.works[showing.work], showing.work in window.abandoned
        try:
            children = () if abandoned else gather(work, window)
        except AgentError:  # the conversation was deleted under it
            children = ()
        showing.outcome = Outcome(work, children)
        showing.on_end(showing.outcome)
        with _contained("the ending"):
            if showing.draw(lambda screen: screen.finish(work, children)) and not abandoned:
                window.notify(p.Saw(work.id, showing.screen.cell.page, showing.from_journal))


@contextmanager
def _contained(what: str) -> Iterator[None]:
    """One thread paints every view, so a fault in one of them must not end it."""
    try:
        yield
    except Exception as fault:
        log.warning("kernel-ext could not draw %s. %s: %s", what, type(fault).__name__, fault)
