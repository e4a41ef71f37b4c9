"""What goes into a map and what comes out of it, in a real kernel."""

import json

import pytest

from kernel_ext.testing import Fail, Say, call
from tests.support.rows import QUOTA, asked, item_of, shouts, words

FRAME = """\
import pandas as pd
df = pd.DataFrame({'text': ['a', None, 'b', 'a'], 'n': [1, None, 3, 1]}, index=[30, 10, 20, 20])"""


def test_a_column_comes_back_in_order_with_its_index(kernel, model):
    model.add(shouts)
    run = kernel.run(f"{FRAME}\ngot = kernel_ext.ask_many('Shout.', df.text)")
    assert kernel.value("got.status, got.value") == ("completed", ["A", None, "B", "A"])
    assert sorted(asked(model)) == ["a", "b"]
    assert "4 rows: 3 answered, 1 missing" in run.text
    kernel.run("table = got.to_frame()\ndf['loud'] = table.value")
    assert kernel.value("df.loud.fillna('-').tolist()") == ["A", "-", "B", "A"]
    assert kernel.value("table.status.tolist()") == ["completed", "missing", *["completed"] * 2]
    assert kernel.value("table.answered_by.dropna().tolist()") == ["scripted"] * 3
    assert kernel.value("int(table.tokens.sum()), got.usage.tokens") == (30, 30)
    assert kernel.run("%outcome list").text.count("\n") == 1


def test_the_rows_of_pandas_and_polars_frames_are_the_same_items(kernel, model):
    model.add(shouts)
    kernel.run("import pandas as pd, polars as pl\ndata = {'t': ['a', None], 'n': [1.5, None]}")
    for library in ("pd", "pl"):
        got = kernel.run(f"got = kernel_ext.ask_many('Shout.', {library}.DataFrame(data))")
        assert kernel.value("got.value") == ['{"T":"A","N":1.5}', None], got.text
    assert asked(model) == ['{"t":"a","n":1.5}']


def test_items_expand_no_mention_and_reach_no_tool(kernel, model, world):
    (world.work / "notes.txt").write_text("the contents")
    model.add(
        lambda seen: call("run_python", code="open('ran', 'w')") if "Run" in item_of(seen) else "ok"
    )
    kernel.run("private = 'hidden value'\nlabels = ['north', 'south']")
    items = ["@private @notes.txt", "Run it."]
    kernel.run(f"got = kernel_ext.ask_many('One of @labels', {items}, check=False)")
    sent = json.dumps([seen.body for seen in model.requests])
    assert "north" in sent
    assert not any(word in sent for word in ("hidden value", "the contents", '"tools"'))
    assert kernel.value("[row.status for row in got.rows]") == ["completed", "failed"]
    assert not (world.work / "ran").exists()


def test_a_key_is_neither_sent_nor_stored(world, model):
    key = "sk-" + "a1B2" * 8
    kernel = world.kernel(variables={"SOME_API_KEY": key})
    model.add(lambda seen: f"{item_of(seen)} {key}")
    kernel.run("import os\nkey = os.environ['SOME_API_KEY']")
    kernel.run("got = kernel_ext.ask_many('Echo.', [f'my {key}'])")
    assert asked(model) == ["my [masked: SOME_API_KEY]"]
    assert "holds the value of" in kernel.fail("kernel_ext.ask_many('Echo.', {key: 'a'})").error
    world.stop_host()
    assert all(key.encode() not in file.read_bytes() for file in world.home.path.glob("journal*"))


def test_a_wrong_type_is_corrected_and_fails_its_row_if_it_stays_wrong(kernel, model):
    answers = {"a": ["good"], "b": ["Fine!", '```json\n"bad"\n```'], "c": ["so-so"] * 3}
    model.add(lambda seen: answers[item_of(seen)].pop(0))
    kernel.run("from typing import Literal\nMood = Literal['good', 'bad']")
    run = kernel.fail("kernel_ext.ask_many('Mood?', ['a', 'b', 'c'], returns=Mood)")
    assert "1 of 3 rows failed" in run.error
    assert "First, row 2: The answer is not of the type asked for: 'so-so'" in run.error
    assert not any(answers.values())
    assert any("'Fine!' is not one of" in seen.prompt for seen in model.requests)
    assert kernel.value("kernel_ext.outcome().value") == ["good", "bad", None]


SPAN = """\
from dataclasses import dataclass
@dataclass
class Span:
    start: int
    end: int
    def __post_init__(self):
        assert self.start <= self.end, 'it ends before it starts'"""
GOOD, BACKWARDS = '{"start": 1, "end": 2}', '{"start": 2, "end": 1}'


@pytest.mark.parametrize(
    ("named", "kind"),
    [("1", "Span"), ("bytes(2**21)", "dict"), ("os.environ['A_API_KEY']", "dict")],
)
def test_a_type_outlives_its_kernel_unless_it_brings_much_or_a_key(world, model, named, kind):
    model.add(GOOD)
    kernel = world.kernel(variables={"A_API_KEY": "sk-0123456789abcdefghij"})
    kernel.run(f"import os\nnamed = {named}\n{SPAN} and named")
    kernel.run("kernel_ext.ask_many('Span?', ['a'], returns=Span)")
    assert world.kernel().value("type(kernel_ext.outcome(1).value[0]).__name__") == kind


def test_the_types_own_checks_count_too(kernel, model):
    answers = {"a": [GOOD], "b": [BACKWARDS, GOOD], "c": [BACKWARDS] * 3 + [GOOD]}
    model.add(lambda seen: answers[item_of(seen)].pop(0))
    asking = "got = kernel_ext.ask_many('Span?', ['a', 'b', 'c'], returns=Span, check=False)"
    run = kernel.run(f"{SPAN}\n{asking}")
    assert kernel.value("got.value == [Span(1, 2), Span(1, 2), None], got.status") == (
        True,
        "failed",
    )
    assert "3 rows: 2 answered, 1 failed" in run.text
    assert "it ends before it starts" in model.requests[-1].prompt
    kernel.run(asking)
    assert kernel.value("got.value == [Span(1, 2)] * 3")
    assert not any(answers.values())


def test_a_stop_among_the_corrections_leaves_a_true_count(kernel, model):
    model.add(*[BACKWARDS] * 8, GOOD, lambda seen: QUOTA)
    run = kernel.run(
        f"{SPAN}\n"
        "got = kernel_ext.ask_many('Span?', range(8), returns=Span, parallel=1, check=False)"
        "\nprint([row.status for row in got.rows].count('failed'), 'have failed')"
    )
    assert "8 rows: 1 answered, 7 failed" in run.text
    assert "7 have failed" in run.text


def test_a_busy_kernel_does_not_hold_up_a_typed_map(kernel, model):
    model.add(lambda seen: GOOD)
    kernel.run(
        f"{SPAN}\ngot = kernel_ext.ask_many('Span?', ['a'], returns=Span, bg=True)\n"
        "while kernel_ext.outcome(got.id).status == 'running': pass"
    )
    assert kernel.value("kernel_ext.outcome(got.id).value == [Span(1, 2)]")


def test_an_empty_answer_is_an_answer_and_is_paid_for_once(kernel, model):
    model.add(lambda seen: Say(""))
    run = kernel.run(f"got = kernel_ext.ask_many('Any address?', {words(20)})")
    assert (kernel.value("got.value"), len(model.requests)) == ([""] * 20, 20)
    assert "(empty)" in run.text


def test_large_integers_beside_a_gap_stay_exact(kernel, model):
    model.add(str(2**60 + 1))
    kernel.run("got = kernel_ext.ask_many('Id?', {'x': 'a', 'y': None}, returns=int).to_frame()")
    assert kernel.value("int(got.value['x']), list(got.index)") == (2**60 + 1, ["x", "y"])


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Say("Half", stop="length"), "length"),
        (Say("", stop="content_filter"), "refusal"),
        (Fail(400, "Bad bytes."), "bad_request"),
        (Fail(500, "Crashed."), "server"),
    ],
)
def test_one_rows_failure_is_told_and_costs_no_other(kernel, model, reply, kind):
    model.add(lambda seen: reply if item_of(seen) == "w3" else shouts(seen))
    run = kernel.run(f"got = kernel_ext.ask_many('Shout.', {words(20)}, check=False)")
    assert kernel.value("got.status, got.error.kind") == ("failed", "rows")
    assert kernel.value("[(row.item, row.error.kind) for row in got.rows if row.error]") == [
        ("w3", kind)
    ]
    assert "19 answered, 1 failed" in run.text
    assert "Failed because" in run.text


def test_the_magic_binds_its_outcome_also_when_it_fails(kernel, model):
    model.add(lambda seen: item_of(seen))
    kernel.run("items = ['1', 'two', '3']")
    kernel.fail("%%agent --map items --returns int --parallel 2 --var got\nAs a number.")
    assert kernel.value("got.value") == [1, None, 3]
    assert "go with `--map" in kernel.fail("%%agent --fresh\nHello.").error
    assert "no variable `Mood`" in kernel.fail("%%agent --map items --returns Mood\nHi.").error


def test_no_rows_and_only_missing_rows_need_no_request(kernel, model):
    assert "0 rows" in kernel.run("none = kernel_ext.ask_many('Shout.', [])").text
    kernel.run("gaps = kernel_ext.ask_many('Shout.', [None, float('nan')], returns=int)")
    assert kernel.value("none.value, len(none.to_frame()), gaps.value") == ([], 0, [None, None])
    assert not model.requests


def test_exports_hold_the_rows(kernel, model, world):
    model.add(shouts)
    kernel.run("items = ['a', None]", "one")
    kernel.run("%%agent --map items --var got\nShout.", "two")
    kernel.run("%session export all.json")
    [outcome] = json.loads((world.work / "all.json").read_text())["outcomes"]
    assert [(row["item"], row["text"]) for row in outcome["rows"]] == [("a", "A"), (None, None)]
    assert "2 rows: 1 answered, 1 missing" in world.cli("show", 1).stdout
