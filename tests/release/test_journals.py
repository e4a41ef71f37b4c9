"""A journal that a release wrote opens, whole, in every later one."""

import base64
import io
import json
import random
import shutil

import PIL.Image
import pytest

from kernel_ext.host.storage.migrations import MIGRATIONS
from kernel_ext.ipc import protocol as p
from tests.release.make_journal import JOURNALS, LONG_ANSWER, MAP, OUTCOMES, SMALL_SIDE
from tests.support.figures import figures_in


def narrowed(now, then):
    """`now`, without the fields that later releases have added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: narrowed(now[key], then[key]) for key in then}
    if isinstance(now, list) and isinstance(then, list):
        return [narrowed(*pair) for pair in zip(now, then, strict=True)]
    return now


@pytest.mark.parametrize("number", range(1, len(MIGRATIONS) + 1))
def test_its_outcomes_and_values_are_there_and_its_open_turn_goes_on(world, model, number):
    world.home.create()
    shutil.copy(JOURNALS / f"format-{number}.sqlite", world.home.journal)
    then = json.loads((JOURNALS / f"format-{number}.json").read_text())
    kernel = world.kernel()
    kernel.run("%session use thesis")
    assert narrowed(kernel.value(OUTCOMES), then) == then
    assert kernel.value("kernel_ext.outcome(2).value") == [{"twice": 42}, None]

    model.add("The report covers 2009.")
    kernel.run(f"%consent answer {world.card().id} 2009\n%session attach")
    assert kernel.value("kernel_ext.outcome(7).text") == "The report covers 2009."
    told = [message["content"] for message in model.requests[0].messages]
    assert ("What is 6 × 7?" in told[1], "2009" in told) == (True, True)


def test_a_turn_of_an_outside_agent_and_a_call_to_a_shared_kernel_are_there(world):
    world.home.create()
    shutil.copy(JOURNALS / "format-6.sqlite", world.home.journal)
    kernel = world.kernel()
    kernel.run("turn, call = kernel_ext.outcome(8), kernel_ext.outcome(9)")
    assert kernel.value("turn.plan") == [{"text": "Greet", "status": "completed"}]
    assert kernel.value("turn.tool_calls[0].result, call.tool_calls[0].result") == ("hi\n", "42")


def test_a_map_and_reused_code_are_there_and_the_answers_are_not_asked_again(world, model):
    world.home.create()
    shutil.copy(JOURNALS / "format-7.sqlite", world.home.journal)
    kernel = world.kernel()
    days = "[day and day.day for day in {}.value]"
    assert kernel.value(days.format("kernel_ext.outcome(10)")) == [2] * 5 + [3, None, None]
    assert kernel.value("kernel_ext.outcome(11).function(4)") == 8
    model.add('"2020-01-04"')
    kernel.run(f"%session use rows\n%provider add rows --base-url {model.url}\n{MAP}")
    assert kernel.value(days.format("got")) == [2] * 5 + [3, 4, None]


def test_a_figure_and_a_long_answer_are_there(world):
    world.home.create()
    shutil.copy(JOURNALS / "format-8.sqlite", world.home.journal)
    turn = world.client().request(p.Read(14))
    (shown,) = (PIL.Image.open(io.BytesIO(base64.b64decode(each))) for each in figures_in(turn))
    assert shown.tobytes() == random.Random(1).randbytes(3 * SMALL_SIDE**2)
    assert turn.text == LONG_ANSWER


def test_what_release_0_1_0_pickled_still_loads(world):
    """A pickle names each class by its module, and lists a value's fields by position."""
    world.home.create()
    shutil.copy(JOURNALS / "format-1.sqlite", world.home.journal)
    kernel = world.kernel()
    path = JOURNALS / "release-0.1.0.pickle"
    kernel.run(f"import pickle\nold = pickle.loads({path.read_bytes()!r})")
    then = json.loads((JOURNALS / "format-1.json").read_text())
    assert narrowed(kernel.value("[each.to_dict() for each in old['outcomes']]"), then) == then
    assert kernel.value("old['outcomes'][1].value") == [{"twice": 42}, None]
    assert "Turn 1: completed" in kernel.run("old['outcomes'][0]").text
    assert kernel.value("[old['card'].work, old['card'].kind]") == [7, "question"]
    assert kernel.value("all(getattr(kernel_ext, n) is it for n, it in old['exports'].items())")
