"""A task as it is drawn in terminal IPython, where a card is a prompt."""

from collections.abc import Callable, Sequence

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.display.prompting import Prompt
from kernel_ext.kernel.display.screens import Screen
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.messages import Reply
from kernel_ext.values.task import Note, Steer, Step, Task
from kernel_ext_widgets import rows, terminal, undoing, wording
from kernel_ext_widgets.actions import Actions


class TerminalScreen(Screen):
    """Owns the record of how much of a task has been printed, and prints only what is new."""

    prompts = True

    def __init__(self, cell: Cell, actions: Actions, *, quiet: bool = False) -> None:
        super().__init__(cell, blocking=True, quiet=quiet)
        self._actions = actions
        self._items = 0  # how many have been printed
        self._tenths = 0
        self._streamed = ""
        self._status = self._plan = ""
        self._steers: set[Steer] = set()  # those that have been printed

    def paint(self, task: Task, cards: Sequence[Card], running: Sequence[Json]) -> float:
        if (plan := wording.plan(task)) != self._plan:
            self._line(plan)
            self._plan = plan
        self._progress(task)
        for item in task.items[self._items :]:
            if isinstance(item, Step) and item.result is None and not task.ending:
                break
            self._items += 1
            if isinstance(item, Reply):
                self._stream(item.text, last=True)
            elif task.is_shown_step(item):
                self._step(item)
            elif isinstance(item, Note):
                self._line(item.text)
            elif isinstance(item, Steer):
                self._steer(item)
        for steer in task.relayed:
            self._steer(steer)
        if task.draft.status and task.draft.status != self._status:
            self._line(task.draft.status)
        self._status = task.draft.status
        if task.draft.text:
            self._stream("".join(task.draft.text))
        return 1.0 if self._status else 0.05

    def prompt_for(self, card: Card, still_waits: Callable[[], bool]) -> None:
        def read(question: str) -> str:
            return interrupts.allowing(lambda: input(question))

        Prompt(card, self._actions, read, self._line).run()

    def finish(self, task: Task, children: Sequence[Task]) -> bool:
        if children or task.started.map:
            return super().finish(task, children)
        self.paint(task, (), ())
        self._stream(task.ending.partial if task.ending else "", last=True)
        for steer in task.unheard:
            self._line(f"{wording.steer(steer)}\n{wording.unheard(task)}")
        if not self.quiet:
            self._footer(task)
        if hint := undoing.hint(task):
            self._line(hint)
        return True

    def _step(self, step: Step) -> None:
        self._line(terminal.step(step))

    def _footer(self, task: Task) -> None:
        self._line(wording.footer(task))

    def _progress(self, task: Task) -> None:
        """Print a line for each tenth of a map's rows."""
        if (plan := task.started.map) and (tally := task.tally) and plan.rows:
            tenths = 10 * (tally.answered + tally.failed) // plan.rows
            if self._tenths < tenths < 10:
                self._tenths = tenths
                self._line(rows.summary(task))

    def _steer(self, steer: Steer) -> None:
        if steer not in self._steers:
            self._steers.add(steer)
            self._line(wording.steer(steer))

    def _stream(self, text: str, *, last: bool = False) -> None:
        if self.quiet:
            return
        if not text.startswith(self._streamed):  # the attempt that was streaming has failed
            self._line("(that answer was cut off)")
        if new := text[len(self._streamed) :] + ("\n" if last and text else ""):
            self.cell.say(new, end="")
        self._streamed = "" if last else text

    def _line(self, text: str) -> None:
        self.cell.say(f"\n{text}" if self._streamed else text)
        self._streamed = ""
