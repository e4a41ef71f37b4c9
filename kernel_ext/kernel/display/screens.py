"""Where a task is drawn: in widgets, in a batch run's file, or in a terminal."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.display.revival import ClosedViews
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.errors import AgentError
from kernel_ext.values.task import Task
from kernel_ext.values.text import printable
from kernel_ext_widgets.actions import Actions

if TYPE_CHECKING:
    from kernel_ext_widgets.live import TaskView


class Screen:
    """Owns a task's output under a cell. This base, for batch runs, draws only the final form."""

    prompts = False  # whether the blocking cell answers cards through `prompt_for`

    def __init__(self, cell: Cell, *, blocking: bool, quiet: bool = False) -> None:
        self.cell = cell
        self.blocking = blocking
        self.quiet = quiet  # for `kernel_ext.ask`: show the task only if it used a tool or was told
        self.reruns: list[Cell] = []

    def open(self) -> None:
        """Reserve a place under the cell now, before the cell ends."""

    def release(self) -> None:
        """The cell is ending before the task does."""
        self.blocking = False
        self.open()

    def paint(self, task: Task, cards: Sequence[Card], running: Sequence[Json]) -> float:
        """Draw the task. Give the seconds to wait before drawing more streamed output."""
        return 1.0

    def prompt_for(self, card: Card, still_waits: Callable[[], bool]) -> None:
        """Ask for the answer to a card, and wait for it. `still_waits` takes a moment to tell."""

    def is_stopped_by(self, message: Json) -> bool:
        """Whether the content of this comm message is a click on this screen's Stop button."""
        return False

    def telling(self, message: Json) -> Callable[[], None] | None:
        """What to do about the content of a comm message, if it comes from this screen's field."""
        return None

    def card_widget(self, message: Json) -> object | None:
        """The widget on one of this screen's cards that the content of a comm message is for."""
        return None

    def notice_rerun(self, cell: Cell) -> None:
        """The cell was run again, so the page has wiped its output and shows that of `cell`."""
        self.reruns.append(cell)
        self._introduce(cell)

    def notice_page(self, page: str, cell: Cell | None = None) -> None:
        """Another page has attached. With `cell`, which that page runs, show the view there too."""

    def finish(self, task: Task, children: Sequence[Task]) -> bool:
        """Write the outputs that the notebook saves. False means that nobody saw the ending."""
        if self.blocking:
            self._save(task, children)
        return self.blocking

    def close(self) -> None:
        """Stop drawing a task that goes on."""

    def simpler(self, fault: Exception) -> "Screen":
        """Give the screen that takes over from this one, which has failed."""
        why = f"The live view failed ({type(fault).__name__}: {fault}), so this is plain text."
        plain = PlainScreen(self.cell, why, blocking=self.blocking, quiet=self.quiet)
        plain.reruns = self.reruns
        return plain

    def _save(self, task: Task, children: Sequence[Task]) -> None:
        if not self.quiet or task.steps or task.steers:
            for output in _saved(task, children, with_error=not self.blocking):
                self.cell.put(output)
            self._save_in_reruns(task, children)

    def _save_in_reruns(self, task: Task, children: Sequence[Task]) -> None:
        """Write the outputs under queued reruns too, since after an error they are never run."""
        for cell in self.reruns:
            cell.clear()
            self._introduce(cell)
            for output in _saved(task, children, with_error=True):
                cell.put(output)

    def _introduce(self, rerun: Cell) -> None:
        if rerun.source != self.cell.source:
            rerun.say("First, what this cell began before it was edited:")


class PlainScreen(Screen):
    """Stands in for a screen that has failed, and says why. It shows cards, and the ending."""

    def __init__(self, cell: Cell, why: str, *, blocking: bool, quiet: bool) -> None:
        super().__init__(cell, blocking=blocking, quiet=quiet)
        self._why = why
        self._shown: set[str] = set()

    def paint(self, task: Task, cards: Sequence[Card], running: Sequence[Json]) -> float:
        from kernel_ext_widgets import terminal

        cell = self.reruns[-1] if self.reruns else self.cell
        if self._why and (cards or not self.quiet):
            cell.say(self._why, "stderr")
            self._why = ""
        for card in cards:
            if card.id not in self._shown:
                self._shown.add(card.id)
                cell.say(terminal.card_for_another_cell(card))
        return 1.0

    def notice_rerun(self, cell: Cell) -> None:
        super().notice_rerun(cell)
        self._shown.clear()

    def finish(self, task: Task, children: Sequence[Task]) -> bool:
        self._save(task, children)
        return True


class Audience(NamedTuple):
    """What a live view needs to know of the pages that it may be on."""

    catches_up: Callable[[str], bool]  # whether a page has the extension, and so gets all outputs
    closed: ClosedViews


class _Refused(Exception):
    """A page has closed the view's comm, as one does that knows nothing of widgets."""


class WidgetScreen(Screen):
    """Owns a task's live `TaskView`, and replaces it with plain outputs when the task ends."""

    def __init__(
        self,
        cell: Cell,
        task: int,
        actions: Actions,
        audience: Audience,
        owns_cell: bool,
        as_text: Callable[[bool], Screen],
        *,
        blocking: bool,
        quiet: bool,
    ) -> None:
        super().__init__(cell, blocking=blocking, quiet=quiet)
        self.actions = actions
        self._task, self._audience = task, audience
        self._view: TaskView | None = None
        self._display_id = secrets.token_hex(8)
        self._owns_cell = owns_cell
        self._as_text = as_text  # for a page with no widgets; it takes whether the cell blocks
        self._other_pages: set[str] = set()
        self._shown_on = {cell.page}
        self._refused: list[str] = []  # what was said about messages that the host did not take

    @property
    def model_id(self) -> str:
        return self._view.model_id if self._view else ""

    def open(self) -> None:
        if self._view is None:
            from kernel_ext_widgets.live import TaskView

            self._view = TaskView(replace(self.actions, tell=self._tell))
            self.cell.show_widget(self.model_id, self._display_id, self._task)
            for cell in self.reruns:
                cell.show_widget(self.model_id, task=self._task)

    def paint(self, task: Task, cards: Sequence[Card], running: Sequence[Json]) -> float:
        if not self._view and (not self.quiet or task.steps or task.steers or task.draft.status):
            self.open()
        is_open_here = self._view is not None and self._view.stop.comm is not None
        if is_open_here and self.model_id not in self.cell.kernel.comm_manager.comms:
            raise _Refused
        return self._view.show(task, cards, running) if self._view else 1.0

    def is_stopped_by(self, message: Json) -> bool:
        return self._view is not None and self._view.stop.is_pressed_by(message)

    def telling(self, message: Json) -> Callable[[], None] | None:
        return self._view.field.action_for(message) if self._view and self._view.field else None

    def card_widget(self, message: Json) -> object | None:
        return self._view.card_widget(message.get("comm_id", "")) if self._view else None

    def _tell(self, task: int, text: str, ticket: str) -> None:
        """The field is empty by now, and may be gone, so a refusal gives the text back."""
        try:
            self.actions.tell(task, text, ticket)
        except AgentError as error:
            masked = Mask.of_kernel(self.cell.shell.user_ns).text(text)
            self._refused.append(f"The model never got your message. {error}\n{masked}")
            self.cell.say(self._refused[-1], "stderr")

    def notice_rerun(self, cell: Cell) -> None:
        super().notice_rerun(cell)
        self._shown_on.add(cell.page)
        if self._view:
            cell.show_widget(self.model_id, task=self._task)

    def notice_page(self, page: str, cell: Cell | None = None) -> None:
        if page != self.cell.page:
            self._other_pages.add(page)
        is_lacking = page not in self._shown_on and not self._audience.catches_up(page)
        if cell and self._view and is_lacking:
            self._shown_on.add(page)
            cell.show_widget(self._view.model_id)

    def finish(self, task: Task, children: Sequence[Task]) -> bool:
        hint = [] if self._audience.catches_up(self.cell.page) else _undo_hint(task)
        if self._view is None:
            was_seen = super().finish(task, children)
            for output in hint if was_seen else ():
                self.cell.put(output)
            return was_seen
        outputs = _saved(task, children, with_error=not self.blocking) + hint
        if self._owns_cell and self.blocking:
            self.cell.clear()
            for said in self._refused:
                self.cell.say(said, "stderr")
        else:
            first = outputs.pop(0)
            self.cell.update(self._display_id, first["data"], first["metadata"])
        for output in outputs:
            self.cell.put(output)
        self._save_in_reruns(task, children)
        if not all(map(self._audience.catches_up, self._other_pages)):
            self._view.settle(task, children)  # such a page gets only widget state
        else:
            if not self._audience.catches_up(self.cell.page):
                self._audience.closed.add(self.model_id, task.id, self.actions)
            self._view.close()
        return True

    def close(self) -> None:
        self._take_down("No longer followed here. `%session attach` follows it again.")

    def simpler(self, fault: Exception) -> Screen:
        with suppress(Exception):  # the view has just failed, and may fail again
            self._take_down("")
        if not isinstance(fault, _Refused):
            return super().simpler(fault)
        text = self._as_text(self.blocking)
        text.reruns = self.reruns
        return text

    def _take_down(self, said: str) -> None:
        if self._view:
            self.cell.update(self._display_id, {"text/plain": said})
            self._view.close()


def _undo_hint(task: Task) -> list[Json]:
    from kernel_ext_widgets import undoing
    from kernel_ext_widgets.markdown.document import Document

    page = Document()
    page.aside(undoing.hint(task))
    return [{"data": page.bundle(), "metadata": {}}] if page else []


def _saved(task: Task, children: Sequence[Task], *, with_error: bool) -> list[Json]:
    try:
        from kernel_ext_widgets import saved

        return saved.outputs(task, children, with_error=with_error)
    except Exception as fault:  # the answer matters more than its form
        text = f"{task.text}\n\n[This could not be drawn in full: {type(fault).__name__}: {fault}]"
        return [{"data": {"text/plain": printable(text)}, "metadata": {}}]
