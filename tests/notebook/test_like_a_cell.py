"""The same code as the user's cells, as the steps of real turns, and as a child's steps."""

import json

import pytest

from kernel_ext.testing import run_python
from tests.support.corpus import CORPUS, FROM_WORKERS
from tests.support.steps import as_cells, as_steps, seen, start_agent, take_turn
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("like a cell")

# A background turn differs in how it gets onto the main thread, which these could notice.
IN_BACKGROUND = ("events", "autoreload", "underscore", "client", "lock", "task for a later cell")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("cells")) as world:
        yield world


@pytest.fixture(scope="module")
def agent(world):
    return start_agent(world)


@pytest.fixture(scope="module")
def user(world):
    return start_agent(world, "user.ipynb")


def compare(case, cells, steps):
    assert steps == cells
    assert case.shows in str(cells["steps"])
    assert not any(kind == "error" for kind, *_ in cells["after"])


@pytest.mark.parametrize("name", CORPUS)
def test_steps_show_and_leave_what_cells_do(user, agent, model, name):
    compare(CORPUS[name], as_cells(user, CORPUS[name]), as_steps(agent, model, CORPUS[name]))


def test_so_do_the_steps_of_a_background_turn(world, model):
    user, agent = start_agent(world, "user2.ipynb"), start_agent(world, "agent2.ipynb")
    for case in map(CORPUS.get, IN_BACKGROUND):
        compare(case, as_cells(user, case), as_steps(agent, model, case, background=True))


@pytest.mark.parametrize("name", FROM_WORKERS)
def test_a_step_gets_what_its_workers_print(agent, model, name):
    case = FROM_WORKERS[name]
    agent.run(case.before)
    results = take_turn(agent, model, *case.steps)
    agent.run(case.after)
    assert "\n".join(each["text"] for each in results if each.get("outputs")) == case.shows


def test_a_childs_steps_give_what_the_notebooks_do(world, model):
    cases = [case for case in (CORPUS | FROM_WORKERS).values() if case.is_steps_only]
    steps = [step for case in cases for step in case.steps]
    steps += ["big = list(range(10**6))", "low, high = 0.5, {'z': b'z'}", "!exit 4", "input()"]
    world.configure(Agent={"max_steps": len(steps) + 2})
    kernel = start_agent(world, "parent.ipynb")
    here = take_turn(kernel, model, *steps, "pass")
    model.add(*map(run_python, [*steps, "pass"]), "Done.")
    kernel.run("%%delegate --var run\nGo.")
    results = "__import__('msgspec').json.encode([s.result for s in run.children[0]._task.steps])"
    there = json.loads(kernel.value(results))

    def gist(result):
        outputs = [*result.get("outputs", ()), {"name": "model", "text": result["text"]}]
        return seen(outputs), result.get("is_error"), result.get("statements")

    for step, ours, theirs in zip(steps, here[:-1], there[:-1], strict=True):
        assert gist(theirs) == gist(ours), step
