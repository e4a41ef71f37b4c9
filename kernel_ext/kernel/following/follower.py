"""Following a task under a cell, from the request that begins it to its outcome."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from IPython.core.interactiveshell import InteractiveShell
from msgspec import Struct

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.compat.inbox import receives_while_busy
from kernel_ext.kernel.compat.shell import may_hold_output
from kernel_ext.kernel.compat.stdin import keyboard_of
from kernel_ext.kernel.display.obstacles import NO_WIDGETS, Obstacle, obstacle_for
from kernel_ext.kernel.display.painter import Painter, TaskDisplay
from kernel_ext.kernel.display.screens import Audience, PlainScreen, Screen, WidgetScreen
from kernel_ext.kernel.execution.blocking import BlockingCell
from kernel_ext.kernel.execution.executor import Executor, is_restarting
from kernel_ext.kernel.execution.waker import Waker
from kernel_ext.kernel.following.checking import Checker
from kernel_ext.kernel.outcome import Outcome, read_outcome
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.errors import AgentError
from kernel_ext.values.task import Note, Task
from kernel_ext_widgets.actions import Actions

Beginning = p.Ask | p.Delegate | p.AskMany
OnBegun = Callable[[p.Begun], None]

_CANCEL_SECONDS = 2  # how long an interrupted cell waits for the host to confirm
_RECENT_SCREENS = 4
_ONE_PROMPT = re.compile(r"\s*%agent .*\s*")


class FollowOptions(Struct, frozen=True):
    """How a cell follows the task that it begins."""

    background: bool = False
    quiet: bool = False
    variable: str | None = None
    passing: bool = False  # show it only until it ends, since the caller shows the ending


class _PassingScreen(WidgetScreen):
    def finish(self, task: Task, children: Sequence[Task]) -> bool:
        self._take_down("")
        return True


class Follower:
    """Owns the cells that are blocked, the names given by `--var`, and the `Waker`.

    It sends the request that begins a task, picks the task's screen, and makes its cell wait.
    """

    def __init__(
        self,
        shell: InteractiveShell,
        client: HostClient,
        executor: Executor,
        painter: Painter,
        audience: Audience,
        catch_up: Callable[[], None],
    ) -> None:
        self._audience = audience
        self.shell, self._client, self._executor = shell, client, executor
        self._painter, self._catch_up = painter, catch_up
        self._blocked: list[BlockingCell] = []
        self._joins: dict[str, tuple[int, ...]] = {}  # the tasks that a queued rerun attaches to
        self._variables: dict[str, int] = {}  # the task that each `--var` was last given to
        # A message that was sent just as its turn ended arrives when its screen has finished.
        self._recent: deque[Screen] = deque(maxlen=_RECENT_SCREENS)
        self._waker = Waker(self._needs_main_thread, client.lock)
        client.listeners.append(self._waker.wake)
        self._checker = Checker(client)

    @property
    def is_active(self) -> bool:
        return bool(self._blocked or self._client.open_tasks())

    def close(self) -> None:
        self._waker.close()

    def joins(self, cell: Cell) -> tuple[int, ...]:
        """The tasks that were blocking this cell when the user ran it again."""
        return self._joins.get(cell.request_id, ())

    def begin(
        self,
        request: Beginning,
        options: FollowOptions,
        on_begun: OnBegun = lambda begun: None,
    ) -> Outcome:
        """Send the request, and follow its task. An interrupt cancels the task."""
        cell = Cell(self.shell)
        if may_hold_output():  # each flush waits for another thread
            cell.flush()
        if options.background:
            try:
                task = self._start(request, cell, options, on_begun).task
            except KeyboardInterrupt:
                raise self._cancel(request.origin.ticket, ()) from None
            return read_outcome(self._client, task)
        with self._executor.serving(request.origin.ticket), self._blocking(cell) as blocked:
            try:
                self._start(request, cell, options, on_begun, blocked)
                blocked.wait(cancels=True)
            except KeyboardInterrupt:
                raise self._cancel(request.origin.ticket, blocked.displays) from None
        if blocked.displays[0].outcome is None:
            raise AgentError("It waits on a card. `%consent` shows it.", "consent")
        return blocked.displays[0].outcome

    def attach(self, tasks: Sequence[int]) -> list[Outcome]:
        """Follow tasks that exist already. An interrupt only ends the waiting."""
        cell = Cell(self.shell)
        cell.flush()
        with self._blocking(cell) as blocked:
            try:
                for task in tasks:
                    self._follow(task, cell, FollowOptions(), blocked)
                blocked.wait(cancels=False)
            except KeyboardInterrupt:
                said = "No longer waiting. The work goes on, and `%session cancel` ends it."
                raise interrupts.brief_interrupt(said) from None
        return [display.outcome for display in blocked.displays if display.outcome]

    def show_unasked(self, task: int, cell: Cell) -> None:
        """Show a task that the host has had this kernel follow, under a cell that has ended."""
        if cell.has_widgets:
            screen = self._screen(cell, task, FollowOptions(background=True), "")
        else:
            screen = PlainScreen(cell, "", blocking=False, quiet=False)
        display = TaskDisplay(task, screen)
        display.draw(lambda screen: screen.open())
        self._painter.add(display)

    def serve_background(self) -> None:
        """Run the calls of background tasks. The waker's request calls this on the main thread."""
        with suppress(KeyboardInterrupt), self._blocking(Cell(self.shell)) as blocked:
            blocked.run_offers(lambda task: True)

    def answer(self, card: str, answer: Answer, cell: Cell) -> Card:
        """Answer a card. If nothing here shows its task, follow the task under `cell`."""
        answered = self._client.request(p.Respond(card, answer))
        if all(display.task != answered.root for display in self._painter.displays):
            self._follow(answered.root, cell, FollowOptions(background=True))
        return answered

    def actions(self, cell: Cell) -> Actions:
        def answer(card: str, given: Answer) -> None:
            self.answer(card, given, cell)

        def edit(card: str, text: str | None) -> None:
            self._client.request(p.Edit(card, text))

        def cancel(task: int) -> None:
            self._client.request(p.Cancel(task))

        def tell(task: int, text: str, ticket: str) -> None:
            self._client.request(p.Tell(text, ticket, task))

        forecast = self._executor.forecast
        hears_stop = receives_while_busy(cell.kernel)
        return Actions(
            answer, cancel, forecast, edit, tell, hears_stop, self._audience.catches_up(cell.page)
        )

    def stopped_by(self, message: Json) -> int | None:
        """The task whose Stop button this comm message presses, if any."""
        displays = self._painter.displays.copy()
        return next((each.task for each in displays if each.screen.is_stopped_by(message)), None)

    def telling(self, message: Json) -> Callable[[], None] | None:
        """What to do about a comm message, if it holds text that was typed into a turn's field."""
        screens = [*(each.screen for each in self._painter.displays.copy()), *self._recent.copy()]
        return next(filter(None, (screen.telling(message) for screen in screens)), None)

    def card_widget(self, message: Json) -> object | None:
        """The widget that a comm message is for, if it is on a card that a thread waits for.

        The main thread may be waiting for that thread, and would then never get to the message.
        """
        threads = [blocked for blocked in self._blocked.copy() if not blocked.is_on_main_thread]
        screens = [display.screen for blocked in threads for display in blocked.displays]
        return next(filter(None, (screen.card_widget(message) for screen in screens)), None)

    def notice_page(self, page: str, cell: Cell | None = None) -> None:
        """A page has attached, or is running `cell`. That page may not show the open cards yet."""
        with self._client.lock:
            for display in self._painter.displays:
                has_cards = self._client.cards_of(display.task)
                display.screen.notice_page(page, cell if has_cards else None)

    def notice_queued(self, cell: Cell, by_hand: bool) -> None:
        """A cell has been queued. It may be a rerun of the cell that is blocking the kernel."""
        if not cell.has_widgets:
            return
        with self._client.lock:
            for blocked in self._blocked_on_main()[:1]:
                # The classic notebook does not say which cell it runs.
                looks_alike = by_hand and blocked.cell.source == cell.source
                if blocked.cell.id == cell.id and (cell.id or looks_alike):
                    blocked.reruns.append(cell)
                    for display in blocked.displays:
                        display.screen.notice_rerun(cell)
            if cell.id:
                self.notice_page(cell.page, cell)

    def _start(
        self,
        request: Beginning,
        cell: Cell,
        options: FollowOptions,
        on_begun: OnBegun,
        blocked: BlockingCell | None = None,
    ) -> TaskDisplay:
        with interrupts.held(), self._painter.finishing_paused():
            begun = self._client.request(request)
            on_begun(begun)
            if begun.task in request.joins:
                cell.clear()  # the cell's first run has already drawn this task here
            return self._show(begun, cell, options, blocked)

    def _follow(
        self, task: int, cell: Cell, options: FollowOptions, blocked: BlockingCell | None = None
    ) -> None:
        with interrupts.held(), self._painter.finishing_paused():
            self._client.request(p.Follow(task))
            self._show(p.Begun(task), cell, options, blocked)

    def _show(
        self, begun: p.Begun, cell: Cell, options: FollowOptions, blocked: BlockingCell | None
    ) -> TaskDisplay:
        task = self._client.tasks[begun.task]
        bind = partial(self._bind, options.variable, task.started.origin.variable)
        screen = self._screen(cell, task.id, options, blocked.why_no_clicks if blocked else "")
        self._recent.append(screen)
        display = TaskDisplay(
            begun.task, screen, bind, from_journal=begun.from_journal, repeated=begun.repeated
        )
        if options.variable:
            self._variables[options.variable] = begun.task
            holds_earlier = isinstance(self.shell.user_ns.get(options.variable), Outcome)
            if holds_earlier or (task.started.map and options.background):
                self.shell.user_ns[options.variable] = read_outcome(self._client, begun.task)
        with self._client.lock:
            if begun.note:
                task.items.insert(0, Note(begun.note, "note", task.began_at))
            if blocked:
                blocked.displays.append(display)
                screen.reruns += blocked.reruns
            else:
                display.draw(lambda screen: screen.open())
            return self._painter.add(display)

    def _bind(self, variable: str | None, asked_for: str, outcome: Outcome) -> None:
        if variable and self._variables[variable] == outcome.id:
            self.shell.user_ns[variable] = outcome
        elif asked_for and not variable:
            # The cell that asked may be another notebook's, so nothing else is replaced.
            held = self.shell.user_ns.get(asked_for, outcome)
            if isinstance(held, Outcome) and held.id == outcome.id:
                self.shell.user_ns[asked_for] = outcome

    def _screen(self, cell: Cell, task: int, options: FollowOptions, why_no_clicks: str) -> Screen:
        blocking, quiet = not options.background, options.quiet or options.passing
        if blocking and not cell.kernel:
            from kernel_ext.kernel.display.terminal import TerminalScreen

            return TerminalScreen(cell, self.actions(cell), quiet=quiet)
        if not cell.has_widgets:
            return Screen(cell, blocking=blocking, quiet=quiet)
        # A cell that was edited while it blocked also shows the task that it began before.
        shared = self._joins.get(cell.request_id) == () or self._executor.is_called_by_step
        owns_cell = cell.source.lstrip().startswith(("%%agent", "%%delegate")) and not shared
        actions, keyboard = self.actions(cell), keyboard_of(cell.kernel, cell.request)

        def as_text(blocks: bool, obstacle: Obstacle = NO_WIDGETS) -> Screen:
            from kernel_ext.kernel.display.text import TextScreen

            # Only clearing the cell takes streamed text away, so a lone `%agent` line does so too.
            clears = owns_cell or (bool(_ONE_PROMPT.fullmatch(cell.source)) and not shared)
            return TextScreen(
                cell, actions, obstacle, keyboard, clears, blocking=blocks, quiet=quiet
            )

        if obstacle := obstacle_for(cell, why_no_clicks):
            return as_text(blocking, obstacle)
        kind, audience = _PassingScreen if options.passing else WidgetScreen, self._audience
        return kind(
            cell,
            task,
            actions,
            audience,
            owns_cell,
            as_text,
            blocking=blocking,
            quiet=options.quiet,
        )

    @contextmanager
    def _blocking(self, cell: Cell) -> Iterator[BlockingCell]:
        blocked = BlockingCell(cell, self._client, self._painter, self._executor, self._catch_up)
        with interrupts.held(blocked.wake), blocked:
            self._blocked.append(blocked)
            try:
                yield blocked
            finally:
                self._blocked.remove(blocked)
                self._executor.hand_back()
                tasks = tuple(display.task for display in blocked.displays)
                for rerun in blocked.reruns:
                    same = tasks if rerun.source == cell.source else ()
                    self._joins[rerun.request_id] = self.joins(rerun) + same
                self._painter.finish_ended(blocking=blocked.displays)
                for display in blocked.displays:
                    self._painter.to_background(display)
                with self._client.lock:
                    self._waker.wake()

    def _cancel(self, ticket: str, shown: Sequence[TaskDisplay]) -> KeyboardInterrupt:
        """Cancel what a request began, even with no response yet. Give the interrupt to raise."""
        if not self._client.was_connected or is_restarting(self.shell):
            return interrupts.brief_interrupt()
        request = p.Cancel(shown[0].task) if shown else p.Withdraw(ticket)
        delay = self._client.send_reliably(request, _CANCEL_SECONDS)
        return interrupts.brief_interrupt(f"Interrupted. {delay}".rstrip())

    def _needs_main_thread(self) -> bool:
        has_kernel = hasattr(self.shell, "kernel") and not self.shell.exit_now
        return has_kernel and not self._blocked_on_main() and self._executor.is_needed

    def _blocked_on_main(self) -> list[BlockingCell]:
        return [blocked for blocked in self._blocked.copy() if blocked.is_on_main_thread]
