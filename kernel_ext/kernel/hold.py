"""A cell that blocks until work ends, and meanwhile serves clicks and runs approved code."""

import select
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.executor import Executor
from kernel_ext.kernel.internals import Pump
from kernel_ext.kernel.stage import Showing, Stage
from kernel_ext.kernel.window import Window
from kernel_ext.values.base import Json

# The bell ends a wait at once. This only bounds one whose signal went to another thread.
_WAIT_SECONDS = 0.5


class Hold:
    """To be used with interrupts held.

    `on_queued` is shown the cells that the user runs meanwhile, but not those of Run All.
    """

    def __init__(
        self,
        cell: Cell,
        window: Window,
        stage: Stage,
        executor: Executor,
        on_queued: Callable[[Json], None],
    ) -> None:
        self._window = window
        self._stage = stage
        self._executor = executor
        self._on_queued = on_queued
        self._begun = False
        self._pump = Pump.create(cell.kernel, self._queued)
        self._bell, self._ringer = socket.socketpair()
        self._bell.setblocking(False)
        self._ringer.setblocking(False)

    def __enter__(self) -> Self:
        self._window.listeners.append(self.ring)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._window.lock:
            self._window.listeners.remove(self.ring)
        self._bell.close()
        self._ringer.close()

    def begin(self) -> None:
        """Pass on what is queued already. It was sent along with this cell, and keeps its order."""
        self._idle(0)
        self._begun = True

    def wait(self, showings: Sequence[Showing], *, cancels: bool) -> None:
        """Return once all the work has ended, or in a batch run needs a card answered."""
        ids = {showing.work for showing in showings}
        while True:
            self._executor.run_offers(lambda work: cancels and work in ids)
            unfinished = {work.id for work in self._window.open_works()} & ids
            if not unfinished:
                return
            for showing in showings:
                if showing.work in unfinished and (cards := self._window.cards_of(showing.work)):
                    if showing.screen.cell.is_batch:
                        return
                    if not showing.screen.cell.kernel:
                        self._stage.paint_now(showing)
                        showing.screen.attend(cards)
            self._idle(_WAIT_SECONDS)

    def ring(self) -> None:
        """End the present wait."""
        with suppress(OSError):  # the bell is full, or closed
            self._ringer.send(b"!")

    def _idle(self, seconds: float) -> None:
        if self._pump:
            self._pump.serve(self._bell.fileno(), seconds)
        else:
            select.select([self._bell], [], [], seconds)
        with suppress(BlockingIOError):
            self._bell.recv(65536)
        interrupts.check()

    def _queued(self, request: Json) -> None:
        if self._begun:
            self._on_queued(request)
