"""Working out the edits that take back those of `edit_cells`."""

from collections.abc import Mapping, Sequence

from kernel_ext.kernel.document.notebook import Contents
from kernel_ext.values.base import Json, Value
from kernel_ext.values.cells import TOP
from kernel_ext.values.undo import Report, subject

Text = tuple[str, str]  # a cell's kind and source


class CellEdit(Value, frozen=True):
    """What one call did to one cell. A text is None where there was no such cell."""

    cell: str
    before: Text | None
    after: Text | None
    above: tuple[str, ...] = ()  # some of the cells that were above it, the nearest first
    moved: bool = False
    whole: Json | None = None  # as it was, in the form of an .ipynb file


class Reversal:
    """Owns a copy of the cells, on which it takes back the edits of a turn, the last call first."""

    def __init__(
        self, contents: Contents, calls: Sequence[Sequence[CellEdit]], force: bool
    ) -> None:
        self.steps: list[Json] = []  # for the page, as in a `Plan`
        self.expected: dict[str, str] = {}
        self._contents = contents
        self._texts = {cell.id: (cell.kind, cell.source) for cell in contents.cells}
        self._order = list(self._texts)
        self._first = {edit.cell: edit for call in reversed(calls) for edit in call}
        self._left = self._conflicts(calls, force)
        for call in reversed(calls):
            for edit in call:  # from the top down, so that the cell above is in its place already
                if edit.cell not in self._left:
                    self._revert(edit)

    @property
    def report(self) -> Report:
        was, now = self._contents.numbers, {id: at for at, id in enumerate(self._order, 1)}
        changed = dict.fromkeys(step["cell"] for step in self.steps)
        return Report(
            restored=tuple(f"cell {now[id]}" for id in now if id in changed),
            removed=tuple(
                f"what was cell {was[id]}" for id in was if id in changed and id not in now
            ),
            left=tuple(
                f"{f'cell {now[id]}' if id in now else 'a cell'}: {why}"
                for id, why in self._left.items()
            ),
            settled=tuple(subject("cell", id) for id in self._first if id not in self._left),
        )

    def _conflicts(self, calls: Sequence[Sequence[CellEdit]], force: bool) -> Mapping[str, str]:
        texts: dict[str, Text | None] = dict(self._texts)
        found = {}
        for edit in (edit for call in reversed(calls) for edit in call):
            now = texts.get(edit.cell)
            only_moved = edit.before == edit.after
            if now not in (edit.after, edit.before) and not only_moved and not force:
                found[edit.cell] = "it has changed since" if now else "it was deleted since"
            texts[edit.cell] = now if only_moved else edit.before
        busy = (cell.id for cell in self._contents.cells if cell.busy and cell.id in self._first)
        return found | dict.fromkeys(busy, "it is running or queued")

    def _revert(self, edit: CellEdit) -> None:
        id, now = edit.cell, self._texts.get(edit.cell)
        if now and not edit.before:
            self._add("delete", id, now)
            self._order.remove(id)
            del self._texts[id]
        elif edit.before and not now and edit.before != edit.after:
            self._add("insert", id, edit.before, self._place(edit), edit.whole)
        elif edit.before and now:
            if edit.before not in (now, edit.after):
                self._add("replace", id, edit.before, whole=edit.whole)
            if edit.moved:
                self._order.remove(id)
                self._add("move", id, self._texts[id], self._place(edit))

    def _place(self, edit: CellEdit) -> str:
        after = next((id for id in edit.above if id in self._order), TOP)
        self._order.insert(0 if after == TOP else self._order.index(after) + 1, edit.cell)
        return after

    def _add(
        self, action: str, id: str, text: Text, after: str = "", whole: Json | None = None
    ) -> None:
        if id in self._contents.numbers:
            self.expected[id] = self._contents.cell(id).source
        kind, source = self._texts[id] = text
        step = {"action": action, "cell": id, "kind": kind, "source": source, "after": after}
        self.steps.append(step | {"whole": whole})
