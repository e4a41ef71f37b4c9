"""Following work under a cell, from the request that begins it to its outcome."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.doorbell import Doorbell
from kernel_ext.kernel.executor import Executor, is_restarting
from kernel_ext.kernel.hold import Hold
from kernel_ext.kernel.outcome import Outcome, read_outcome
from kernel_ext.kernel.rebinds import rebinds
from kernel_ext.kernel.screens import Screen, WidgetScreen
from kernel_ext.kernel.stage import Showing, Stage, Tray
from kernel_ext.kernel.surroundings import Surroundings
from kernel_ext.kernel.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.errors import AgentError
from kernel_ext.values.work import Note
from kernel_ext_widgets.actions import Actions

OnBegun = Callable[[p.Begun], None]

_FROM_JOURNAL = (
    "This ended while you were away, and is shown from the journal. "
    "Run the cell once more to ask anew."
)


@dataclass(frozen=True)
class Manner:
    """How a cell follows the work that it begins."""

    background: bool = False
    quiet: bool = False
    variable: str | None = None


class Follower:
    def __init__(self, shell: InteractiveShell, window: Window, surroundings: Surroundings) -> None:
        self.executor = Executor(shell, window, surroundings)
        self.stage = Stage(window, self.executor.outputs)
        self.stage.banner = self._banner
        self.on_queued: Callable[[Json], None] = lambda request: None
        self._shell = shell
        self._window = window
        self._surroundings = surroundings
        self._holds = 0
        self._doorbell = Doorbell(self._needs_main_thread, window.lock)
        window.listeners.append(self._doorbell.ring)

    def close(self) -> None:
        self._doorbell.close()
        self.stage.close()

    def begin(
        self,
        request: p.Ask | p.Delegate,
        manner: Manner,
        on_begun: OnBegun = lambda begun: None,
    ) -> Outcome:
        """Send the request, and follow its work. An interrupt cancels that."""
        cell = Cell(self._shell)
        cell.flush()
        if manner.background:
            work = self._start(request, cell, manner, on_begun).work
            return read_outcome(self._window, work)
        shown: list[Showing] = []
        with self._holding(cell, shown) as hold:
            try:
                hold.begin()
                shown.append(self._start(request, cell, manner, on_begun))
                hold.wait(shown, cancels=True)
            except KeyboardInterrupt:
                self._cancel(request.origin.ticket, shown)
                self.stage.finish_ended(blocking=shown)
                raise interrupts.brief_interrupt() from None
        if shown[0].outcome is None:
            raise AgentError("It waits on a card. `%consent` shows it.", "consent")
        return shown[0].outcome

    def attach(self, works: Sequence[int]) -> list[Outcome]:
        """Follow work that is there already. An interrupt only ends the waiting."""
        cell = Cell(self._shell)
        cell.flush()
        shown: list[Showing] = []
        with self._holding(cell, shown) as hold:
            try:
                hold.begin()
                for work in works:
                    shown.append(self._follow(work, cell, Manner()))
                hold.wait(shown, cancels=False)
            except KeyboardInterrupt:
                said = "No longer waiting. The work goes on, and `%session cancel` ends it."
                raise interrupts.brief_interrupt(said) from None
        return [showing.outcome for showing in shown if showing.outcome]

    def answer(self, card: str, answer: Answer, cell: Cell) -> Card:
        """Answer a card. If nothing here shows its work, that goes on under `cell`."""
        answered = self._window.request(p.Respond(card, answer))
        if all(showing.work != answered.root for showing in self.stage.showings):
            self._follow(answered.root, cell, Manner(background=True))
        return answered

    def actions(self, cell: Cell) -> Actions:
        def answer(card: str, given: Answer) -> None:
            self.answer(card, given, cell)

        def cancel(work: int) -> None:
            self._window.request(p.Cancel(work))

        return Actions(answer, cancel, lambda code: rebinds(self._shell, code))

    def notice_page(self, page: str, cell: Cell | None = None) -> None:
        """A page has attached, or is running `cell`. It may not have the open cards."""
        with self._window.lock:
            for showing in self.stage.showings:
                has_cards = self._window.cards_of(showing.work)
                showing.screen.notice_page(page, cell if has_cards else None)

    def _start(
        self, request: p.Request[p.Begun], cell: Cell, manner: Manner, on_begun: OnBegun
    ) -> Showing:
        with interrupts.held(), self.stage.keeping():
            begun = self._window.request(request)
            on_begun(begun)
            return self._show(begun, cell, manner)

    def _follow(self, work: int, cell: Cell, manner: Manner) -> Showing:
        with interrupts.held(), self.stage.keeping():
            self._window.request(p.Follow(work))
            return self._show(p.Begun(work), cell, manner)

    def _show(self, begun: p.Begun, cell: Cell, manner: Manner) -> Showing:
        def bind(outcome: Outcome) -> None:
            if manner.variable:
                self._shell.user_ns[manner.variable] = outcome
            elif asked_for:  # by a cell that may be another notebook's, so nothing is replaced
                self._shell.user_ns.setdefault(asked_for, outcome)

        work = self._window.works[begun.work]
        asked_for = work.started.origin.variable
        screen = self._screen(cell, manner)
        if begun.from_journal:
            work.items.insert(0, Note(_FROM_JOURNAL, "note", 0))
        if manner.background:
            screen.open()
        return self.stage.add(Showing(begun.work, screen, bind))

    def _screen(self, cell: Cell, manner: Manner) -> Screen:
        blocking = not manner.background
        if cell.has_widgets:
            return WidgetScreen(cell, self.actions(cell), blocking=blocking, quiet=manner.quiet)
        if blocking and not cell.kernel:
            from kernel_ext.kernel.terminal import TerminalScreen

            return TerminalScreen(cell, self.actions(cell), quiet=manner.quiet)
        return Screen(cell, blocking=blocking, quiet=manner.quiet)

    @contextmanager
    def _holding(self, cell: Cell, shown: list[Showing]) -> Iterator[Hold]:
        hold = Hold(cell, self._window, self.stage, self.executor, self.on_queued)
        with interrupts.held(hold.ring), hold:
            self._holds += 1
            try:
                yield hold
            finally:
                self._holds -= 1
                self.stage.finish_ended(blocking=shown)
                for showing in shown:
                    self.stage.to_background(showing)
                with self._window.lock:
                    self._doorbell.ring()

    def _cancel(self, ticket: str, shown: Sequence[Showing]) -> None:
        """Cancel what a request began, even if the interrupt came before its response did."""
        if not shown and self._window.is_linked:
            self._window.request(p.Describe())  # its news has come by then
        ids = {showing.work for showing in shown}
        for work in self._window.open_works():
            ours = work.id in ids or work.started.origin.ticket == ticket
            if ours and not is_restarting(self._shell):
                self._window.request(p.Cancel(work.id))

    def _needs_main_thread(self) -> bool:
        has_kernel = hasattr(self._shell, "kernel") and not self._shell.exit_now
        return has_kernel and not self._holds and self.executor.offer() is not None

    def _banner(self) -> Tray | None:
        from kernel_ext_widgets import banner

        cell = self.stage.showings[0].screen.cell
        notebook = PurePath(self._surroundings.identity.path).name
        # Other front ends, such as VS Code, would offer to download anywidget.
        wanted = "JPY_SESSION_NAME" in os.environ and banner.available()
        return banner.Banner(self.actions(cell), notebook) if wanted else None
