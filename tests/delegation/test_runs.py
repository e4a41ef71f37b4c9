"""Runs, from a real kernel, with real child kernels."""

import json
import sys
import threading

import psutil
import pytest

from kernel_ext.testing import Say, call, run_python
from tests.support.children import STATUSES, child_kernels, each_runs
from tests.support.kernels import until
from tests.support.world import is_gone


def test_children_bring_back_real_objects_in_input_order(world, kernel, model):
    model.add(
        each_runs(
            "import os, sys, decimal\n"
            "variables = os.environ['FRESH'], os.environ.get('JPY_SESSION_NAME')\n"
            "result = decimal.Decimal(scale(item)), os.getcwd(), sys.executable, *variables"
        )
    )
    kernel.run(
        "import os\nos.environ['FRESH'] = 'yes'\nxs = iter([3, 1, 2])\nscale = lambda x: x * 10"
    )
    kernel.run("%consent mode allow\n%config Delegation.parallel = 3")
    run = kernel.run("%%delegate --map xs --share scale --var run\nScale {it}?")
    where = (str(world.work), sys.executable, "yes", None)
    assert kernel.value("[(str(c.value[0]), c.value[1:]) for c in run.children]") == [
        (number, where) for number in ("30", "10", "20")
    ]
    assert kernel.value("run.status, run.usage.input_tokens") == ("completed", 60)
    assert kernel.value("list(run.to_frame().label)") == ["3", "1", "2"]
    assert not run.has_widget
    assert "3 completed" in run.text
    assert any("item = 1" in seen.prompt for seen in model.requests)
    for seen in model.requests:
        assert seen.prompt.endswith("Scale {it}?")
        assert "delegate" not in [tool["function"]["name"] for tool in seen.body["tools"]]
    assert child_kernels(world) == []


def test_one_failure_costs_no_other_and_only_it_is_redone(world, kernel, model):
    model.add(
        each_runs(
            "import os\nopen(f'ran-{item}', 'a').write('.')\nprint('so far', flush=True)\n"
            "if item == 'b' and not os.path.exists('mended'): os._exit(3)\nresult = item * 2"
        )
    )
    cell = "%%delegate --map xs --var run\nDouble it."
    kernel.run("%consent mode allow\nxs = ['a', 'b']")
    assert "1 of 2 children did not complete" in kernel.fail(cell, "c").text
    assert kernel.value(STATUSES) == [("completed", None), ("failed", "kernel_died")]
    (world.work / "mended").touch()
    assert "Kept 1 child" in kernel.run(cell, "c").text
    assert kernel.value("run.value") == ["aa", "bb"]
    assert [(world.work / f"ran-{item}").read_text() for item in "ab"] == [".", ".."]


def test_one_grant_frees_every_child_and_waiting_counts_against_no_limit(world, kernel, model):
    model.add(each_runs("result = item"))
    kernel.run("xs = [1, 2, 3]\n%config Watchdog.check_seconds = 0.02")
    kernel.run("%config Watchdog.birth_seconds = 0.2")
    run = kernel.start("%%delegate --map xs --parallel 2 --var run\nGo.")
    until(lambda: len(world.cards()) == 2)
    assert sorted(card.label for card in world.cards()) == ["1", "2"]
    assert len(child_kernels(world)) == 2
    kernel.click("Allow for this run")
    assert run.wait().status == "ok"
    assert kernel.value("run.value, run.recoveries") == ([1, 2, 3], [])


def test_the_host_wide_limit_queues_a_second_run_and_the_chat_goes_on(world, kernel, model):
    gate = threading.Event()
    model.add(lambda seen: Say("Done.", gate=gate if "First" in seen.prompt else None))
    kernel.run("%config Delegation.max_kernels = 1\n%config Watchdog.check_seconds = 0.02")
    kernel.run("%config Watchdog.birth_seconds = 0.05\n%config Context.automatic = False")
    kernel.run("%%delegate --bg\nFirst.")
    until(lambda: model.requests)
    kernel.run("%%delegate --bg --var second\nSecond.")
    kernel.sees("1 queued")
    assert "Done." in kernel.run("%agent Chat.").text
    assert [seen.prompt for seen in model.requests] == ["First.", "Chat."]
    gate.set()
    kernel.run("%session attach")
    assert kernel.value("second.status, second.recoveries") == ("completed", [])


@pytest.mark.cold
def test_an_interrupt_cancels_the_children_and_leaves_no_process(world, kernel, model):
    code = "import subprocess\np = subprocess.Popen(['sleep', '600'], start_new_session=True)"
    model.add(each_runs(f"{code}\nopen('pid', 'w').write(f'{{p.pid}}\\n')\np.wait()"))
    kernel.run("%consent mode allow\nxs = [1, 2]")
    run = kernel.start("%%delegate --map xs --parallel 1 --var run\nGo.")
    written = world.work / "pid"
    sleeper = psutil.Process(int(until(lambda: written.exists() and written.read_text())))
    kernel.interrupt()
    run.wait()
    kernel.settle()
    assert kernel.value(STATUSES) == [("cancelled", None)] * 2
    until(lambda: is_gone(sleeper) and not child_kernels(world))


def test_a_run_outlives_its_kernel_and_keeps_what_it_was_granted(world, kernel, model):
    gate = threading.Event()
    work = Say(calls=[call("run_python", code="result = item + 1")], gate=gate)
    model.add(lambda seen: "Done." if seen.results else work)
    cell = "%%delegate --map xs --parallel 1 --var run\nGo."
    kernel.run("%consent mode allow\nxs = [1, 2]")
    kernel.start(cell, "c")
    until(lambda: model.requests)
    kernel.restart(kill=True)
    gate.set()
    until(lambda: any(notice.unfollowed for notice in world.home.waiting()))
    kernel.run("%load_ext kernel_ext\nxs = [1, 2]")
    assert "from the journal" in kernel.run(cell, "c").text
    assert (kernel.value("run.value"), len(model.requests)) == ([2, 3], 4)


@pytest.mark.cold
def test_after_a_host_crash_the_queued_resume_and_the_started_are_interrupted(world, kernel, model):
    code = "import time\nopen(f'ran-{item}', 'a').write('.')\nif item == 'b': time.sleep(600)"
    model.add(each_runs(code))
    kernel.run("%consent mode allow\nxs = ['a', 'b', 'c']")
    run = kernel.start("%%delegate --map xs --parallel 1 --var run\nGo.")
    until((world.work / "ran-b").exists)
    [orphan] = child_kernels(world)
    world.kill_host()
    assert run.wait().status == "error"
    kernel.settle()
    done = ("completed", None)
    assert kernel.value(STATUSES) == [done, ("failed", "interrupted"), done]
    assert [(world.work / f"ran-{item}").read_text() for item in "abc"] == ["."] * 3
    assert is_gone(orphan)


@pytest.mark.cold
def test_stopping_the_host_leaves_no_child_kernel(world, kernel, model):
    model.add(each_runs("open('ran', 'w')\nimport time\ntime.sleep(600)"))
    kernel.run("%consent mode allow")
    kernel.run("%%delegate --bg\nGo.")
    until((world.work / "ran").exists)
    [child] = child_kernels(world)
    assert world.cli("stop").returncode == 0
    assert is_gone(child)


def test_the_model_delegates_twice_and_each_call_gets_its_own_children(world, kernel, model):
    def respond(seen):
        if seen.prompt in ("one", "two", "three"):
            return f"Child {seen.prompt} saw {seen.results[0]}" if seen.results else work
        calls = [call("delegate", tasks=tasks) for tasks in ([], ["one", "two"], ["three"])]
        return "All done." if seen.results else Say(calls=calls)

    work = Say(calls=[call("run_python", code="x = [7]"), call("inspect", name="x")])
    model.add(respond)
    run = kernel.start("%%agent --var run\nSplit it.")
    assert world.card().label in ("one", "two")
    kernel.click("Always allow, in my kernel too")
    assert run.wait().status == "ok"
    empty, first, second = model.requests[-1].results
    assert "Give 1 to" in empty
    assert ("Child one" in first, "Child two" in first, "three" in first) == (True, True, False)
    assert ("Child three" in second, "one" in second) == (True, False)
    assert kernel.value("[c.label for c in run.children]") == ["one", "two", "three"]
    assert "list" in kernel.value("run.children[0].tool_calls[1].result")


def test_limits_end_a_child_and_keep_what_it_had(kernel, model):
    def respond(seen):
        if "'slow'" in seen.prompt:
            return run_python("import time\nprint('so far', flush=True)\ntime.sleep(600)")
        if "'odd'" in seen.prompt:
            return "Done." if seen.results else run_python("result = (x for x in [])")
        usage = (900, 900) if "'wordy'" in seen.prompt else (1, 1)
        return Say(calls=[call("run_python", code="result = item")], usage=usage)

    model.add(respond)
    kernel.run(
        "%consent mode allow\n%config Agent.max_steps = 3\n%config Delegation.child_tokens = 999"
    )
    kernel.run("run = kernel_ext.delegate('Go.', map=['endless', 'wordy', 'odd'])")
    kinds = ["step_limit", "token_limit", "result"]
    assert kernel.value(STATUSES) == [("failed", kind) for kind in kinds]
    assert kernel.value("run.value") == ["endless", "wordy", None]
    kernel.run("run = kernel_ext.delegate('Go.', map=['slow'], timeout=3)")
    assert kernel.value(STATUSES) == [("failed", "timeout")]
    assert "so far" in kernel.value("run.children[0].tool_calls[0].result")


def test_a_budget_stops_a_run_before_its_next_child(kernel, model):
    model.add(lambda seen: "Done.")
    kernel.run("%config Agent.token_budget = 10")
    kernel.run("run = kernel_ext.delegate('Go.', map=range(50), parallel=1)")
    assert (kernel.value("run.error.kind, len(run.children)"), len(model.requests)) == (
        ("budget", 50),
        1,
    )


def test_bad_input_is_refused_before_any_request(world, model):
    kernel = world.kernel(variables={"SOME_API_KEY": "sk-0123456789abcdefghij"})
    kernel.run(
        "import itertools, os, threading\n"
        "endless, none, lock = itertools.count(), [], threading.Lock()\n"
        "big, key = bytes(2000), os.environ['SOME_API_KEY']\n%config Delegation.max_items = 50"
    )
    for flags, said in {
        "--map endles": "Did you mean `endless`",
        "--map endless": "max_items",
        "--map none": "empty",
        "--share lock": "`lock`",
        "--share key": "SOME_API_KEY",
        "--parallel 0": "above 0",
        "--timeout nan": "above 0",
        "--kernel pyton3": "Did you mean `python3`",
    }.items():
        assert said in kernel.fail(f"%%delegate {flags}\nGo.").text, flags
    kernel.run("%config Delegation.max_bytes = 1000")
    assert "max_bytes" in kernel.fail("%%delegate --share big\nGo.").text
    assert not model.requests


def test_a_kernelspec_is_found_where_the_notebook_would_find_it(world, kernel, model, tmp_path):
    folder = tmp_path / "extra" / "kernels" / "marked"
    folder.mkdir(parents=True)
    argv = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "language": "python", "display_name": "M", "env": {"FROM_SPEC": "yes"}}
    (folder / "kernel.json").write_text(json.dumps(spec))
    model.add("Hello.", each_runs("import os\nresult = os.environ['FROM_SPEC']"))
    kernel.run("%agent so that the host is there first")
    kernel.run(f"%env JUPYTER_PATH={tmp_path / 'extra'}\n%consent mode allow")
    kernel.run("run = kernel_ext.delegate('Go.', kernel='marked')")
    assert kernel.value("run.value") == "yes"


def test_children_import_from_where_the_notebook_does(world, kernel, model):
    (world.work / "src").mkdir()
    (world.work / "src" / "helpers.py").write_text("def scale(x): return x * 10")
    model.add(each_runs("result = scale(item)"))
    kernel.run("%consent mode allow\nimport sys; sys.path.append('src'); from helpers import scale")
    kernel.run("run = kernel_ext.delegate('Go.', map=[1], share=['scale'])")
    assert kernel.value("run.value") == [10]
    child = kernel.value("run.children[0].id")
    assert f"`%outcome code {child}`" in kernel.run("%outcome code").text
    assert "scale(item)" in kernel.run(f"%outcome code {child}").text
