"""`--reuse` and `--check`."""

import json
import re
import time

import pytest

from kernel_ext.delegation import recipe
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import call, run_python
from kernel_ext.values import events as e
from kernel_ext.values.cards import Answer
from kernel_ext.values.environment import Process
from kernel_ext.values.messages import Call, Result
from kernel_ext.values.task import Step, Task
from tests.support.children import STATUSES
from tests.support.kernels import until

CELL = "%%delegate --map files --share scale --reuse --var run {}\nAdd up its numbers, in `result`."
LOOK = "text = open(item).read()\nprint(text[:20])"
ADD = "result = scale * sum(map(int, text.split(',')))"
FUNCTION = (
    "def process(item, scale):\n    text = open(item).read()\n"
    "    result = scale * sum(map(int, text.split(',')))\n    return result"
)
MENDED = "import re\nresult = scale * sum(abs(int(n)) for n in re.split('[,;]', open(item).read()))"


def adds(seen):
    steps = [MENDED] if "for another item" in seen.prompt else [LOOK, ADD]
    return [*map(run_python, steps), "Added."][len(seen.results)]


def prepare(world, kernel, *texts, mode="allow"):
    files = [f"file{number}.txt" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        (world.work / file).write_text(text)
    kernel.run(f"files = {files}\nscale = 10\n%consent mode {mode}")


def allow_until_the_runs_card(world):
    while (card := world.card()).work != card.root:
        world.request(p.Respond(card.id, Answer("allow")))
    return card


def test_one_card_lets_the_first_items_code_do_the_rest(world, kernel, model):
    model.add(adds)
    prepare(world, kernel, "1,2", "3,4", "5", "6,6", mode="ask")
    run = kernel.start(CELL.format(""))
    card = allow_until_the_runs_card(world)
    assert card.title == "Run this code on 3 more items, in place of an agent for each?"
    assert card.arguments["code"] == FUNCTION
    world.kill_host()
    assert world.card().id == card.id
    kernel.click("Allow")
    assert run.wait().status == "ok", run.text
    assert kernel.value("run.value, run.code") == ([30, 70, 50, 120], FUNCTION)
    assert kernel.value("[child.answered_by for child in run.children]") == [
        "scripted",
        *[None] * 3,
    ]
    assert kernel.value("run.function('file1.txt', 2)") == 14
    assert kernel.value("__import__('inspect').getsource(run.function)") == f"{FUNCTION}\n"
    assert len(model.requests) == 3
    assert FUNCTION in run.text
    assert run.text.count("Reused code") == 3
    assert kernel.run("%outcome code").reply["payload"][0]["text"] == FUNCTION


def test_the_card_may_wait_for_long_and_its_edit_is_what_runs(world, kernel, model):
    world.configure(Watchdog={"birth_seconds": 0.5, "check_seconds": 0.05})
    model.add(adds)
    prepare(world, kernel, "1,2", "3,4", mode="ask")
    run = kernel.start(CELL.format(""))
    allow_until_the_runs_card(world)
    due = round(time.time() - world.request(p.Read(1)).began_at) + 2
    until(lambda: any(f"· {n} s" in str(kernel.widgets) for n in range(due, due + 9)))  # its clock
    kernel.type_over(edited := FUNCTION.replace("sum", "max"))
    kernel.click("Allow")
    assert run.wait().status == "ok", run.text
    assert kernel.value("run.value, run.code") == ([30, 40], edited)


def test_denied_code_never_runs_and_each_item_gets_an_agent(world, kernel, model):
    model.add(adds)
    prepare(world, kernel, "1,2", "3,4", mode="ask")
    run = kernel.start(CELL.format(""))
    world.request(p.Respond(allow_until_the_runs_card(world).id, Answer("deny")))
    world.request(p.Respond(world.card().id, Answer("turn")))
    assert run.wait().status == "ok", run.text
    assert kernel.value("run.value, run.code") == ([30, 70], None)
    assert len(model.requests) == 6


def test_only_an_item_that_raises_or_fails_the_check_gets_an_agent(world, kernel, model):
    model.add(adds)
    prepare(world, kernel, "1,2", "3;4", "5", "-6")
    kernel.run("def positive(result): assert result > 0, f'{result} is negative'")
    run = kernel.run(CELL.format("--check positive"))
    assert "failed on 'file1.txt', which gets an agent. ValueError" in run.text
    assert kernel.value("run.value") == [30, 70, 50, 60]
    first_requests = [seen.prompt for seen in model.requests[3:] if not seen.results]
    raised, wrong = sorted(first_requests)
    assert all(FUNCTION in prompt and "Add up its" in prompt for prompt in (raised, wrong))
    assert "ValueError: invalid literal" in raised
    assert "-60 is negative" in wrong
    assert len(model.requests) == 3 + 2 * 2


def test_an_agent_that_only_talks_has_not_mended_it_and_a_rerun_keeps_the_code(
    world, kernel, model
):
    model.add(lambda seen: "No idea." if "for another item" in seen.prompt else adds(seen))
    prepare(world, kernel, "1,2", "x", "5")
    kernel.fail(CELL.format(""), "cell")
    assert kernel.value(STATUSES)[1] == ("failed", "step")
    (world.work / "file1.txt").write_text("7")
    kernel.run(CELL.format(""), "cell")
    assert kernel.value("run.value, run.code") == ([30, 70, 50], FUNCTION)
    assert len(model.requests) == 4


def test_code_that_ignores_its_item_is_not_reused(world, kernel, model):
    def respond(seen):
        copies = "file0" in seen.prompt and len(seen.results) == 1
        return run_python("result = 30") if copies else adds(seen)

    model.add(respond)
    prepare(world, kernel, "1,2", "3,4", "5", "6", "7")
    run = kernel.run(CELL.format(""))
    assert kernel.value("run.value") == [30, 70, 50, 60, 70]
    assert "is not reused: its `result` is not computed from `item`" in run.text
    assert len(model.requests) == 3 * 3


def child_of(*steps, has_result=True):
    """Each step is code, or code with the number of statements that ran before it raised."""
    child = Task.begin(e.Started(2, "child", "", e.Origin(Process(1, 0))), 0)
    for step in steps:
        code, ran = step if isinstance(step, tuple) else (step, None)
        made = Call("c", *(("write_file", {}) if code is None else ("run_python", {"code": code})))
        result = Result("", ran is not None, statements=ran)
        child.items.append(Step(made, 0, claim=e.Claimed(2, "c"), result=result))
    child.ending = e.Ended(2, "completed", value="key" if has_result else None)
    return child


ITEMS = ["PosixPath('in/march.csv')", "PosixPath('in/april.csv')"]


@pytest.mark.parametrize(
    ("steps", "body"),
    [
        (
            ["!head in/march.csv", "import os", "import os\nresult = item"],
            "import os|result = item",
        ),
        ([("a = item\nb = 1 / 0\nc = 3", 1), ("def (", 0), "result = a"], "a = item|result = a"),
        ([("with item as f: a = f.x", 0), "a = item.y\nresult = a"], "a = item.y|result = a"),
        (["result = []\nresult.append(item)\nlen(result)"], "result = []|result.append(item)"),
        (["result = [item]\nprint(result.pop())"], "result = [item]|print(result.pop())"),
        (["result = '''a\nb''' + item"], "result = 'a\\nb' + item"),
        (["result = {'march': 3, 'april': 4}[item]"], "result = {'march': 3, 'april': 4}[item]"),
    ],
)
def test_the_function_holds_what_had_an_effect(steps, body):
    lines = recipe.function_of(child_of(*steps), (), ITEMS, 0).split("\n    ")
    assert lines == ["def process(item):", *body.split("|"), "return result"]


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([], "not computed from `item`"),
        (["result = read('in/march.csv')"], "not computed from `item`"),
        (["result = read(item)", "result = 81"], "not computed from `item`"),
        (["item = 'x'\nresult = read(item)"], "not computed from `item`"),
        (["result = read(item)\nresult.save('out/march_clean.csv')"], "spells out 'march'"),
        (["!gunzip {item}", "result = item"], "shell commands"),
        (["from os import *\nresult = item"], "cannot be made a function"),
        (["result = sum(item.n for item in orders)"], "not computed from `item`"),
        (["result = read(item)\nresult.to_csv('clean.csv')"], "would overwrite 'clean.csv'"),
        ([("a = read(item)\nfor k in a: a[k] /= 100", 1), "result = a"], "failed half-way"),
        ([None, "result = item"], "used `write_file`"),
    ],
)
def test_code_that_would_be_wrong_for_another_item_is_refused(steps, why):
    with pytest.raises(recipe.NotReusable, match=re.escape(why)):
        recipe.function_of(child_of(*steps), (), ITEMS, 0)


def test_a_number_of_its_own_item_and_a_task_that_was_answered_in_words_are_refused():
    with pytest.raises(recipe.NotReusable, match="spells out '2020'"):
        recipe.function_of(child_of("result = item, df.year == 2020"), (), ["2020", "2021"], 0)
    with pytest.raises(recipe.NotReusable, match="leaves no `result`, and writes no file"):
        recipe.function_of(child_of(LOOK, has_result=False), (), ITEMS, 0)


def test_a_task_with_no_result_gives_a_function_with_none():
    code = recipe.function_of(child_of("save(item)", has_result=False), (), ITEMS, 0)
    assert (code, recipe.returns(code)) == ("def process(item):\n    save(item)", False)


def test_a_wrong_result_goes_back_to_its_child_and_fails_if_it_stays_wrong(kernel, model):
    def respond(seen):
        mends = "item = 2" in json.dumps(seen.messages) and "must be double" in seen.prompt
        return (
            "Done." if seen.results else run_python("result = item * 2" if mends else "result = 2")
        )

    model.add(respond)
    kernel.run(
        "%consent mode allow\n"
        "check = lambda result, item: result == 2 * item or 'It must be double.'"
    )
    kernel.run("run = kernel_ext.delegate('Double it.', map=[1, 2, 3], check=check)")
    assert kernel.value(STATUSES) == [("completed", None), ("completed", None), ("failed", "check")]
    assert kernel.value("run.value") == [2, 4, None]
    assert "It must be double." in kernel.value("run.error.message")
    assert len(model.requests) == 2 * (1 + 2 + 3)


@pytest.mark.parametrize(
    ("check", "complaint"),
    [
        ("lambda r: r > 0", None),
        ("lambda r: r.drop(0, inplace=True)", None),
        ("lambda r: r.to_frame() > 1", "It returned"),
        ("lambda r: [n > 0 for n in r.to_numpy()]", None),
        ("lambda r: r[r < 0]", None),
        ("lambda r: r[r > 1]", "It returned [2]"),
        ("lambda r: (n > 1 for n in r)", "It returned [False]"),
        ("lambda r: (False, 'too small')", "too small"),
        ("lambda r: r.nothing", "It raised AttributeError"),
    ],
)
def test_what_a_check_may_give(kernel, model, check, complaint):
    model.add(run_python("import pandas\nresult = pandas.Series([1, 2])"), "Done.")
    kernel.run("%consent mode allow\n%config Delegation.check_retries = 0")
    kernel.run(f"run = kernel_ext.delegate('Count.', check={check})")
    if complaint:
        assert complaint in kernel.value("run.error.message")
    else:
        assert kernel.value("run.value.tolist()") == [1, 2]


def test_a_result_that_was_cut_short_has_passed_no_check_and_is_dropped(world, kernel, model):
    model.add(run_python("result = -1"), "Done.", lambda seen: call("inspect", name="result"))
    kernel.run("%consent mode allow\n%config Agent.max_steps = 3")
    kernel.run("run = kernel_ext.delegate('Count.', check=lambda r: r > 0)")
    assert kernel.value("run.children[0].error.kind, run.value") == ("step_limit", None)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("reuse=True", "needs `--map`"),
        ("check=5", "takes a function"),
        ("check=lambda a, b: 0", "must take `(result)` or `(result, item)`"),
    ],
)
def test_a_wrong_option_is_refused(kernel, more, said):
    assert said in kernel.fail(f"kernel_ext.delegate('Count.', {more})").error
