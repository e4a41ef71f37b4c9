"""A cell that blocks until its tasks end, and meanwhile serves clicks and runs approved code."""

import select
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.compat.inbox import Pump
from kernel_ext.kernel.display.painter import Painter, TaskDisplay
from kernel_ext.kernel.execution.executor import Executor
from kernel_ext.values.cards import Card

# The wake-up socket ends a wait at once. This limit is for a signal that went to another thread.
_WAIT_SECONDS = 0.5
_TYPING_SECONDS = 0.05  # how often a prompt looks for its answer


class BlockingCell:
    """Owns a waiting cell's `Pump` and wake-up socket. Use it with interrupts held."""

    def __init__(
        self,
        cell: Cell,
        client: HostClient,
        painter: Painter,
        executor: Executor,
        catch_up: Callable[[], None],
    ) -> None:
        self.cell = cell
        self.is_on_main_thread = interrupts.on_main_thread()
        self.displays: list[TaskDisplay] = []
        self.reruns: list[Cell] = []  # of this cell, queued behind it
        self.why_no_clicks = ""  # why clicks cannot be served, if they cannot
        self._client = client
        self._painter = painter
        self._executor = executor
        self._catch_up = catch_up  # acts early on messages that are in the kernel's queue
        self._pump: Pump | None = None
        self._wake_writer: socket.socket | None = None
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        # Opened here, where interrupts are held, so that none can leave them open.
        self._wake_reader, writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        writer.setblocking(False)
        self._wake_writer = writer
        self.wake()  # for an interrupt that came before there was a socket
        with self._client.lock:
            self._client.listeners.append(self.wake)
        if self.cell.kernel and self.is_on_main_thread:
            try:
                self._pump = Pump(self.cell.kernel)
            except (AttributeError, LookupError, TypeError) as error:
                self.why_no_clicks = f"{type(error).__name__}: {error}"
            else:
                self._undo.enter_context(self._pump)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        with self._client.lock:
            self._client.listeners.remove(self.wake)
        self._wake_reader.close()
        if self._wake_writer:
            self._wake_writer.close()

    def wait(self, *, cancels: bool) -> None:
        """Return once all the tasks have ended, or in a batch run once one waits on a card."""
        ids = {display.task for display in self.displays}
        while True:
            self.run_offers(lambda task: cancels and task in ids)
            unfinished = {task.id for task in self._client.open_tasks()} & ids
            if not unfinished:
                self._serve_arrivals()
                return
            for display in self.displays:
                if display.task in unfinished and (cards := self._client.cards_of(display.task)):
                    if display.screen.cell.is_batch:
                        return
                    if display.screen.prompts:
                        self._painter.paint_now(display)
                        display.screen.prompt_for(cards[0], partial(self._still_waits, cards[0]))
            self._idle(_WAIT_SECONDS)

    def run_offers(self, cancels: Callable[[int], bool]) -> None:
        self._executor.run_offers(cancels, self._serve_arrivals)

    def wake(self) -> None:
        with suppress(OSError):  # the wake-up socket is full, or closed
            if self._wake_writer:
                self._wake_writer.send(b"!")

    def _still_waits(self, card: Card) -> bool:
        self._idle(_TYPING_SECONDS)
        return any(each.id == card.id for each in self._client.cards_of(card.root))

    def _serve_arrivals(self) -> None:
        """Handle the clicks and queued commands that came while code was running."""
        if self._pump:
            self._pump.serve(self._wake_reader.fileno(), 0)
        self._catch_up()

    def _idle(self, seconds: float) -> None:
        if self._pump:
            self._pump.serve(self._wake_reader.fileno(), seconds)
        else:
            select.select([self._wake_reader], [], [], seconds)
        with suppress(BlockingIOError):
            self._wake_reader.recv(65536)
        interrupts.check()
