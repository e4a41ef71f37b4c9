"""A child is completed only if it did its task, and a run says who did what."""

import pytest

from kernel_ext.testing import Fail, call, run_python
from kernel_ext.values.runs import short_labels
from tests.support.children import STATUSES, each_runs
from tests.support.kernels import until

CELL = "%%delegate --map items --var run\nLeave it in `result`."
GOOD = run_python("result = item")


def scripted(second):
    """The second item's child takes these steps, and then gives up in words."""

    def respond(seen):
        steps = second if "item = 2" in seen.prompt else [GOOD]
        return [*steps, "I could not do more."][len(seen.results)]

    return respond


@pytest.mark.parametrize(
    ("steps", "kind"),
    [
        ([run_python("1 / 0")], "step"),
        ([run_python("result = 'raw'\n1 / 0")], "step"),
        ([GOOD, run_python("1 / 0"), call("inspect", name="item")], "step"),
        ([GOOD, call("no_such_tool")], "step"),
        ([GOOD, call("give_up", reason="The file is empty.")], "gave_up"),
        ([run_python("1 / 0"), run_python("print(item)")], "result"),
        ([run_python("result = [item]\n1 / 0"), run_python("print(result[:5])")], "step"),
        ([run_python("1 / 0"), run_python("result = None")], "result"),
        ([], "result"),
    ],
)
def test_a_child_that_did_not_do_its_task_has_failed_and_is_redone(kernel, model, steps, kind):
    model.add(lambda seen: scripted(steps if not mended else [GOOD])(seen))
    mended = False
    kernel.run("items = [1, 2]\n%consent mode allow")
    assert "1 of 2 children did not complete" in kernel.fail(CELL, "c").error
    assert kernel.value(STATUSES) == [("completed", None), ("failed", kind)]
    assert kernel.value("run.value") == [1, None]
    mended = True
    assert "Kept 1 child" in kernel.run(CELL, "c").text
    assert kernel.value("run.value") == [1, 2]


def test_a_child_that_mends_its_error_has_completed(kernel, model):
    model.add(scripted([run_python("1 / 0"), GOOD]))
    kernel.run("items = [2]\n%consent mode allow")
    kernel.run(CELL)
    assert kernel.value("run.value") == [2]


def test_a_child_whose_card_was_denied_has_failed(world, kernel, model):
    model.add(scripted([GOOD]))
    kernel.run("items = [2]")
    run = kernel.start(CELL)
    world.cli("deny", world.card().id, "--reason", "Not that one.")
    assert "Its last step was denied. Not that one." in run.wait().error


def test_the_board_names_a_failure_while_the_run_goes_on(kernel, model, gate):
    model.add(each_runs(f"assert not item.endswith('1.csv'), 'no header'\n{gate.code}"))
    folder = "/srv/projects/field-study/2024/exports/by-station/cleaned/by-month"
    kernel.run(f"items = [f'{folder}/part-{{n}}.csv' for n in (1, 2)]\n%consent mode allow")
    run = kernel.start(CELL)
    kernel.sees("part-1.csv'</b> failed. Its last step failed. AssertionError: no header")
    kernel.sees("#2 \\u2026part-2.csv")
    kernel.click("Cancel")
    assert "First: Its last step failed" in run.wait().error
    assert "…part-1.csv'  failed" in run.text


@pytest.mark.parametrize(
    ("labels", "short"),
    [
        (["1", "1"], ["1", "1"]),
        ([f"/{'deep/' * 20}{name}.csv" for name in "ab"], ["…a.csv", "…b.csv"]),
        ([f"/srv/{name}/{'deep/' * 20}x.csv" for name in "ab"], ["…a/…", "…b/…"]),
    ],
)
def test_short_labels_keep_what_differs(labels, short):
    assert short_labels(labels) == short


def test_a_run_names_the_fallback_that_answered_it(world, kernel, model):
    spare = world.provider(each_runs("result = item"))
    model.add(lambda seen: Fail(401))
    kernel.run(f"%provider add spare --base-url {spare.url} --model m\n%provider fallback spare")
    kernel.run("items = [1, 2]\n%consent mode allow")
    assert kernel.run(CELL).text.endswith("spare · m, in place of scripted")
    assert kernel.value("run.provider, run.answered_by") == ("scripted", "spare")
    assert "spare" in kernel.run("%outcome list").text


def test_children_that_never_began_are_not_started(world, kernel, model):
    kernel.run("items = [1, 2]\n%consent mode allow")
    assert "2 not started" in kernel.fail(CELL.replace("\n", " --kernel nowhere\n")).text
    model.add(each_runs("result = item"))
    kernel.run("%config Agent.token_budget = 30")
    kernel.fail(CELL.replace("\n", " --parallel 1\n"))
    assert kernel.value(STATUSES) == [("completed", None), ("not started", None)]


def test_a_background_variable_is_not_the_earlier_runs(kernel, model, gate):
    model.add(each_runs(f"if item == 2:\n    exec({gate.code!r})\nresult = item"))
    cell = CELL.replace("\n", " --bg\n")
    kernel.run("items = [1]\n%consent mode allow")
    kernel.run(cell, "c")
    until(lambda: kernel.value("'run' in globals()"))
    kernel.run("items = [2]")
    kernel.run(cell, "c")
    assert kernel.value("run.status, run.value") == ("running", [None])
    gate.open()
    until(lambda: kernel.value("run.status, run.value") == ("completed", [2]))
