"""A task as it is drawn in a notebook where widgets cannot work: as text, with prompts."""

import threading
from collections.abc import Callable, Sequence

from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.compat.stdin import Keyboard
from kernel_ext.kernel.display.obstacles import Obstacle
from kernel_ext.kernel.display.prompting import Prompt
from kernel_ext.kernel.display.terminal import TerminalScreen
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.task import Step, Task
from kernel_ext_widgets import saved, terminal, undoing, wording
from kernel_ext_widgets.actions import Actions

_SHORTEST_PAUSE = 0.1
# A page has one box to type in, and several of the user's threads may each have a card.
_asking = threading.Lock()


class _Settled(Exception):
    """The card no longer waits for what is typed at its prompt."""


class TextScreen(TerminalScreen):
    """Owns a task's text under a cell, and replaces it with the saved outputs if it fills the cell.

    Where nobody can be prompted, it says how to answer a card from another cell.
    """

    def __init__(
        self,
        cell: Cell,
        actions: Actions,
        obstacle: Obstacle,
        keyboard: Keyboard | None,
        owns_cell: bool,
        *,
        blocking: bool,
        quiet: bool,
    ) -> None:
        super().__init__(cell, actions, quiet=quiet)
        self.blocking, self.prompts = blocking, blocking and keyboard is not None
        self._obstacle, self._keyboard, self._owns_cell = obstacle, keyboard, owns_cell
        self._has_explained = False
        self._cards_under = cell
        self._told: set[str] = set()  # the cards that stand under that cell

    def open(self) -> None:
        if not (self.blocking or self._has_explained):
            self._explain()
            self.cell.say("It works in the background. `%session attach` follows it.")

    def release(self) -> None:
        self.blocking = self.prompts = False

    def paint(self, task: Task, cards: Sequence[Card], running: Sequence[Json]) -> float:
        pause = super().paint(task, cards, running)
        if cards and not self._has_explained:
            self._explain()
            if self.prompts:
                self._line("If a reload takes a prompt away, `%consent` in another cell answers.")
        for card in () if self.prompts else cards:
            if card.id not in self._told:
                self._told.add(card.id)
                self._cards_under.say(terminal.card_for_another_cell(card, self._actions))
        return max(pause, _SHORTEST_PAUSE)

    def prompt_for(self, card: Card, still_waits: Callable[[], bool]) -> None:
        def wait() -> None:
            if not (still_waits() and self.prompts):
                raise _Settled

        def read(question: str) -> str:
            assert self._keyboard
            return self._keyboard.read(question, wait)

        while not _asking.acquire(blocking=False):
            if not still_waits():
                return
        try:
            self._line("")
            Prompt(card, self._actions, read, self._line).run()
        except _Settled:
            # The page still shows the box, and what is typed there must not answer a later card.
            self.prompts = False
            self._line("This prompt no longer counts. Press Enter to close it.")
        finally:
            _asking.release()

    def notice_rerun(self, cell: Cell) -> None:
        super().notice_rerun(cell)
        self._move_cards(cell)

    def notice_page(self, page: str, cell: Cell | None = None) -> None:
        if cell and page != self._cards_under.page:
            self._move_cards(cell)

    def finish(self, task: Task, children: Sequence[Task]) -> bool:
        if self._owns_cell and self.blocking:
            self.cell.clear()
            self._has_explained = False
            self._save(task, children)
            if hint := undoing.hint(task):
                self.cell.say(hint)
        elif children or task.started.map:
            self._save(task, children)
        else:
            super().finish(task, children)
            if not self.blocking and task.ending and task.ending.error:
                self.cell.say(task.ending.error.message, "stderr")
            self._save_in_reruns(task, children)
        if self._obstacle.remedy and not (self._has_explained or self.quiet):
            self._explain()
        return True

    def _explain(self) -> None:
        self._has_explained = True
        self._line("\n".join(filter(None, self._obstacle)))

    def _move_cards(self, cell: Cell) -> None:
        """The page that was prompted has gone, or has wiped the prompt."""
        self.prompts, self._cards_under = False, cell
        self._told.clear()

    def _footer(self, task: Task) -> None:
        """Its metadata tell a page, or a reader of the saved file, that the answer is here."""
        self.cell.show({"text/plain": wording.footer(task)}, {"kernel_ext": saved.marks(task, [])})

    def _step(self, step: Step) -> None:
        self._line(terminal.step(step, with_outputs=False))
        for output in wording.step_outputs(step):
            if "data" in output:
                self.cell.show(output["data"], output.get("metadata"))
            elif text := wording.output_text(output):
                self._line(text)
