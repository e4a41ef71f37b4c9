"""Carrying maps into a plain notebook, where a `SavedAnswers` stands in for `ask_many`."""

import ast
import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from kernel_ext.ipc.reading import Requester, read
from kernel_ext.kernel.handoff import saved_answers
from kernel_ext.kernel.handoff.saved_answers import SavedAnswers
from kernel_ext.kernel.rows.reading import Row, read_rows
from kernel_ext.redaction import find_marker
from kernel_ext.values.cells import NotebookCell, is_prompt
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Step, Task

_MODULE_ALIAS = re.compile(r"\bimport +kernel_ext +as +(\w+)")
_IMPORTED = re.compile(r"\bfrom +kernel_ext +import +(?:\([^)]*?|.*?)\bask_many\b(?: +as +(\w+))?")
_DEFINES = re.compile(r"\b(?:def|lambda)\b")
_HEADING = "# What the model answered about each row, for the next cell."


class Maps:
    """Owns the conversation's maps that Python code began, and says which code began which."""

    def __init__(
        self,
        host: Requester,
        entries: Sequence[Entry],
        cells: Sequence[NotebookCell],
        to_python: Callable[[str], str],
    ) -> None:
        self._host, self._to_python = host, to_python
        self._entries = [each for each in entries if each.kind == "map" and not each.origin.source]
        self._cells = [cell for cell in cells if cell.kind == "code"]
        self._names = {"kernel_ext.ask_many"}

    def calls(self, code: str) -> re.Pattern[str]:
        """Give a pattern for the name of `ask_many`. Pass all code, in order, for its imports."""
        self._names |= {f"{alias}.ask_many" for alias in _MODULE_ALIAS.findall(code)}
        self._names |= {alias or "ask_many" for alias in _IMPORTED.findall(code)}
        return re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, self._names))})(?=\()")

    def of_cell(self, cell: NotebookCell, code: str) -> list[Task]:
        """The maps of its last run, if its outputs say which those are. Else the likeliest."""
        tickets = set(cell.tickets)
        if _DEFINES.search(code):  # a function may be called from any cell
            callers = (each for each in self._cells if not is_prompt(each.source))
            tickets.update(*(c.tickets for c in callers if "ask_many" not in c.source))
        shown = [each for each in self._entries if each.origin.ticket in tickets]
        return self._read(shown) or self._newest(code, cell.id)

    def of_step(self, step: Step, code: str) -> list[Task]:
        assert step.claim and step.claimed_at and step.returned_at
        during = [
            each
            for each in self._entries
            if each.origin.nested and each.origin.kernel == step.claim.kernel
            if step.claimed_at <= each.began_at <= step.returned_at
        ]
        return self._read(during) or self._newest(code, None)

    def _newest(self, code: str, cell: str | None) -> list[Task]:
        """The last map of each question that this cell has put, or that the code spells out."""
        spelled: set[object] = set()
        with suppress(SyntaxError):
            nodes = ast.walk(ast.parse(self._to_python(code)))
            spelled = {node.value for node in nodes if isinstance(node, ast.Constant)}
        tasks = self._read(self._entries)
        own = [task for task in tasks if task.started.origin.place == cell]
        found = own or [task for task in tasks if task.started.prompt in spelled]
        newest = {(task.started.prompt, task.started.override): task for task in found}
        return sorted(newest.values(), key=lambda task: task.id)

    def _read(self, entries: Sequence[Entry]) -> list[Task]:
        return [read(self._host, entry.id) for entry in entries]


class Tables:
    """Owns the rows of some maps, and spells them as a `SavedAnswers`."""

    def __init__(self, host: Requester, tasks: Sequence[Task]) -> None:
        self._maps = [(task, read_rows(task, host)) for task in tasks]
        rows = [row for _, rows in self._maps for row in rows]
        self.unanswered = sum(row.status in ("failed", "not started") for row in rows)
        self.is_typed = not all(_is_json(row.value) for row in rows)

    @staticmethod
    def definition() -> str:
        return inspect.getsource(saved_answers).strip("\n")

    def code(self, name: str) -> str:
        lines = [_HEADING, f"{name} = SavedAnswers("]
        for task, rows in self._maps:
            table = dict(_lines(rows))
            lines.append(f"    ({task.started.prompt!r}, r'''")
            lines += [f"{key} {answer}".rstrip() for key, answer in table.items()]
            lines.append("'''),")
        return "\n".join([*lines, *["    typed=True,"] * self.is_typed, ")"])


def _lines(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    items = {row.item for row in rows}
    for number, row in enumerate(rows):
        if row.item is None:
            continue
        answer = _answer(row)
        if find_marker(row.item):  # the journal lacks its text, which held a key
            yield f"row-{number}", answer
        yield SavedAnswers.key(row.item), answer
        if (respelled := _as_python_spells(row.item)) not in items:
            yield SavedAnswers.key(respelled), answer


def _answer(row: Row) -> str:
    """Give JSON that can stand on one line of a raw string."""
    if row.status != "completed":
        return ""
    value = row.value if _is_json(row.value) else json.loads(row.text or "")
    return json.dumps(value).replace("'", r"\u0027")


def _is_json(value: object) -> bool:
    """Whether JSON gives this value back as it is, which it does not for a date or a dataclass."""
    with suppress(TypeError, ValueError):
        return repr(json.loads(json.dumps(value))) == repr(value)
    return False


def _as_python_spells(item: str) -> str:
    """msgspec writes 0.00001, where `json` writes 1e-05."""
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(item), ensure_ascii=False, separators=(",", ":"))
    return item
