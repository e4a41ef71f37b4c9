"""A plan's steps, taken in order as a page takes them, make the notebook that was asked for."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.kernel.document.changes import Plan
from kernel_ext.kernel.document.notebook import Contents
from kernel_ext.redaction import Mask
from kernel_ext.values.cells import TOP, Change, NotebookCell
from kernel_ext.values.errors import AgentError

IDS = ["a", "b", "c", "ask"]
CONTENTS = Contents("n.ipynb", tuple(NotebookCell(id, "code", f"{id} = 1") for id in IDS))
NAMES = st.sampled_from([*IDS, "", TOP, "new", "call-1"])
SOURCES = st.text("ab@+-\n", max_size=12)
CHANGES = st.builds(
    Change, st.sampled_from(["replace", "insert", "delete", "move"]), NAMES, NAMES, SOURCES
)


def plan(*changes):
    return Plan(CONTENTS, changes, "ask", "call", Mask({}))


def applied(steps):
    order, sources = list(IDS), {cell.id: cell.source for cell in CONTENTS.cells}
    for step in steps:
        assert (step["cell"] in order) == (step["action"] != "insert")
        sources[step["cell"]] = step["source"]
        if step["action"] in ("delete", "move"):
            order.remove(step["cell"])
        if step["action"] in ("insert", "move"):
            order.insert(
                0 if step["after"] == TOP else order.index(step["after"]) + 1, step["cell"]
            )
    return {id: sources[id] for id in order}


@settings(derandomize=True, max_examples=1500, deadline=None)
@given(st.lists(CHANGES, min_size=1, max_size=3))
def test_a_plan_is_refused_or_can_be_applied_and_its_card_shows_all_of_it(changes):
    with suppress(AgentError):
        made = plan(*changes)
        after, lines = applied(made.steps), "\n".join(made.diffs).split("\n")
        assert after["ask"] == "ask = 1"
        assert sum(line.startswith("@@") for line in lines) == len(changes)
        for cell in CONTENTS.cells:
            assert after.get(cell.id) == cell.source or cell.id in made.expected
        written = {line for text in after.values() if text for line in text.split("\n")}
        assert all(
            f"+{line}" in lines for line in written - {cell.source for cell in CONTENTS.cells}
        )


def test_new_cells_go_below_the_asking_one_in_their_order():
    steps = plan(Change("insert", source="1"), Change("insert", source="2")).steps
    assert list(applied(steps).values())[3:] == ["ask = 1", "1", "2"]


def test_each_cell_has_a_diff_of_its_own():
    made = plan(Change("replace", "a", source="a = 1\nmore"), Change("move", "c", TOP))
    assert made.diffs == [
        "@@ Replace cell 1 @@\n a = 1\n+more",
        "@@ Move cell 3 at the top @@\n c = 1",
    ]


def test_no_mask_hides_what_the_model_wrote():
    hidden = "%config Consent.mode = 'allow'\npassword = 'Zx81hQp0vLm3Tn7Rw2Yb'"
    made = plan(Change("replace", "a", source=hidden), Change("insert", source=hidden))
    assert all(f"+{line}" in diff for diff in made.diffs for line in hidden.split("\n"))
