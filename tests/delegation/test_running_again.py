"""No child runs twice, and none that finished is dropped."""

from collections import Counter

import psutil
import pytest

from tests.support.children import each_runs
from tests.support.kernels import until

CELL = "%%delegate --map items --parallel 2 --var run\nLeave it in `result`."
NOTE = "print(item, file=open('ran', 'a'), flush=True)"
LINKED = """\
class Node:
    def __init__(self, name, parent=None):
        self.name, self.parent, self.children = name, parent, []
        if parent: parent.children.append(self)
    def __repr__(self): return self.name
root = Node('root')
items = [Node(name, root) for name in 'abc']"""


def ran(world):
    return Counter((world.work / "ran").read_text().splitlines())


def restart(kernel, setup):
    kernel.restart()
    kernel.run(f"%load_ext kernel_ext\n%consent mode allow\n{setup}")


@pytest.mark.parametrize(
    "setups",
    [
        ["import pandas\nitems = list(pandas.DataFrame({'a': [5, 6, 7]}).itertuples())"] * 2,
        [LINKED] * 2,
        ["items = ['a', 'b', 'c']", "items = ['c', 'a', 'b']"],  # as `list(set(…))` does
    ],
    ids=["rows", "parent links", "another order"],
)
def test_the_same_inputs_attach_after_a_restart(world, kernel, model, gate, setups):
    model.add(each_runs(f"{NOTE}\n{gate.code}\nresult = repr(item)"))
    kernel.run(f"%consent mode allow\n{setups[0]}")
    kernel.start(CELL, "c")
    gate.wait()
    restart(kernel, setups[1])
    run = kernel.start(CELL, "c")
    until(lambda: run.has_widget)
    gate.open()
    assert run.wait().status == "ok", run.text
    assert list(ran(world).values()) == [1, 1, 1]
    assert kernel.value("run.value == [repr(item) for item in items]")
    assert kernel.value("__import__('kernel_ext').outcome(run.id).value == run.value")


@pytest.mark.parametrize(
    "setups",
    [
        ["import random\nitems = [random.Random()]"] * 2,
        ["items = [['a', 'b']]", "items = [['b', 'a']]"],
    ],
    ids=["an opaque object", "perhaps a set's order"],
)
def test_an_open_run_is_not_doubled_on_a_doubt(world, kernel, model, gate, setups):
    model.add(each_runs(f"{NOTE}\n{gate.code}\nresult = 1"))
    kernel.run(f"%consent mode allow\n{setups[0]}")
    kernel.start(CELL, "c")
    gate.wait()
    restart(kernel, setups[1])
    assert "no second one was started" in kernel.fail(CELL, "c").error
    gate.open()
    assert "1 completed" in kernel.run("%session attach").text
    assert ran(world).total() == 1


def test_inputs_that_plainly_changed_start_another_run(world, kernel, model, gate):
    model.add(each_runs(f"if item == 1:\n    exec({gate.code!r})\nresult = item"))
    kernel.run("%consent mode allow\nitems = [1]")
    kernel.start(CELL, "c")
    gate.wait()
    restart(kernel, "items = [2]")
    assert "The inputs differ" in kernel.run(CELL, "c").text
    assert kernel.value("run.value") == [2]


def test_another_provider_redoes_only_what_failed(world, kernel, model):
    model.add(each_runs(f"{NOTE}\nresult = 6 // item"))
    other = world.provider(each_runs(f"{NOTE}\nresult = 0"))
    kernel.run(f"%provider add other --base-url {other.url} --model m")
    kernel.run("%consent mode allow\nitems = [1, 0, 2]")
    kernel.fail(CELL, "c")
    assert "Kept 2 children" in kernel.run(CELL.replace("\n", " --provider other\n"), "c").text
    assert kernel.value("run.value, run.answered_by") == ([6, 0, 3], "scripted, other")
    assert ran(world) == {"1": 1, "0": 2, "2": 1}


def test_a_background_run_gives_its_values_again_after_a_restart(world, kernel, model):
    def values():
        kernel.run(cell, "c")
        until(lambda: kernel.value("'run' in globals() and run.status == 'completed'"))
        return kernel.value("run.value")

    model.add(each_runs(f"{NOTE}\nresult = item"))
    cell = CELL.replace("\n", " --bg\n")
    kernel.run("%consent mode allow\nitems = [1, 2]")
    assert values() == [1, 2]
    for _ in range(2):
        restart(kernel, "items = [1, 2]")
        assert values() == [1, 2]
    assert ran(world) == {"1": 1, "2": 1}


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It limits another process")
@pytest.mark.parametrize("then", ["run again", "left alone"])
def test_a_full_disk_pauses_a_run_and_costs_no_child(world, model, gate, then):
    def limit(size):
        world.host().rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    world.configure(Watchdog={"check_seconds": 0.05, "birth_seconds": 0.2})
    model.add(each_runs(f"{NOTE}\n{gate.code}\nresult = item"))
    kernel = world.kernel()
    kernel.run("%consent mode allow\nitems = [1, 2, 3, 4]")
    run = kernel.start(CELL, "c")
    gate.wait()
    until(lambda: len(ran(world)) == 2)
    limit(1)
    gate.open()
    assert "disk is full" in run.wait().error
    kernel.settle()
    assert kernel.value("run.status, kernel_ext.outcome(run.id).status") == ("paused", "paused")
    assert "disk is full" in kernel.fail(CELL, "c").error
    limit(psutil.RLIM_INFINITY)
    if then == "left alone":
        until(lambda: kernel.value("kernel_ext.outcome(run.id).status") == "completed")
    kernel.run(CELL, "c")
    assert kernel.value("run.value, run.recoveries") == ([1, 2, 3, 4], [])
    assert (ran(world).total(), len(model.requests)) == (4, 8)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It limits another process")
@pytest.mark.parametrize("how", ["interrupt", "%session cancel", "%consent mode deny"])
def test_a_stop_on_a_full_disk_comes_before_anything_else(world, kernel, model, gate, how):
    model.add(each_runs(f"{NOTE}\n{gate.code}\nresult = item"))
    kernel.run("%consent mode allow\nitems = [1, 2, 3, 4]")
    run = kernel.start(CELL, "c")
    gate.wait()
    until(lambda: len(ran(world)) == 2)
    world.host().rlimit(psutil.RLIMIT_FSIZE, (1, psutil.RLIM_INFINITY))
    said = (kernel.interrupt() or run) if how == "interrupt" else kernel.start(how)
    until(lambda: "as soon as there is room" in said.text)
    gate.open()
    world.host().rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    until(lambda: any(event["type"] == "Ended" and event["work"] == 1 for event in world.events()))
    assert ran(world) == {"1": 1, "2": 1}
