"""A turn or a run, drawn while it happens."""

import threading
import time
from collections.abc import Sequence

from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Reply
from kernel_ext.values.runs import Board
from kernel_ext.values.work import Note, Step, Work
from kernel_ext_widgets import wording
from kernel_ext_widgets.actions import Actions
from kernel_ext_widgets.board import BoardView, results
from kernel_ext_widgets.cards import CardsView
from kernel_ext_widgets.items import ReplyView, StepView, note
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.parts import Box, Column, Html, Press, style_sheet

__all__ = ["Actions", "WorkView", "preload"]

# Each paint costs a few messages whatever it adds, so a long answer is painted less often.
_SHORTEST_PAUSE = 0.06
_LONGEST_PAUSE = 2.0
_LENGTH_AT_ONE_SECOND = 12_000
_BOARD_PAUSE = 0.5
_OUTPUT_PAUSE = 0.2


def preload() -> None:
    """Pay for the first use of the parser and the lexer now, so that first text does not."""
    html.render(html.parse("*Ready*\n```python\npass\n```"))


class WorkView:
    """`show` draws what has changed since the last call, from any thread."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._lock = threading.Lock()
        self._over = False
        self._work = 0
        self._column = Column()
        self._drawn = 0  # how many of the work's items can no longer change
        self._reply = ReplyView(self._column)
        self._later: dict[int, StepView | None] = {}  # items past those, that have been drawn
        self._board: BoardView | None = None
        self._cards: CardsView | None = None
        self._problem = ""
        self._footer = Html("kx-footer")
        self.stop = Press("Stop", lambda: self._cancel(self._work), "kx-quiet kx-stop")
        self._root = Box(
            "kx kx-work", [style_sheet(), self._column.widget, self._footer, self.stop]
        )
        self.model_id: str = self._root.model_id

    def show(self, work: Work, cards: Sequence[Card], running: Sequence[Json] = ()) -> float:
        """Give the least number of seconds before mere streaming should be shown again."""
        with self._lock:
            if self._over:
                return _LONGEST_PAUSE
            self._work = work.id
            self._show_items(work, running)
            if not work.ending:
                self._reply.show(work.draft.text, work.draft.reasoning)
            self._show_cards(cards)
            board = _board(work)
            self._show_board(board)
            if work.started.kind == "run":
                self.stop.description = "Cancel all"
            activity = _activity(work, cards)
            self.stop.disabled = _runs_in_kernel(work) and not self._actions.stops_running_code
            if self.stop.disabled:
                activity = "Running: interrupt the kernel to stop it"
            self._footer.value = _footer(work, self._problem or activity)
            return _BOARD_PAUSE if board else _OUTPUT_PAUSE if running else self._pause()

    def settle(self, work: Work, children: Sequence[Work] = ()) -> None:
        """Leave the final state in the widget, with nothing to click."""
        with self._lock:
            if self._over:
                return
            self._over = True
            self._show_items(work, ())
            self._reply.show([work.ending.partial] if work.ending else work.draft.text, ())
            if children:
                self._column.append(results(children))
            if work.ending and work.ending.error and work.ending.status == "failed":
                self._column.append(note(work.ending.error.message, "kx-error"))
            self._column.append(note(_how_to_keep(work)))
            self._footer.value = _footer(work, "")
            self._show_cards(())
            self._root.hold(self._root.children[:3])

    def close(self) -> None:
        with self._lock:
            self._over = True
            self._root.close()
            if self._cards:
                self._cards.close()

    def _pause(self) -> float:
        if not self._reply.length:
            return 0.0
        pause = _SHORTEST_PAUSE + (self._reply.length / _LENGTH_AT_ONE_SECOND) ** 2
        return min(pause, _LONGEST_PAUSE)

    def _show_items(self, work: Work, running: Sequence[Json]) -> None:
        ended = work.ending is not None
        for index, item in enumerate(work.items[self._drawn :], self._drawn):
            if isinstance(item, Step):
                self._show_step(index, item, running if item.claim else (), ended=ended)
            elif index not in self._later:
                self._later[index] = None
                if isinstance(item, Reply):
                    self._reply.show([item.text], [item.reasoning])
                    self._reply = ReplyView(self._column)
                elif isinstance(item, Note):
                    self._column.append(note(item.text))
            if index == self._drawn and not (isinstance(item, Step) and item.result is None):
                del self._later[index]
                self._drawn += 1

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

    def _cancel(self, work: int) -> None:
        try:
            self._actions.cancel(work)
        except AgentError as error:
            self._problem = str(error)
            self.stop.release()
        else:
            self._problem = ""


def _board(work: Work) -> Board | None:
    """Give a run's board from the start, and a turn's while it has children to wait for."""
    if work.started.plan:
        return work.board or Board(len(work.started.plan.assignments))
    board = work.board
    return board if board and (board.active or board.queued) and work.open_step else None


def _runs_in_kernel(work: Work) -> bool:
    step = work.open_step
    return bool(step and step.claim and step.claim.kernel)


def _how_to_keep(work: Work) -> str:
    """Only widget state reaches a page that was reloaded, and Jupyter does not save that."""
    cannot = "After a reload, Jupyter cannot save this with the notebook."
    if work.started.origin.cell:
        return f"{cannot} Run the cell again to keep it: that makes no new request."
    return f"{cannot} %outcome {work.id} shows it in a form that is saved."


def _activity(work: Work, cards: Sequence[Card]) -> str:
    if work.ending:
        return ""
    if work.paused:
        return "Paused: run the cell again, or %session attach, to go on"
    if work.draft.status:
        return work.draft.status
    if cards:
        return "Waiting for you"
    if work.started.kind == "run" or work.open_step:
        return "Running"
    return "Writing" if work.draft.text else "Thinking"


def _footer(work: Work, activity: str) -> str:
    """Its clock also tells the server's idle culler that the kernel is at work."""
    seconds = (work.ended_at or time.time()) - work.began_at
    facts = " · ".join(filter(None, (wording.footer(work), wording.clock(seconds))))
    doing = f'<span class="kx-activity">{html.text(activity)}</span>' if activity else ""
    return doing + html.text(facts)
