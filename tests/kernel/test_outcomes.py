"""Looking back at tasks: outcomes, exports, replay and typed values."""

import json
import threading

import nbformat
import pytest

from kernel_ext.testing import Fail, Say, run_python
from tests.support.kernels import until


def test_an_outcome_tells_the_whole_turn(kernel, model):
    model.add(Fail(503), run_python("2 + 3"), Say("Five.", usage=(1000, 200)))
    assert "No turn" in kernel.run("%outcome").text
    kernel.run("%consent mode allow\n%agent add\nimport json\no = %outcome")
    found = json.loads(kernel.value("json.dumps(o.to_dict())"))
    assert (found["status"], found["text"], found["error"]) == ("completed", "Five.", None)
    assert found["provider"] == found["answered_by"] == "scripted"
    assert [attempt["error_kind"] for attempt in found["attempts"]] == ["server", None, None]
    assert (found["usage"]["input_tokens"], found["usage"]["cost"]) == (1010, None)
    [used] = found["tool_calls"]
    assert (used["name"], used["decision"], used["result"]) == ("run_python", "allow", "5")
    shown = kernel.run("%outcome {o.id}").outputs[0]["data"]["text/markdown"]
    assert "Timeline" in shown
    assert "unknown" in shown
    assert "add" in kernel.run("%outcome list").text
    assert "1,010 tokens in, 205 out; cost unknown" in kernel.run("%session").text


def test_peek_shows_the_slot_until_it_is_acked(kernel, model):
    model.add("One.")
    kernel.run("%agent a\nheld = %outcome peek")
    assert kernel.value("kernel_ext.ack(held.id + 1), kernel_ext.peek().text") == (False, "One.")
    kernel.run("%outcome ack {held.id}")
    assert kernel.value("kernel_ext.peek(), kernel_ext.outcome(held.id).text") == (None, "One.")


def test_outcome_code_makes_a_cell_of_what_ran_well(kernel, model):
    model.add(run_python("a = 1"), run_python("1 / 0"), run_python("b = a + 1\n"), "Done.")
    kernel.run("%consent mode allow\n%agent go")
    run = kernel.run("%outcome code")
    assert run.reply["payload"][0]["text"] == "a = 1\n\nb = a + 1"
    assert "a = 1\n\nb = a + 1" in run.text


def test_export_writes_each_format_and_overwrites_nothing(world, kernel, model):
    model.add(run_python("print('naïve')"), "It said <b>so</b>.")
    kernel.run("%consent mode allow\n%agent say it")
    for name in ("a b.ipynb", "a.md", "a.JSON"):
        kernel.run(f"%session export '{name}'")
    notebook = nbformat.read(world.work / "a b.ipynb", 4)
    nbformat.validate(notebook)
    assert notebook.cells[1].source == "%%agent\nsay it"
    markdown = (world.work / "a.md").read_text()
    assert "print('naïve')" in markdown
    assert "<b>" not in markdown
    [outcome] = json.loads((world.work / "a.JSON").read_text())["outcomes"]
    assert outcome["prompt"] == "say it"
    assert "exists already" in kernel.fail("%session export a.md").text


def test_conversations_can_be_begun_named_and_rejoined(kernel, world):
    other = world.provider(lambda seen: f"{len(seen.messages)} messages")
    kernel.run(f"%provider add other --base-url {other.url} --model m\n%provider use other")
    assert "2 messages" in kernel.run("%session use thesis\n%agent a").text
    assert "2 messages" in kernel.run("%session new\n%agent b").text
    assert "4 messages" in kernel.run("%session use thesis\n%agent c").text
    assert "thesis" in kernel.run("%session list").text
    kernel.run("%session close")
    assert kernel.value("kernel_ext.outcome()") is None


def test_replay_runs_the_recorded_code_with_no_request_and_no_card(world, model):
    cell = "%%agent --replay --var o\nSum it."
    model.add(run_python("total = sum(data)"), "The sum is 3.")
    first = world.kernel()
    first.run("%session use report\ndata = [1, 2]")
    run = first.start(cell)
    first.click("Allow")
    run.wait()

    batch = world.kernel(batch=True)
    batch.run("%session use report\ndata = [1, 2]")
    text = batch.run(cell).text
    assert "The sum is 3." in text
    assert "stale" not in text
    assert batch.value("total, o.text") == (3, "The sum is 3.")
    batch.run("data = [5]")
    assert "may be stale" in batch.run(cell).text
    batch.run("del data")
    assert "without `--replay`" in batch.fail(cell).text
    assert len(model.requests) == 2
    model.add("New.")
    assert "New." in batch.run(cell + " Twice.").text


def test_ask_gives_a_checked_value_and_asks_again_on_a_mismatch(kernel, model):
    kernel.run(
        "from dataclasses import dataclass\nfrom typing import Literal\n"
        "@dataclass\nclass Bird:\n    name: str\n    grams: int"
    )
    model.add('{"name": "Gentoo", "grams": "heavy"}', '```json\n{"name": "G", "grams": 5}\n```')
    kernel.run("o = kernel_ext.ask('a bird', returns=Bird)")
    assert kernel.value("o.value == Bird('G', 5), len(o.attempts)") == (True, 2)
    assert "$.grams" in model.requests[1].prompt
    assert "heavy" in json.dumps(model.requests[1].messages)
    model.add("yes", "[1, 2]", "a", "b", "c")
    assert kernel.value("kernel_ext.ask('?', returns=Literal['yes', 'no']).value") == "yes"
    assert kernel.value("kernel_ext.ask('?', returns=list[int]).value") == [1, 2]
    assert "not of the type" in kernel.fail("kernel_ext.ask('?', returns=int)").text
    assert "JSON has no form" in kernel.fail("kernel_ext.ask('?', returns=complex)").text


def test_cells_with_one_prompt_replay_their_own_code_or_fail(world, kernel, model):
    cell = "%%agent --replay\nNext step."
    model.add(run_python("n += 1"), "Added.", run_python("n *= 10"), "Scaled.")
    kernel.run("%session use report\n%consent mode allow\nn = 1")
    for source in (cell.replace(" --replay", ""), cell):
        kernel.run("n = 1")
        kernel.run(source, "first")
        kernel.run(source, "second")
        assert kernel.value("n") == 20

    batch = world.kernel(batch=True)
    batch.run("%session use report\nn = 1")
    batch.run(cell)
    assert "Give each its own prompt" in batch.fail(cell).text


@pytest.mark.parametrize("taken", [False, True])
def test_attaching_after_a_restart_binds_the_variable_unless_it_is_taken(kernel, model, taken):
    gate = threading.Event()
    model.add(Say("Finished.", gate=gate))
    kernel.start("%%agent --var o\nGo.", "c")
    until(lambda: model.requests)
    kernel.restart(kill=True)
    gate.set()
    kernel.run("%load_ext kernel_ext" + "\no = 'mine'" * taken)
    kernel.run("%session attach")
    assert kernel.value("getattr(o, 'text', o)") == ("mine" if taken else "Finished.")
