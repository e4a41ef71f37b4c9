"""A turn, a run or a map, drawn while it happens."""

import threading
import time
from collections.abc import Sequence
from functools import partial

from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Reply
from kernel_ext.values.runs import Board
from kernel_ext.values.task import Note, Steer, Step, Task
from kernel_ext_widgets import undoing, wording
from kernel_ext_widgets.actions import Actions
from kernel_ext_widgets.board import BoardView, results
from kernel_ext_widgets.cards import CardsView
from kernel_ext_widgets.items import ReplyView, StepView, note, steer_html
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.parts import Box, Column, Html, Press, style_sheet
from kernel_ext_widgets.progress import progress_html
from kernel_ext_widgets.telling import TellField

# A little over six paints a second, so that a late one still leaves five.
_PAUSE = 0.16


def preload() -> None:
    """Load the parser now, so that the first streamed text is not delayed."""
    html.render(html.parse("*Ready*"))


class TaskView:
    """Owns the widgets of one task. `show` draws what has changed, from any thread."""

    def __init__(self, actions: Actions, model_id: str | None = None) -> None:
        self._actions = actions
        self._lock = threading.Lock()
        self._over = False
        self._task = 0
        self._column = Column()
        self._drawn = 0  # how many of the task's items can no longer change
        self._reply = ReplyView(self._column)
        self._later: dict[int, StepView | None] = {}  # items past those, that have been drawn
        self._steers: dict[Steer, Html] = {}  # those that stand in the column
        self._unheard: Html | None = None
        self._plan: Html | None = None
        self.field: TellField | None = None
        self._board: BoardView | None = None
        self._rows: Html | None = None
        self._cards: CardsView | None = None
        self._problem = ""
        self._footer = _Footer()
        self.stop = Press("Stop", lambda: self._cancel(self._task), "kx-quiet kx-stop")
        children = [style_sheet(), self._column.widget, self._footer.widget, self.stop]
        self._root = Box("kx kx-task", children, model_id)
        self.model_id: str = self._root.model_id

    def show(self, task: Task, cards: Sequence[Card], running: Sequence[Json] = ()) -> float:
        """Draw the task. Give the seconds to wait before drawing again for streamed text alone."""
        with self._lock:
            if self._over:
                return _PAUSE
            self._task = task.id
            self._show_items(task, running)
            if not task.ending:
                self._reply.show(task.draft.text, task.draft.reasoning)
            self._show_field(task)
            self._show_cards(cards)
            # `task.steps` would look through all that is drawn already, at every paint.
            steps = [item for item in task.items[self._drawn :] if isinstance(item, Step)]
            step = next((step for step in steps if step.holds_up_task), None)
            self._show_board(_board(task, step))
            self._show_rows(task)
            if task.started.kind == "run":
                self.stop.description = "Cancel all"
            activity = _activity(task, cards, step, is_running=bool(steps))
            is_deaf = _runs_in_kernel(step) and not self._actions.stops_running_code
            self.stop.disabled = is_deaf and not self._actions.page_interrupts
            (self.stop.add_class if is_deaf else self.stop.remove_class)("kx-interrupts")
            if self.stop.disabled:
                activity = "Running: interrupt the kernel to stop it"
            self._footer.show(task, self._problem or activity)
            is_streaming = self._reply.has_begun or running or task.board or task.started.map
            return _PAUSE if is_streaming else 0.0

    def settle(self, task: Task, children: Sequence[Task] = ()) -> None:
        """Leave the final state in the widget, with nothing to click."""
        with self._lock:
            if self._over:
                return
            self._over = True
            self._show_items(task, ())
            self._reply.finish(task.ending.partial if task.ending else "".join(task.draft.text))
            if task.unheard:
                self._column.append(Html(value=_unheard(task)))
            if children:
                self._column.append(results(children))
            if task.started.map:
                self._column.append(Html("kx-board tex2jax_ignore", value=progress_html(task)))
            if task.ending and task.ending.error and task.ending.status == "failed":
                self._column.append(note(task.ending.error.message, "kx-error"))
            self._column.append(note(f"{_how_to_keep(task)} {undoing.hint(task)}".rstrip()))
            self._footer.show(task, "")
            self._show_cards(())
            self._root.hold(self._root.children[:3])

    def card_widget(self, model_id: str) -> object | None:
        """Give the widget with this id, if it is part of an open card."""
        widgets = [self._cards.widget] if self._cards else []
        for widget in widgets:  # it grows meanwhile
            if widget.comm is not None and widget.comm.comm_id == model_id:
                return widget
            widgets += getattr(widget, "children", ())
        return None

    def close(self) -> None:
        with self._lock:
            self._over = True
            self._root.close()
            if self._cards:
                self._cards.close()

    def _show_items(self, task: Task, running: Sequence[Json]) -> None:
        ended = task.ending is not None
        self._show_plan(task)
        for index, item in enumerate(task.items[self._drawn :], self._drawn):
            if task.is_shown_step(item):
                self._show_step(index, item, running if item.claim else (), ended=ended)
            elif index not in self._later:
                self._later[index] = None
                if isinstance(item, Reply):
                    self._reply.finish(item.text, item.reasoning)
                    self._reply = ReplyView(self._column)
                elif isinstance(item, Note):
                    self._column.append(note(item.text))
                elif isinstance(item, Steer):
                    self._show_steer(item)
            if index == self._drawn and not (isinstance(item, Step) and item.result is None):
                del self._later[index]
                self._drawn += 1
        for steer in self._steers.keys() & task.unheard:  # its request came to nothing
            self._column.remove(self._steers.pop(steer))
        for steer in task.relayed:
            self._show_steer(steer)

    def _show_plan(self, task: Task) -> None:
        if task.goals and self._plan is None:
            self._column.append(plan := Html("kx-plan"))
            self._plan = plan
        if self._plan:
            self._plan.value = f'<div class="tex2jax_ignore">{html.text(wording.plan(task))}</div>'

    def _show_steer(self, steer: Steer) -> None:
        if steer not in self._steers:
            self._reply.show((), ())  # any text that is still there is of a reply that was cut off
            self._steers[steer] = Html(value=steer_html(steer))
            self._column.append(self._steers[steer])

    def _show_field(self, task: Task) -> None:
        if task.started.kind != "turn":
            return
        if self.field is None:
            self.field = TellField(self._root, partial(self._actions.tell, task.id))
        if task.unheard and self._unheard is None:
            self._unheard = Html("kx-waiting")
            self._root.children += (self._unheard,)
        if self._unheard:
            self._unheard.value = _unheard(task)
        self.field.confirm()

    def _show_step(self, index: int, step: Step, running: Sequence[Json], *, ended: bool) -> None:
        view = self._later.get(index)
        if view is None and (step.answer or step.offered or step.claim or step.result or ended):
            view = self._later[index] = StepView(self._column)
        if view:
            view.show(step, running, ended=ended)

    def _show_cards(self, cards: Sequence[Card]) -> None:
        if cards and self._cards is None:
            self._cards = CardsView(self._actions)
            self._root.children += (self._cards.widget,)
        if self._cards:
            self._cards.show(cards)

    def _show_board(self, board: Board | None) -> None:
        if board and self._board is None:
            self._board = BoardView(self._cancel)
            self._root.children += (self._board.widget,)
        if self._board:
            self._board.show(board)

    def _show_rows(self, task: Task) -> None:
        if task.started.map and self._rows is None:
            self._rows = Html("kx-board tex2jax_ignore")
            self._root.children += (self._rows,)
        if self._rows:
            self._rows.value = progress_html(task)

    def _cancel(self, task: int) -> None:
        try:
            self._actions.cancel(task)
        except AgentError as error:
            self._problem = str(error)
            self.stop.release()
        else:
            self._problem = ""


class _Footer:
    """The clock's updates also tell Jupyter's idle culler that the kernel is in use."""

    def __init__(self) -> None:
        self.widget = Html("kx-footer")
        self._stage: tuple[object, ...] = ()
        self._facts = ""

    def show(self, task: Task, activity: str) -> None:
        progress = len(task.items), len(task.attempts), bool(task.draft.text)
        stage = *progress, task.request, task.board, task.tally, task.ending
        if stage != self._stage:  # the cost is a sum over the whole task
            self._stage, self._facts = stage, wording.footer(task)
        seconds = (task.ended_at or time.time()) - task.began_at
        facts = " · ".join(filter(None, (self._facts, wording.clock(seconds))))
        doing = f'<span class="kx-activity">{html.text(activity)}</span>' if activity else ""
        self.widget.value = doing + html.text(facts)


def _board(task: Task, step: Step | None) -> Board | None:
    """Give a run's board from the start, and a turn's while it has children to wait for."""
    if task.started.plan:
        return task.board or Board(len(task.started.plan.assignments))
    board = task.board
    return board if board and (board.active or board.queued) and step else None


def _unheard(task: Task) -> str:
    return "".join(steer_html(steer, wording.unheard(task)) for steer in task.unheard)


def _runs_in_kernel(step: Step | None) -> bool:
    return bool(step and step.claim and step.claim.kernel)


def _how_to_keep(task: Task) -> str:
    """Only widget state reaches a page that was reloaded, and Jupyter does not save that."""
    cannot = "After a reload, Jupyter cannot save this with the notebook."
    if task.started.origin.cell:
        return f"{cannot} Run the cell again to keep it: that makes no new request."
    return f"{cannot} %outcome {task.id} shows it in a form that is saved."


def _activity(task: Task, cards: Sequence[Card], step: Step | None, *, is_running: bool) -> str:
    if task.ending:
        return ""
    if task.paused:
        return "Paused: run the cell again, or %session attach, to go on"
    if task.draft.status:
        return task.draft.status
    if cards:
        return "Waiting for you"
    if step and step.review and step.claimable:
        return "Waiting for the kernel, and for a page that has the notebook open"
    if step and step.claimable and task.started.origin.background:
        return "Waiting for the kernel"
    if task.started.kind in ("run", "map") or is_running:
        return "Running"
    return "Writing" if task.draft.text else "Thinking"
