"""What children leave for the model's `delegate` call can be loaded in the user's kernel."""

import re

import nbformat

from kernel_ext.testing import call, run_python

TASKS = ["result = [1, 2, 3]", "import decimal; result = decimal.Decimal(4)", "print('nothing')"]


def agent(seen):
    if task := next((task for task in TASKS if seen.prompt.endswith(task)), None):
        return "Did it." if seen.results else run_python(task)
    if not seen.results:
        return call("delegate", tasks=TASKS)
    ways = re.findall(r"To get it in run_python: `(.*?; )(.*)`", seen.results[0])
    if (done := len(seen.results) - 1) < len(ways):
        return run_python(f"{ways[done][0]}{'ab'[done]} = {ways[done][1]}")
    return "Loaded."


def test_the_result_says_how_and_that_works_now_in_a_replay_and_in_an_export(world, model):
    model.add(agent)
    kernel = world.kernel(load=False)
    setup = "%load_ext kernel_ext\n%session use kept\n%consent mode allow\nresult = 'mine'"
    kernel.run(setup, "setup")
    kernel.run("%%agent\nGo.", "ask")
    report = model.requests[-1].results[0]
    assert "Task 1: completed.\nIt left a value (result: list, 3 items)." in report
    assert report.endswith("Task 3: completed.\nDid it.")
    assert kernel.value("a, str(b), result") == ([1, 2, 3], "4", "mine")

    kernel.save()
    said = kernel.run("%session export plain.ipynb --plain --check").text
    assert "A step of cell 2 needs kernel-ext, and is commented out." in said
    sources = [cell.source for cell in nbformat.read(world.work / "plain.ipynb", 4).cells]
    name = sources[2].removesuffix(" = [1, 2, 3]")
    assert sources[3] == f"a = {name}"

    kernel.restart()
    kernel.run(setup)
    asked = len(model.requests)
    kernel.run("%%agent --replay\nGo.", "ask")
    assert (kernel.value("a, str(b)"), len(model.requests)) == (([1, 2, 3], "4"), asked)
