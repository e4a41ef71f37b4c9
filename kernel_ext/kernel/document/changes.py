"""Checking the changes that a model asks for against the notebook, and describing them."""

import difflib
import hashlib
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kernel_ext.kernel.document.notebook import Contents
from kernel_ext.kernel.document.outline import masked
from kernel_ext.kernel.document.reverting import CellEdit
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json
from kernel_ext.values.cells import TOP, Change, NotebookCell
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import count

_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_MOST_COMPARED_LINES = 2000  # difflib can take quadratic time
_CONTEXT_LINES = 3
_MOST_ANCHORS = 20  # the cells above one, below the nearest of which an undo puts it back


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class Plan:
    """Owns a copy of the cells, on which it tries one call's changes in order.

    A change that cannot be made raises `AgentError`. `call` makes the new cells' ids, so that the
    plan behind a card and the plan that is applied are the same.
    """

    def __init__(
        self, contents: Contents, changes: Sequence[Change], asking: str, call: str, mask: Mask
    ) -> None:
        self.steps: list[Json] = []  # for the page
        self.expected: dict[str, str] = {}  # the source that each existing cell must still have
        self.diffs: list[str] = []
        self.done: list[str] = []  # for the model
        self._contents, self._asking, self._mask = contents, asking, mask
        self._cells = {cell.id: cell for cell in contents.cells}
        self._order = list(self._cells)
        self._last_after: dict[str, str] = {}  # cells that go after the same one keep their order
        for index, change in enumerate(changes):
            if change.action == "insert":
                self._insert(change, f"{call}-{index + 1}")
            else:
                self._change(change, self._existing(change.cell))

    @property
    def title(self) -> str:
        changed = {step["cell"] for step in self.steps}
        return f"Change {count(len(changed), 'cell')} of {self._contents.name}"

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.steps, self.expected)

    def edits(self, wholes: Mapping[str, Json]) -> list[CellEdit]:
        """Give what it does to each cell, in their old order. `wholes` are cells as they were."""
        old = {cell.id: cell for cell in self._contents.cells}
        moved = {step["cell"] for step in self.steps if step["action"] == "move"}
        ids, places = list(old), self._contents.numbers
        found = []
        for id in sorted({step["cell"] for step in self.steps}, key=lambda id: places.get(id, 0)):
            before, after = (
                (cells[id].kind, cells[id].source) if id in cells else None
                for cells in (old, self._cells)
            )
            above = ids[: max(places.get(id, 0) - 1, 0)][: -_MOST_ANCHORS - 1 : -1]
            found.append(CellEdit(id, before, after, tuple(above), id in moved, wholes.get(id)))
        return found

    def check_seen(self, seen: Mapping[str, str]) -> None:
        """Refuse to overwrite what the user wrote after the model had read the cell."""
        overwritten = {step["cell"] for step in self.steps if step["action"] != "move"}
        for id, source in self.expected.items():
            if id in overwritten and seen.get(id, source) != source:
                raise AgentError(f"The user has just changed cell {id}. Read it again.")

    def _existing(self, id: str) -> NotebookCell:
        if not id:
            raise AgentError("Replace, delete and move need `cell`, the cell's id.")
        if id not in self._cells:
            self._contents.cell(id)
            raise AgentError(f"An earlier change of this call deletes cell {id}.")
        if id in self._contents.numbers:
            self.expected[id] = self._contents.cell(id).source
        return self._cells[id]

    def _insert(self, change: Change, id: str) -> None:
        if change.cell in self._cells:  # some models name the cell above in this way
            change = replace(change, after=change.after or change.cell)
        elif _ID.fullmatch(change.cell) and change.cell not in (TOP, *self._contents.numbers):
            id = change.cell
        cell = self._cells[id] = NotebookCell(id, change.kind or "code", _source(change))
        after = self._place(id, change.after or self._asking or [TOP, *self._order][-1])
        self._record("insert", cell, "", cell.source, after)

    def _change(self, change: Change, cell: NotebookCell) -> None:
        if cell.id == self._asking:
            raise AgentError(f"Cell {cell.id} is the one that asks you, so it cannot be changed.")
        if cell.locked and change.action != "move":
            raise AgentError(f"The user has made cell {cell.id} read-only.")
        if cell.busy:
            raise AgentError(f"Cell {cell.id} is running or queued, so it cannot be changed now.")
        if change.action == "replace":
            new = replace(cell, source=_source(change), kind=change.kind or cell.kind)
            if new == cell:
                raise AgentError(f"Cell {cell.id} holds that text already.")
            self._cells[cell.id] = new
            became = f", which becomes {new.kind}" if new.kind != cell.kind else ""
            self._record("replace", new, cell.source, new.source, remark=became)
        elif change.action == "delete":
            self._record("delete", cell, cell.source, "")
            self._order.remove(cell.id)
            del self._cells[cell.id]
        elif change.after in ("", cell.id):
            raise AgentError(f'A move needs `after`: the id of another cell, or "{TOP}".')
        else:
            self._order.remove(cell.id)
            self._record("move", cell, cell.source, cell.source, self._place(cell.id, change.after))

    def _place(self, id: str, after: str) -> str:
        """Put a cell into the order, and give the id of the cell that is then above it."""
        if after != TOP and after not in self._order:
            self._existing(after)
            raise AgentError(f"Cell {after} cannot go after itself.")
        last = self._last_after.get(after)
        above = last if last in self._order and last else after
        self._order.insert(0 if above == TOP else self._order.index(above) + 1, id)
        self._last_after[after] = id
        return above

    def _record(
        self, action: str, cell: NotebookCell, old: str, new: str, after: str = "", remark: str = ""
    ) -> None:
        step = {"action": action, "cell": cell.id, "kind": cell.kind, "source": new, "after": after}
        self.steps.append(step)
        where = (
            "" if not after else " at the top" if after == TOP else f" below {self._name(after)}"
        )
        what = f"a {cell.kind} cell" if action == "insert" else self._name(cell.id)
        heading = f"{action.title()} {what}{where}{remark}"
        self.diffs.append("\n".join([f"@@ {heading} @@", *self._diff(cell.id, old, new)]))
        self.done.append(f"{heading}: id {cell.id}")

    def _name(self, id: str) -> str:
        number = self._contents.numbers.get(id)
        return f"cell {number}" if number else "the new cell"

    def _diff(self, cell: str, old: str, new: str) -> list[str]:
        """The user's own text is masked. What the model wrote is to be approved, so never is."""
        own = self._contents.cell(cell).source if cell in self._contents.numbers else ""
        texts = (masked(text, self._mask) if text == own else text for text in (old, new))
        before, after = (text.split("\n") if text else [] for text in texts)
        if before == after:
            return [f" {line}" for line in before[:_CONTEXT_LINES]]
        if len(before) + len(after) > _MOST_COMPARED_LINES:
            return [f"-{line}" for line in before] + [f"+{line}" for line in after]
        _, _, _, *lines = difflib.unified_diff(before, after, n=_CONTEXT_LINES, lineterm="")
        return ["…" if line.startswith("@@") else line for line in lines]


def _source(change: Change) -> str:
    if not isinstance(change.source, str):
        raise AgentError(f"To {change.action} a cell, give its whole text as `source`.")
    return change.source.replace("\r\n", "\n")
