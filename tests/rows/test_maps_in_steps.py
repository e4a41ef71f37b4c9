"""A map that the agent's own code begins."""

import re
import sys

import pytest

from kernel_ext.agent.prompts import for_outside_agent
from kernel_ext.testing import run_python
from kernel_ext.values.environment import Environment
from tests.support.rows import item_of, shouts

STEP = "import kernel_ext\nloud = kernel_ext.ask_many('Shout.', ['a', 'a', None]).value"
COUNTS = "3 rows: 2 answered, 1 missing"


def labels_with(step):
    def respond(seen):
        return shouts(seen) if item_of(seen) else "Done." if seen.results else run_python(step)

    return respond


@pytest.mark.parametrize("magic", ["%%agent\n", "%agent "])
def test_its_counts_are_saved_once_and_the_model_is_told_them(kernel, model, magic):
    model.add(labels_with(STEP))
    kernel.run("%consent mode allow")
    run = kernel.run(f"{magic}Label.")
    assert (run.text.count(COUNTS), run.has_widget) == (1, False)
    assert "1 request." in str(run.outputs)
    assert COUNTS in model.requests[-1].results[0]


def test_a_replay_that_needs_no_request_is_not_taken_for_stale(kernel, model):
    model.add(labels_with(STEP))
    kernel.run("%consent mode allow")
    kernel.run("%%agent --replay\nLabel.", "ask")
    kernel.restart()
    kernel.run("%load_ext kernel_ext")
    said = kernel.run("%%agent --replay\nLabel.", "ask").text
    assert ("Replayed" in said, said.count(COUNTS), "stale" in said) == (True, 1, False)


def test_the_call_that_the_model_is_taught_works(kernel, model):
    def respond(seen):
        if item_of(seen):
            return '"b"'
        taught = re.search(r"kernel_ext\.ask_many\(.*\)\.value", seen.messages[0]["content"])[0]
        return "Done." if seen.results else run_python(f"got = {taught}")

    model.add(respond)
    kernel.run("from typing import Literal\nquestion, df = 'Which?', {'text': ['x']}")
    kernel.run("%consent mode allow\n%agent Label.")
    assert kernel.value("got") == ["b"]


def test_an_outside_agent_is_not_taught_it(tmp_path):
    here = Environment(str(tmp_path), sys.executable, {}, {})
    assert "ask_many" not in for_outside_agent(here, child=False)
