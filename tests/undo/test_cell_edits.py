"""Random edits to a notebook, taken back."""

import random

from kernel_ext.kernel.document.changes import Plan
from kernel_ext.kernel.document.notebook import Contents
from kernel_ext.kernel.document.reverting import Reversal
from kernel_ext.redaction import Mask
from kernel_ext.values.cells import TOP, Change, NotebookCell
from kernel_ext.values.errors import AgentError


def applied(contents, steps):
    """Do as the page does."""
    cells = list(contents.cells)
    for step in steps:
        new = NotebookCell(step["cell"], step["kind"], step["source"])
        if step["action"] == "replace":
            cells = [new if cell.id == new.id else cell for cell in cells]
            continue
        cells = [cell for cell in cells if cell.id != new.id]
        if step["action"] != "delete":
            cells.insert([TOP, *(cell.id for cell in cells)].index(step["after"]), new)
    return Contents("n.ipynb", tuple(cells))


def test_any_edits_are_taken_back_in_text_and_in_order():
    dice, tried = random.Random(1), 0
    for _ in range(1500):
        start = now = Contents("n.ipynb", tuple(NotebookCell(id, "code", id) for id in "abcdef"))
        calls = []
        for call in range(dice.randint(1, 3)):
            ids = [cell.id for cell in now.cells]
            changes = [
                Change(
                    action := dice.choice(["replace", "insert", "delete", "move"]),
                    "" if action == "insert" else dice.choice(ids or ["a"]),
                    dice.choice([TOP, *ids]),
                    str(dice.random()),
                    dice.choice(["code", "markdown"]),
                )
                for _ in range(dice.randint(1, 4))
            ]
            try:
                plan = Plan(now, changes, "", f"call{call}", Mask({}))
            except AgentError:
                continue
            calls.append(plan.edits({}))
            now = applied(now, plan.steps)
        reversal = Reversal(now, calls, force=False)
        assert (applied(now, reversal.steps), reversal.report.left) == (start, ())
        tried += now != start
    assert tried > 1000
