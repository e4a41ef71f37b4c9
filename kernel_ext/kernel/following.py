"""Following work under a cell, from the request that begins it to its outcome."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.doorbell import Doorbell
from kernel_ext.kernel.executor import Executor, is_restarting
from kernel_ext.kernel.hold import Hold
from kernel_ext.kernel.internals import hears_while_busy
from kernel_ext.kernel.outcome import Outcome, read_outcome
from kernel_ext.kernel.rebinds import rebinds
from kernel_ext.kernel.screens import PlainScreen, Screen, WidgetScreen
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

_CANCEL_SECONDS = 2  # how long an interrupted cell waits for the host to confirm


@dataclass(frozen=True)
class Manner:
    """How a cell follows the work that it begins."""

    background: bool = False
    quiet: bool = False
    variable: str | None = None


class Follower:
    def __init__(self, shell: InteractiveShell, window: Window, surroundings: Surroundings) -> None:
        self.shell = shell
        self.executor = Executor(shell, window, surroundings)
        self.stage = Stage(window, self.executor.outputs)
        self.stage.banner = self._banner
        self.catch_up: Callable[[], None] = lambda: None
        self._window = window
        self._surroundings = surroundings
        self._holds: list[Hold] = []
        self._joins: dict[str, tuple[int, ...]] = {}  # the work that a queued rerun attaches to
        self._variables: dict[str, int] = {}  # the work that each `--var` was last given to
        self._doorbell = Doorbell(self._needs_main_thread, window.lock)
        window.listeners.append(self._doorbell.ring)

    @property
    def is_active(self) -> bool:
        return bool(self._holds or self._window.open_works())

    def close(self) -> None:
        self._doorbell.close()
        self.stage.close()

    def joins(self, cell: Cell) -> tuple[int, ...]:
        """The work that was blocking this cell when the user ran it again."""
        return self._joins.get(cell.request_id, ())

    def begin(
        self,
        request: p.Ask | p.Delegate,
        manner: Manner,
        on_begun: OnBegun = lambda begun: None,
    ) -> Outcome:
        """Send the request, and follow its work. An interrupt cancels that."""
        cell = Cell(self.shell)
        cell.flush()
        if manner.background:
            try:
                work = self._start(request, cell, manner, on_begun).work
            except KeyboardInterrupt:
                raise self._cancel(request.origin.ticket, ()) from None
            return read_outcome(self._window, work)
        with self._holding(cell) as hold:
            try:
                self._start(request, cell, manner, on_begun, hold)
                hold.wait(cancels=True)
            except KeyboardInterrupt:
                raise self._cancel(request.origin.ticket, hold.showings) from None
        if hold.showings[0].outcome is None:
            raise AgentError("It waits on a card. `%consent` shows it.", "consent")
        return hold.showings[0].outcome

    def attach(self, works: Sequence[int]) -> list[Outcome]:
        """Follow work that is there already. An interrupt only ends the waiting."""
        cell = Cell(self.shell)
        cell.flush()
        with self._holding(cell) as hold:
            try:
                for work in works:
                    self._follow(work, cell, Manner(), hold)
                hold.wait(cancels=False)
            except KeyboardInterrupt:
                said = "No longer waiting. The work goes on, and `%session cancel` ends it."
                raise interrupts.brief_interrupt(said) from None
        return [showing.outcome for showing in hold.showings if showing.outcome]

    def serve_background(self) -> None:
        """Run what background work has on offer. The doorbell has got us the main thread."""
        with suppress(KeyboardInterrupt), self._holding(Cell(self.shell)) as hold:
            hold.run_offers(lambda work: True)

    def answer(self, card: str, answer: Answer, cell: Cell) -> Card:
        """Answer a card. If nothing here shows its work, that goes on under `cell`."""
        answered = self._window.request(p.Respond(card, answer))
        if all(showing.work != answered.root for showing in self.stage.showings):
            self._follow(answered.root, cell, Manner(background=True))
        return answered

    def actions(self, cell: Cell) -> Actions:
        def answer(card: str, given: Answer) -> None:
            self.answer(card, given, cell)

        def edit(card: str, text: str | None) -> None:
            self._window.request(p.Edit(card, text))

        def cancel(work: int) -> None:
            self._window.request(p.Cancel(work))

        names = partial(rebinds, self.shell)
        return Actions(answer, cancel, names, edit, hears_while_busy(cell.kernel))

    def stopped_by(self, message: Json) -> int | None:
        """The work whose Stop button this comm message presses, if any."""
        showings = self.stage.showings.copy()
        return next((each.work for each in showings if each.screen.is_stopped_by(message)), None)

    def notice_page(self, page: str, cell: Cell | None = None) -> None:
        """A page has attached, or is running `cell`. It may not have the open cards."""
        with self._window.lock:
            for showing in self.stage.showings:
                has_cards = self._window.cards_of(showing.work)
                showing.screen.notice_page(page, cell if has_cards else None)

    def notice_queued(self, cell: Cell, by_hand: bool) -> None:
        """A cell waits for the kernel. It may be the very one that keeps the kernel busy."""
        if not cell.has_widgets:
            return
        with self._window.lock:
            for hold in self._holds[:1]:
                # The classic notebook does not say which cell it runs.
                looks_alike = by_hand and hold.cell.source == cell.source
                if hold.cell.id == cell.id and (cell.id or looks_alike):
                    hold.reruns.append(cell)
                    for showing in hold.showings:
                        showing.screen.notice_rerun(cell)
            if cell.id:
                self.notice_page(cell.page, cell)

    def _start(
        self,
        request: p.Ask | p.Delegate,
        cell: Cell,
        manner: Manner,
        on_begun: OnBegun,
        hold: Hold | None = None,
    ) -> Showing:
        with interrupts.held(), self.stage.keeping():
            begun = self._window.request(request)
            on_begun(begun)
            if begun.work in request.joins:
                cell.clear()  # the first run of the cell has left this there already
            return self._show(begun, cell, manner, hold)

    def _follow(self, work: int, cell: Cell, manner: Manner, hold: Hold | None = None) -> None:
        with interrupts.held(), self.stage.keeping():
            self._window.request(p.Follow(work))
            self._show(p.Begun(work), cell, manner, hold)

    def _show(self, begun: p.Begun, cell: Cell, manner: Manner, hold: Hold | None) -> Showing:
        work = self._window.works[begun.work]
        bind = partial(self._bind, manner.variable, work.started.origin.variable)
        screen = self._screen(cell, manner, hold.deaf_because if hold else "")
        showing = Showing(begun.work, screen, bind, from_journal=begun.from_journal)
        if manner.variable:
            self._variables[manner.variable] = begun.work
            if isinstance(self.shell.user_ns.get(manner.variable), Outcome):  # an earlier one
                self.shell.user_ns[manner.variable] = read_outcome(self._window, begun.work)
        with self._window.lock:
            if begun.note:
                work.items.insert(0, Note(begun.note, "note", 0))
            if hold:
                hold.showings.append(showing)
                screen.reruns += hold.reruns
            else:
                showing.draw(lambda screen: screen.open())
            return self.stage.add(showing)

    def _bind(self, variable: str | None, asked_for: str, outcome: Outcome) -> None:
        if variable and self._variables[variable] == outcome.id:
            self.shell.user_ns[variable] = outcome
        elif asked_for and not variable:
            # The cell that asked may be another notebook's, so nothing else is replaced.
            held = self.shell.user_ns.get(asked_for, outcome)
            if isinstance(held, Outcome) and held.id == outcome.id:
                self.shell.user_ns[asked_for] = outcome

    def _screen(self, cell: Cell, manner: Manner, deaf_because: str) -> Screen:
        blocking, quiet = not manner.background, manner.quiet
        if cell.has_widgets and deaf_because:
            why = (
                "Buttons cannot work while a cell waits in this version of ipykernel "
                f"({deaf_because}), so cards are text prompts. Interrupt the kernel to stop."
            )
            return PlainScreen(cell, why, self.actions(cell), blocking=True, quiet=quiet)
        if cell.has_widgets:
            screen = WidgetScreen(cell, self.actions(cell), blocking=blocking, quiet=quiet)
            # A cell that was edited while it blocked also holds the work that it began before.
            screen.owns_cell &= self._joins.get(cell.request_id) != ()
            return screen
        if blocking and not cell.kernel:
            from kernel_ext.kernel.terminal import TerminalScreen

            return TerminalScreen(cell, self.actions(cell), quiet=quiet)
        return Screen(cell, blocking=blocking, quiet=quiet)

    @contextmanager
    def _holding(self, cell: Cell) -> Iterator[Hold]:
        hold = Hold(cell, self._window, self.stage, self.executor, self.catch_up)
        with interrupts.held(hold.ring), hold:
            self._holds.append(hold)
            try:
                yield hold
            finally:
                self._holds.remove(hold)
                works = tuple(showing.work for showing in hold.showings)
                for rerun in hold.reruns:
                    same = works if rerun.source == cell.source else ()
                    self._joins[rerun.request_id] = self.joins(rerun) + same
                self.stage.finish_ended(blocking=hold.showings)
                for showing in hold.showings:
                    self.stage.to_background(showing)
                with self._window.lock:
                    self._doorbell.ring()

    def _cancel(self, ticket: str, shown: Sequence[Showing]) -> KeyboardInterrupt:
        """Cancel what a request began, even with no response yet. Give the interrupt to raise."""
        if not self._window.was_linked or is_restarting(self.shell):
            return interrupts.brief_interrupt()
        request = p.Cancel(shown[0].work) if shown else p.Withdraw(ticket)
        delay = self._window.insist(request, _CANCEL_SECONDS)
        return interrupts.brief_interrupt(f"Interrupted. {delay}".rstrip())

    def _needs_main_thread(self) -> bool:
        has_kernel = hasattr(self.shell, "kernel") and not self.shell.exit_now
        return has_kernel and not self._holds and self.executor.is_needed

    def _banner(self) -> Tray | None:
        from kernel_ext_widgets import banner

        cell = self.stage.showings[0].screen.cell
        notebook = PurePath(self._surroundings.identity.path).name
        # Other front ends, such as VS Code, would offer to download anywidget.
        wanted = "JPY_SESSION_NAME" in os.environ and banner.available()
        return banner.Banner(self.actions(cell), notebook) if wanted else None
