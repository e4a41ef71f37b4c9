"""A cell that blocks until work ends, and meanwhile serves clicks and runs approved code."""

import select
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.executor import Executor
from kernel_ext.kernel.internals import Pump
from kernel_ext.kernel.stage import Showing, Stage
from kernel_ext.kernel.window import Window

# The bell ends a wait at once. This only bounds one whose signal went to another thread.
_WAIT_SECONDS = 0.5


class Hold:
    """To be used with interrupts held. `catch_up` acts on what has overtaken the kernel's queue."""

    def __init__(
        self,
        cell: Cell,
        window: Window,
        stage: Stage,
        executor: Executor,
        catch_up: Callable[[], None],
    ) -> None:
        self.cell = cell
        self.showings: list[Showing] = []
        self.reruns: list[Cell] = []  # of this cell, queued behind it
        self.deaf_because = ""  # why clicks cannot be served, if they cannot
        self._window = window
        self._stage = stage
        self._executor = executor
        self._catch_up = catch_up
        self._pump: Pump | None = None
        self._bell, self._ringer = socket.socketpair()
        self._bell.setblocking(False)
        self._ringer.setblocking(False)
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        self._window.listeners.append(self.ring)
        if self.cell.kernel and interrupts.on_main_thread():
            try:
                self._pump = Pump(self.cell.kernel)
            except (AttributeError, LookupError, TypeError) as error:
                self.deaf_because = f"{type(error).__name__}: {error}"
            else:
                self._undo.enter_context(self._pump)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        with self._window.lock:
            self._window.listeners.remove(self.ring)
        self._bell.close()
        self._ringer.close()

    def wait(self, *, cancels: bool) -> None:
        """Return once all the work has ended, or in a batch run needs a card answered."""
        ids = {showing.work for showing in self.showings}
        while True:
            self.run_offers(lambda work: cancels and work in ids)
            unfinished = {work.id for work in self._window.open_works()} & ids
            if not unfinished:
                self._look()
                return
            for showing in self.showings:
                if showing.work in unfinished and (cards := self._window.cards_of(showing.work)):
                    if showing.screen.cell.is_batch:
                        return
                    if showing.screen.prompts:
                        self._stage.paint_now(showing)
                        showing.screen.attend(cards)
            self._idle(_WAIT_SECONDS)

    def run_offers(self, cancels: Callable[[int], bool]) -> None:
        self._executor.run_offers(cancels, self._look)

    def ring(self) -> None:
        """End the present wait."""
        with suppress(OSError):  # the bell is full, or closed
            self._ringer.send(b"!")

    def _look(self) -> None:
        """Hear what the user has said while code was running."""
        if self._pump:
            self._pump.serve(self._bell.fileno(), 0)
        self._catch_up()

    def _idle(self, seconds: float) -> None:
        if self._pump:
            self._pump.serve(self._bell.fileno(), seconds)
        else:
            select.select([self._bell], [], [], seconds)
        with suppress(BlockingIOError):
            self._bell.recv(65536)
        interrupts.check()
