"""A plain export has the answers of maps, each with the row that it is about."""

import json

import nbformat
import pytest

from kernel_ext.testing import run_python
from tests.support.rows import QUOTA, item_of, shouts


@pytest.fixture
def kernel(kernel):
    kernel.run("%consent mode allow")
    return kernel


def handed_off(world, kernel):
    """Give what the export says, and the copy, which `--check` has found to print the same."""
    kernel.save()
    said = kernel.run("%session export out.ipynb --plain --check").text
    return said, nbformat.read(world.work / "out.ipynb", 4)


def test_each_way_to_ask_about_rows_is_carried_over(world, kernel, model):
    step = "import kernel_ext\nby_agent = kernel_ext.ask_many('Agent.', words).value"
    turn = [run_python(step), "Done."]
    model.add(lambda seen: f"{seen.prompt[0]}:{shouts(seen)}" if item_of(seen) else turn.pop(0))
    hostile = "it's ''' \\ \" \u2028\n>>> é"
    cells = [
        f"words = ['a', None, {hostile!r}, 'a']",
        "direct = kernel_ext.ask_many('Direct.', words).value\nprint(direct)",
        "from kernel_ext import ask_many as many\ndef label(x): return many(f'F{1}.', x).value",
        "parts = [label([word]) for word in words]",
        "%%agent --map words --var got\nMagic.",
        "%agent Label them.",
        "earlier = kernel_ext.outcome(1).value",
        "print(parts, got.value, got.status, by_agent, earlier)",
    ]
    runs = [kernel.run(source, f"cell-{number}") for number, source in enumerate(cells)]
    said, copy = handed_off(world, kernel)
    assert "needs kernel-ext" not in said
    assert all(f"{initial}:A" in runs[-1].text for initial in "DFMA")
    outputs = [output for cell in copy.cells for output in cell.get("outputs", ())]
    printed = [output.text for output in outputs if "text" in output]
    assert printed == [runs[1].outputs[-1]["text"], runs[-1].text]


def test_answers_follow_their_rows_whatever_the_order_and_the_kind(world, kernel, model):
    model.add(lambda seen: item_of(seen))
    table = """import datetime, pandas as pd, polars as pl
df = pd.DataFrame({'t': ['é', None, 'c'], 'x': [1e-5, None, 2.0], 'n': [1, None, 3]}, [7, 8, 9])
df = df.astype({'n': 'Int64'}).assign(day=pd.to_datetime(['2020-01-02', None, '2021-03-04']))
others = [df.x, df.x.to_numpy(), pl.DataFrame({'a': [[1], None]}), {'k': datetime.date.max}]"""
    kernel.run(table, "table")
    kernel.run("df = df[::-1]")  # in no cell, so the copy has the rows in another order
    kernel.run("df['said'] = kernel_ext.ask_many('Echo.', df).to_frame().value", "label")
    kernel.run("print([kernel_ext.ask_many('Echo.', each).value for each in others])", "others")
    assert "2021-03-04" in kernel.run("print(df.said.sort_index().tolist())", "print").text
    handed_off(world, kernel)


def test_a_question_that_was_put_twice_gives_each_answer_in_its_type(world, kernel, model):
    model.add('"old"', '"good"', '"bad"')
    kernel.run("import enum\nMood = enum.Enum('Mood', {'G': 'good', 'B': 'bad'})", "type")
    kernel.run("kernel_ext.ask_many('Mood?', ['x'], returns=str);", "ask")
    twice = "print(kernel_ext.ask_many('Mood?', ['x'], returns=Mood, fresh=True).value)\n" * 2
    assert "Mood.B" in kernel.run(twice, "ask").text
    assert "needs msgspec" in handed_off(world, kernel)[0]


def test_cleared_outputs_failed_rows_and_a_masked_key_lose_no_other_answer(world, model):
    key = "sk-Zx81hQp0vLm3Tn7Rw2Yb"
    kernel = world.kernel(variables={"OPENAI_API_KEY": key})
    model.add(lambda seen: QUOTA if item_of(seen) == "b" else "ok")
    kernel.run("import os\nwords = ['a', 'b', 'see ' + os.environ['OPENAI_API_KEY']]", "words")
    kernel.run("got = kernel_ext.ask_many('Go.', words, check=False)", "ask").outputs.clear()
    assert kernel.run("print(got.value, got.status)", "print").text == "['ok', None, 'ok'] failed\n"
    said, copy = handed_off(world, kernel)
    assert ("Cell 2 has 1 row with no answer" in said, key in json.dumps(copy)) == (True, False)


def test_a_row_that_was_never_asked_about_gets_no_other_rows_answer(world, kernel, model):
    model.add(shouts)
    kernel.run("words = ['a', 'b']", "words")
    kernel.run("words[0] = 'c'")
    kernel.run("got = kernel_ext.ask_many('Shout.', words)", "ask")
    kernel.save()
    error = kernel.fail("%session export out.ipynb --plain --check").error
    assert "not those that were asked about: 'Shout.'\n    That cell begins: got = " in error
