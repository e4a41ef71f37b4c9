"""The ledgers of the latest turns: filling them as steps run, and restoring from them."""

import logging
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps.objects import TABLES, kind_of, type_name
from kernel_ext.kernel.undo.graph import TOO_LARGE
from kernel_ext.kernel.undo.ledger import HEAVY_BYTES, Ledger
from kernel_ext.kernel.undo.memory import allowance, megabytes
from kernel_ext.kernel.undo.survey import Survey
from kernel_ext.kernel.undo.users_cell import UsersCell
from kernel_ext.kernel.undo.watch import Change, NoValue, Watch
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings
from kernel_ext.system.garbage import without_collecting
from kernel_ext.values.errors import explain
from kernel_ext.values.text import count
from kernel_ext.values.undo import Effect, Report, subject

log = logging.getLogger(__name__)

_MOST_LINES, _MOST_NAMES = 12, 100
_RESIZED = re.compile(r"(?<![\w.])(\w++)\.resize\(")
_NO_ROOM = "its old value did not fit into the memory for undo (Undo.max_bytes)"


class History:
    """Owns the ledgers, oldest first, and keeps them within the limits."""

    def __init__(self, shell: InteractiveShell, settings: Callable[[], Settings]) -> None:
        self._ledgers: list[Ledger] = []
        self._is_watching = False
        self._shell, self._settings = shell, settings
        # For each task that has had a ledger, what `Ledger.lost` was in those that are gone.
        self._lost: dict[int, dict[str, str]] = {}
        self._cells: list[UsersCell | None] = []  # `%%capture` runs one inside another
        self._hooks = {"pre_run_cell": self._before_cell, "post_run_cell": self._after_cell}
        for event, hook in self._hooks.items():
            shell.events.register(event, hook)

    @property
    def size(self) -> int:
        return sum(ledger.size for ledger in self._ledgers)

    def close(self) -> None:
        self._ledgers.clear()
        for event, hook in self._hooks.items():
            self._shell.events.unregister(event, hook)

    @contextmanager
    def watching(
        self, task: int, code: Sequence[str], tool: object, report: Callable[[Effect], None]
    ) -> Iterator[None]:
        """Watch a step that runs `code` or calls `tool`. However it ends, `report` is called."""
        if self._is_watching or not self._settings().undo.turns:
            yield
            return
        watch = None
        try:
            ledger, watch = self._ledger_for(task), self._watch(code, tool)
        except Exception as fault:  # the step matters more than its undo
            report(_unwatched(fault))
        self._is_watching = True
        for cell in filter(None, self._cells):
            cell.hand_to_agent()
        try:
            yield
        finally:
            self._is_watching = False
            try:
                if watch:
                    report(self._take(ledger, watch))
            except Exception as fault:
                report(_unwatched(fault))

    def seal(self) -> None:
        """The user's code may run from here on."""
        if self._ledgers and not self._is_watching and self._ledgers[-1].needs_seal:
            with without_collecting():
                self._ledgers[-1].seal(allowance(self._settings().undo.max_bytes))
            self._trim()

    def has(self, task: int) -> bool:
        return task in self._lost

    @without_collecting()
    def restore(self, task: int, settled: Container[str], force: bool) -> Report:
        """Restore a turn's variables, but not those that have changed since, unless `force`."""
        self.seal()
        done: dict[str, bool] = {}
        left: dict[str, str] = {}
        lost: dict[str, str] = {}
        sharers: list[str] = []
        for ledger in (each for each in reversed(self._ledgers) if each.task == task):
            if not force:
                left |= ledger.conflicts()
                left |= ledger.needed_with(left)
            names = [name for name in ledger.names if name not in left]
            sharers += ledger.sharers(names)
            done |= ledger.restore(names)
            lost |= ledger.lost
        lost |= self._lost.get(task, {})
        lost = {name: why for name, why in lost.items() if _subject(name) not in settled}
        whole = [name for name in done if name not in left and name not in lost]
        shared = (f"{name} (which shares their data)" for name in sharers if name not in done)
        return Report(
            restored=(*(name for name in whole if done[name]), *dict.fromkeys(shared)),
            removed=tuple(name for name in whole if not done[name]),
            left=tuple(f"{name}: {why}" for name, why in left.items()),
            lost=tuple(f"{name}: {why}" for name, why in lost.items()),
            settled=tuple(_subject(name) for name in (*whole, *lost) if name not in left),
        )

    def free(self) -> None:
        """Give up the undo of all variables."""
        for ledger in self._ledgers:
            ledger.drop(ledger.names, "`%outcome free` has freed its old value")

    @without_collecting()
    def _watch(self, code: Sequence[str], tool: object) -> Watch:
        settings, namespace = self._settings(), self._shell.user_ns
        shows_values = settings.context.automatic and settings.context.cell_outputs
        preview = (Preview if shows_values else _Shapes)(Mask.of_kernel(namespace))
        survey = Survey(self._shell, code, tool, allowance(settings.undo.max_bytes))
        self._make_resizable("\n".join(code))
        return Watch(survey, namespace, preview)

    def _make_resizable(self, code: str) -> None:
        """numpy refuses to resize an array in place while anything else refers to it."""
        named = _RESIZED.findall(code) if ".resize(" in code else ()
        arrays = [name for name in named if kind_of(self._shell.user_ns.get(name)) == "array"]
        for ledger in self._ledgers if arrays else ():
            ledger.drop(arrays, "it was resized in place")

    def _ledger_for(self, task: int) -> Ledger:
        """Go on in the turn's ledger if nothing has come between, so as to save an object once."""
        if self._ledgers and (last := self._ledgers[-1]).task == task and not last.conflicts():
            return last
        self.seal()
        for empty in [each for each in self._ledgers if not each.names]:
            self._ledgers.remove(empty)
            self._lost[empty.task] = empty.lost | self._lost[empty.task]
        self._lost.setdefault(task, {})
        self._ledgers.append(Ledger(task, self._shell.user_ns))
        return self._ledgers[-1]

    @without_collecting()
    def _take(self, ledger: Ledger, watch: Watch) -> Effect:
        changes = watch.changes()
        ledger.add(changes)
        for name, change in changes.items():
            if change.before is NoValue.UNHELD and name not in ledger.names:
                ledger.lost.setdefault(name, _sentence(watch.problems[name]))
        self._trim()
        lines = [
            self._line(name, each, ledger, watch) for name, each in changes.items() if each.line
        ]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"… and {count(len(lines) - _MOST_LINES, 'more variable')}"]
        lasting = [f"whatever {call} did" for call in watch.outside] + [
            f"any change to {name}: {_sentence(why)}"
            for name, why in watch.problems.items()
            if name not in ledger.lost and not ledger.has_made(name)
        ]
        touched = [
            name
            for name, change in changes.items()
            if change.before is not NoValue.UNSEEN and (change.line or not change.nodes)
        ]
        return Effect(tuple(lines), tuple(touched[:_MOST_NAMES]), tuple(lasting[:_MOST_LINES]))

    def _line(self, name: str, change: Change, ledger: Ledger, watch: Watch) -> str:
        if name in ledger.lost or (change.before is NoValue.UNSEEN and not ledger.has_made(name)):
            return f"{change.line} (no undo: {watch.problems.get(name, TOO_LARGE)})"
        if name not in self._shell.user_ns and (size := ledger.weight(name)) >= HEAVY_BYTES:
            return f"{change.line} (undo keeps its {megabytes(size)}, until `%outcome free`)"
        return change.line

    def _trim(self) -> None:
        """The oldest turns go first, and of each turn the largest variables."""
        settings = self._settings().undo
        tasks = list(dict.fromkeys(each.task for each in reversed(self._ledgers) if each.names))
        for ledger in self._ledgers:
            if ledger.task in tasks[settings.turns :]:
                why = f"only the last {count(settings.turns, 'turn')} can be undone (Undo.turns)"
                ledger.drop(ledger.names, why)
        size = self.size
        limit = allowance(settings.max_bytes, size) if size > HEAVY_BYTES else settings.max_bytes
        for ledger in self._ledgers:
            while size > limit and ledger.names:
                others = size - ledger.size
                ledger.drop(_largest(ledger, size - limit), _NO_ROOM)
                size = others + ledger.size

    def _before_cell(self, info: ExecutionInfo) -> None:
        if not self._is_watching:
            self._cells.append(None)
            self.seal()
            self._make_resizable(info.raw_cell or "")
            if ledgers := [ledger for ledger in self._ledgers if ledger.names]:
                self._cells[-1] = UsersCell(self._shell, info.raw_cell or "", ledgers)

    def _after_cell(self, _: object) -> None:
        if not self._is_watching and self._cells and (cell := self._cells.pop()):
            self._trim()
            cell.end()


class _Shapes(Preview):
    """For a user who keeps values from the model."""

    def __call__(self, value: Any, room: int = 60, *, name: str = "", depth: int = 0) -> str:
        return super().__call__(value) if kind_of(value) in TABLES else f"<{type_name(value)}>"


def _subject(name: str) -> str:
    return subject("variable", name)


def _sentence(problem: str) -> str:
    return f"it {problem}" if problem.startswith("holds") else f"it is {problem}"


def _unwatched(fault: Exception) -> Effect:
    log.exception("kernel-ext could not watch a step")
    said = f"what this step did to variables, since it could not be watched ({explain(fault)})"
    return Effect((f"Undo does not cover {said}",), (), (said,))


def _largest(ledger: Ledger, excess: int) -> Iterator[str]:
    for name in sorted(ledger.names, key=ledger.weight, reverse=True):
        yield name
        if (excess := excess - ledger.weight(name)) <= 0:
            return
