"""`%session export FILE --plain`: the notebook, with each prompt replaced by what came of it."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import gather, read
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.handoff.effective import Piece, pieces
from kernel_ext.kernel.handoff.maps import Maps, Tables
from kernel_ext.kernel.handoff.overtaken import overtaken
from kernel_ext.kernel.handoff.stripping import Stripper, has_our_magics
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json
from kernel_ext.values.cells import NotebookCell, asks, is_prompt
from kernel_ext.values.errors import AgentError
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Steer, Step, Task
from kernel_ext.values.text import count, headline
from kernel_ext.values.tools import DELEGATE, EDIT_FILE, WRITE_FILE
from kernel_ext_widgets import rows, saved, undoing, wording
from kernel_ext_widgets.markdown.document import Document

AGENT_TAG = "from-agent"
MAY_RAISE_TAG = "raises-exception"  # Jupyter's runners go on after a cell with this tag

_AGENT_LINE = re.compile(r"^%agent[ \t]+(\S.*)\n?", re.M)
_OUTCOMES_VALUE = re.compile(r"(?<![\w.])kernel_ext\.outcome\((\d{1,18})\)\.value\b")
_SHARED_IMPORT = re.compile(r"^import kernel_ext *; *", re.M)
_MAP_FLAG = re.compile(r"(?<!\S)--(map|returns)[ =]+(\w+)(?!\S)")
_FOLDED = {"jupyter": {"source_hidden": True}}
_LONGEST_LITERAL = 100_000


class PlainNotebook:
    """Owns the cells that are to be written, and the notes on what could not be carried over."""

    def __init__(self, extension: Extension) -> None:
        self.cells: list[Json] = []
        self.notes: list[str] = []
        self._shell, self._client = extension.shell, extension.client
        self._mask = Mask.of_kernel(extension.shell.user_ns)
        self._stripper = Stripper(extension.shell)
        history = self._shell.history_manager
        self._ran = [code.strip() for code in history.input_hist_raw[1:]] if history else []
        self._originals, self.metadata = self._read_notebook(extension)
        entries = self._client.request(p.ListTasks())
        self._kernel = extension.info.identity.process
        self._maps = Maps(self._client, entries, self._originals, self._shell.transform_cell)
        self._tables = 0  # how many `SavedAnswers` the copy has
        tasks = {
            cell: [read(self._client, entry.id) for entry in found]
            for cell, found in self._entries_by_cell(entries).items()
        }
        self._overtaken = overtaken(self._shell, self._originals, tasks)
        for number, cell in enumerate(self._originals, 1):
            self._convert(number, cell, tasks.get(cell.id, ()))
        calls = [each for each in entries if each.kind == "call" and each.has_effect]
        if ids := [str(each.id) for each in calls if not each.is_undone]:
            self.notes.append(
                "Calls that another agent made while the kernel was shared are in no cell. "
                f"`%outcome code ID` gives the code of these: {undoing.listed(ids)}."
            )

    def as_json(self) -> Json:
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        metadata = {"kernelspec": kernel} | self.metadata
        return {"cells": self.cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}

    def _read_notebook(self, extension: Extension) -> tuple[Sequence[NotebookCell], Json]:
        try:
            contents = extension.notebook.contents(Cell(self._shell).page)
        except AgentError as error:
            if error.kind != "not_found":
                raise
            self.notes.append(f"{error} So these are the cells that this kernel has run.")
            return [NotebookCell(f"in-{n}", "code", code) for n, code in enumerate(self._ran)], {}
        self.notes += filter(None, [contents.caveat])
        return extension.notebook.whole(contents)

    def _entries_by_cell(self, entries: Sequence[Entry]) -> dict[str, list[Entry]]:
        """Give each cell's tasks in order, but not those that a later run of it has redone."""
        ids = {cell.id for cell in self._originals}
        asking = [cell for cell in self._originals if cell.kind == "code" and asks(cell.source)]
        holders = {ticket: cell.id for cell in asking for ticket in cell.tickets}
        texts = {cell.id: " ".join(cell.source.split()) for cell in asking}
        found: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            origin, start = entry.origin, entry.prompt.rstrip("…")
            places = [holders.get(origin.ticket), *({origin.place, origin.cell} & ids)]
            # Where ids are of no help, several cells with one prompt take its tasks in turn.
            alike = [id for id, text in texts.items() if start in text]
            taken = {id for id in alike for e in found[id] if e.origin.source == origin.source}
            places += [id for id in alike if id not in taken] + alike[-1:]
            if origin.source and (place := next(filter(None, places), None)):
                found[place] = [*(e for e in found[place] if not _redoes(entry, e)), entry]
            elif origin.source and entry.kernel == entries[-1].kernel:
                self.notes.append(f"Left out, since its cell is gone: {headline(entry.prompt, 60)}")
        return {  # an earlier kernel took its effects with it
            id: [each for each in tasks if each.kernel == tasks[-1].kernel]
            for id, tasks in found.items()
        }

    def _convert(self, number: int, cell: NotebookCell, tasks: Sequence[Task]) -> None:
        if cell.kind != "code":
            attached = {"attachments": cell.attachments} if cell.attachments else {}
            self._add(cell.kind, cell.source, metadata=cell.metadata, **attached)
            return
        if is_prompt(cell.source):
            if not tasks:
                self._add_unanswered(number, cell.source.partition("%%")[2].partition("\n")[2])
            for task in tasks:
                self._add_task(number, task, cell.source)
            return
        parts = _AGENT_LINE.split(cell.source) if asks(cell.source) else [cell.source]
        for earlier in [task for task in tasks if task.started.prompt.strip() not in cell.source]:
            self._add_task(number, earlier)
        for index, part in enumerate(parts):
            if index % 2 == 0:
                self._add_own_code(number, cell, part)
            elif asked := [task for task in tasks if task.started.prompt.strip() == part.strip()]:
                for task in asked:
                    self._add_task(number, task)
            else:
                self._add_unanswered(number, part)

    def _add_own_code(self, number: int, cell: NotebookCell, source: str) -> None:
        filled = self._fill_in(number, source, lambda: self._maps.of_cell(cell, source))
        code, lost = self._stripper.strip(filled)
        if lost or asks(source):
            self.notes.append(f"Cell {number} has code that needs kernel-ext, which is left out.")
        if self._mask.source(code) != code:
            self.notes.append(f"Cell {number} seems to hold a key or a password. So does the copy.")
        if code and source == cell.source and not (lost or has_our_magics(source)):
            outputs = [each for each in cell.outputs if not _is_ours(each)]
            raises = any("ename" in output for output in outputs)
            tags = [*cell.metadata.get("tags", ()), *[MAY_RAISE_TAG] * raises]
            metadata = {key: value for key, value in cell.metadata.items() if key != "trusted"}
            metadata |= {"tags": list(dict.fromkeys(tags))} if tags else {}
            self._add_code(code, outputs, metadata, cell.count)
        elif code.strip():
            self._add_code(code, (), {})

    def _add_unanswered(self, number: int, prompt: str) -> None:
        self.notes.append(f"Cell {number} has no answer in this conversation.")
        self._add_prompt(prompt)

    def _add_prompt(self, prompt: str) -> None:
        asked = Document()
        asked.quote(prompt)
        self._add("markdown", asked.bundle()["text/markdown"])

    def _add_task(self, number: int, task: Task, source: str = "") -> None:
        if self._is_taken_back(task):
            self.notes.append(f"Left out, since you undid it: {headline(task.started.prompt, 60)}")
            return
        if task.undos:
            self.notes.append(
                f"Cell {number} could not be undone in full, so all its code is kept."
            )
        self._add_prompt(task.started.prompt)
        by_call = {piece.call: piece for piece in pieces(self._shell, task)}
        for item in task.items:
            if isinstance(item, Steer):
                self._add_prompt(wording.steer(item))
            elif isinstance(item, Step) and item.call.id in by_call:
                self._add_step(number, item, by_call[item.call.id])
        used = {step.call.name for step in task.steps if step.claim}
        own = {s.call.name for s in task.steps if s.call.own and not s.call.own.only_looks}
        if elsewhere := used & {WRITE_FILE.name, EDIT_FILE.name, DELEGATE.name, *own}:
            self.notes.append(f"Cell {number} used {', '.join(sorted(elsewhere))}: not repeated.")
        children = gather(task, self._client)
        self._add_answer(task, children)
        name = task.started.origin.variable
        if name and not self._stand_in_for_map(number, name, task, source):
            self._stand_in(name, Outcome(task, children))

    def _is_taken_back(self, task: Task) -> bool:
        """An undo after a restart restores no variable, but this kernel never had the changes."""
        ran_here = any(step.claim and step.claim.kernel == self._kernel for step in task.steps)
        return task.is_taken_back or (task.is_undone and bool(task.subjects) and not ran_here)

    def _add_answer(self, task: Task, children: Sequence[Task] = ()) -> None:
        answer = Document()
        answer.prose(task.text)
        saved.add_unheard(answer, task)
        answer.code(task.reused_code or "", "python")
        saved.add_children(answer, children)
        rows.add_tally(answer, task)
        answer.aside(wording.footer(task) if task.ending else "Not finished")
        self._add("markdown", answer.bundle()["text/markdown"])

    def _add_step(self, number: int, step: Step, piece: Piece) -> None:
        if self._is_kept(piece.code):
            self.notes.append(f"A step of cell {number} is left to the cell that has its code.")
            return
        if piece.call in self._overtaken:
            self._add_as_text(number, piece.code)
            return
        code = self._fill_in(number, piece.code, lambda: self._maps.of_step(step, piece.code))
        # The stripper drops the whole line of an import, so nothing else may stand on it.
        code, lost = self._stripper.strip(_SHARED_IMPORT.sub("import kernel_ext\n", code))
        if lost:
            self.notes.append(f"A step of cell {number} needs kernel-ext, and is commented out.")
        if code:
            outputs = [each for each in piece.outputs if not (lost or _is_ours(each))]
            self._add_code(code, outputs, {"tags": [AGENT_TAG]})

    def _add_as_text(self, number: int, code: str) -> None:
        page = Document()
        page.aside("The agent ran this before it ran the cells above, so it is not run again:")
        page.code(code, "python")
        self._add("markdown", page.bundle()["text/markdown"])
        note = f"Cell {number} has code that is only shown, since the cells above ran after it."
        self.notes += [note] * (note not in self.notes)

    def _fill_in(self, number: int, code: str, maps: Callable[[], Sequence[Task]]) -> str:
        """Add cells that hold what the code got from kernel-ext, and have it read those."""
        calls = self._maps.calls(code)
        if calls.search(code) and (tasks := maps()):
            for task in tasks:
                self._add_prompt(task.started.prompt)
                self._add_answer(task)
            if name := self._add_tables(number, tasks):
                code = calls.sub(f"{name}.ask_many", code)
        return _OUTCOMES_VALUE.sub(self._spell_value, code)

    def _add_tables(self, number: int, tasks: Sequence[Task]) -> str:
        """Add a cell that holds the answers of these maps, and give its variable's name, or ""."""
        try:
            tables = Tables(self._client, tasks)
        except AgentError as error:
            self.notes.append(f"The answers of cell {number} cannot be read. {error}")
            return ""
        if tables.unanswered:
            lacking = count(tables.unanswered, "row")
            self.notes.append(f"Cell {number} has {lacking} with no answer. The copy gives None.")
        if tables.is_typed:
            self.notes.append(
                f"The copy needs msgspec, to give cell {number}'s answers their type."
            )
        if not self._tables:
            self._add_code(Tables.definition(), (), _FOLDED)
        self._tables += 1
        name = f"saved_answers_{self._tables}"
        self._add_code(tables.code(name), (), _FOLDED)
        return name

    def _stand_in_for_map(self, number: int, name: str, task: Task, source: str) -> bool:
        """Only its cell says which variable a map was over, so that must still ask the same."""
        line, _, prompt = source.partition("%%")[2].partition("\n")
        flags = dict(_MAP_FLAG.findall(line))
        is_same = task.started.map and prompt.strip() == task.started.prompt.strip()
        if not (is_same and "map" in flags and self._stripper.ours.isdisjoint(flags.values())):
            return False
        if not (tables := self._add_tables(number, [task])):
            return False
        returns = f", returns={flags['returns']}" if "returns" in flags else ""
        call = f"{tables}.ask_many({task.started.prompt!r}, {flags['map']}{returns})"
        self._add_code(f"{name} = {call}", (), {})
        self._stripper.ours.discard(name)
        return True

    def _spell_value(self, reading: re.Match[str]) -> str:
        """Add a cell that holds an outcome's value, if code can spell it, and give its name."""
        with suppress(AgentError):
            task = read(self._client, int(reading[1]))
            if spelled := _literal(Outcome(task, gather(task, self._client)).value):
                name = f"value_of_{task.started.kind}_{task.id}"
                self._add_code(f"{name} = {spelled}", (), {})
                return name
        return reading[0]

    def _is_kept(self, code: str) -> bool:
        """Whether a cell that has not run holds this step, as after "Keep as cell"."""
        return any(
            f"\n{code}\n" in f"\n{cell.source}\n" and cell.source.strip() not in self._ran
            for cell in self._originals
            if cell.kind == "code" and not asks(cell.source)
        )

    def _stand_in(self, name: str, outcome: Outcome) -> None:
        """Give later cells what they are likely to use of a `--var`, if code can spell it."""
        self._stripper.ours.add(name)
        with suppress(AgentError):
            fields = {"status": outcome.status, "text": outcome.text, "value": outcome.value}
            if _literal(fields):
                given = ", ".join(f"{key}={value!r}" for key, value in fields.items())
                code = f"from types import SimpleNamespace\n\n{name} = SimpleNamespace({given})"
                self._add_code(code, (), {})
                self._stripper.ours.discard(name)

    def _add_code(
        self, code: str, outputs: Sequence[Json], metadata: Json, count: int | None = None
    ) -> None:
        self._add("code", code, metadata=metadata, outputs=list(outputs), execution_count=count)

    def _add(self, kind: str, source: str, **fields: object) -> None:
        cell = {"cell_type": kind, "id": f"cell-{len(self.cells) + 1}", "metadata": {}}
        self.cells.append(cell | {"source": source} | fields)


def _redoes(later: Entry, earlier: Entry) -> bool:
    """A second run that changed nothing, or was undone, leaves the changes of the first."""
    stands, stood = (each.has_effect and not each.is_undone for each in (later, earlier))
    return later.origin.source == earlier.origin.source and (stands or not stood)


def _is_ours(output: Json) -> bool:
    return "kernel_ext" in output.get("metadata", ()) or output.get("ename") == "AgentError"


def _literal(value: object) -> str:
    """Give code that makes this value with no import, or "" if there is none that is short."""
    with suppress(ValueError, SyntaxError):
        if len(spelled := repr(value)) < _LONGEST_LITERAL:
            ast.literal_eval(spelled)
            return spelled
    return ""
