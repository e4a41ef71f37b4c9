"""Real faults in a real host, and what the watchdog makes of them."""

import signal
import threading
from pathlib import Path

import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say, call, run_python
from tests.support.children import STATUSES, child_kernels, each_runs
from tests.support.kernels import until
from tests.support.world import is_gone

TURN = "%%agent --var turn\nSplit it."


@pytest.fixture
def faulty(world):
    """Gives a kernel whose host has these faults."""

    def faulty(*faults, **watchdog):
        world.configure(Watchdog={"check_seconds": 0.05, **watchdog}, Consent={"mode": "allow"})
        folder = str(Path(__file__).with_name("faults"))
        variables = {"PYTHONPATH": folder, "FAULTS": ",".join(faults)}
        return world.kernel(variables=variables if faults else {})

    return faulty


def delegating(times=1):
    """The parent delegates so often, and then repeats the last thing that it was told."""

    def respond(seen):
        if seen.prompt == "Count.":
            return "Forty-two."
        if sum(message["role"] == "tool" for message in seen.messages) < times:
            return call("delegate", tasks=["Count."])
        return f"I was told: {seen.messages[-1]['content']}"

    return respond


def children_asked(model):
    return sum(seen.prompt == "Count." for seen in model.requests)


def test_a_dropped_result_is_handed_over_from_the_journal(faulty, model):
    kernel = faulty("dropped result")
    model.add(delegating())
    assert "read from the journal" in kernel.run(TURN).text
    assert "Forty-two." in kernel.value("turn.tool_calls[0].result")
    assert (kernel.value("len(turn.recoveries)"), children_asked(model)) == (1, 1)


def test_a_release_that_frees_nothing_is_followed_by_one_hidden_retry(world, faulty, model):
    kernel = faulty("useless release")
    model.add(delegating())
    kernel.run(TURN)
    status, text, recoveries = kernel.value("turn.status, turn.text, turn.recoveries")
    assert (status, "Forty-two." in text, children_asked(model)) == ("completed", True, 1)
    assert ["stopped and taken up" in each for each in recoveries] == [False, True]
    told = [each["type"] for each in world.events() if each["type"] in ("Returned", "Told")]
    assert told == ["Returned", "Told"]


def test_recoveries_are_capped_and_each_is_in_the_outcome(faulty, model):
    kernel = faulty("dropped result", max_recoveries=2)
    model.add(delegating(times=9))
    assert "after 2 recoveries" in kernel.fail(TURN).text
    assert kernel.value("turn.error.kind, len(turn.recoveries)") == ("watchdog", 2)
    assert kernel.value("[child.text for child in turn.children]") == ["Forty-two."] * 3


def test_a_turn_that_the_user_stopped_is_not_revived(world, faulty, model):
    kernel = faulty("useless release", check_seconds=1)
    model.add(delegating(times=2))
    stopped = kernel.start(TURN)
    until(lambda: model.requests and world.request(p.Read(1)).notes)
    world.request(p.Cancel(1))
    stopped.wait()
    kernel.settle()
    kernel.run("%config Watchdog.check_seconds = 0.7")
    kernel.run("%agent Again.")  # it takes longer than the first turn's retry would have
    assert [each["work"] for each in world.events() if each["type"] == "Told"] == [4]
    assert kernel.value("kernel_ext.outcome(1).status") == "cancelled"


def test_a_child_that_is_never_started_frees_the_turn_and_the_cell(faulty, model):
    kernel = faulty("unborn child", birth_seconds=0.3)
    model.add(delegating())
    assert "No child was started" in kernel.run(TURN).text
    assert "never started" in kernel.fail("%%delegate --var run\nCount.").text
    assert kernel.value("len(turn.recoveries), len(run.recoveries)") == (1, 1)


def test_a_run_whose_own_ending_is_lost_is_ended_from_the_journal(faulty, model):
    kernel = faulty("unended run")
    model.add(each_runs("result = 42"))
    kernel.run("%%delegate --var run\nGo.")
    assert kernel.value("run.value, len(run.recoveries)") == (42, 1)


def test_a_quick_tool_that_hangs_is_unwedged_once_by_its_own_path(world, faulty, model):
    kernel = faulty("hanging read", quick_seconds=0.5, birth_seconds=0)
    (world.work / "notes.txt").write_text("Hello.")
    model.add(call("read_file", path="notes.txt"), "It hung.")
    kernel.run(TURN)
    [recovery] = kernel.value("turn.recoveries")
    assert recovery == "`read_file` gave no answer within 0.5 s, and was abandoned."


def test_a_slow_tool_of_the_users_is_neither_quick_nor_a_delegation(faulty, model):
    kernel = faulty(birth_seconds=0, quick_seconds=0)
    kernel.run(
        "import time\n@kernel_ext.tool\ndef delegate_task() -> str:\n"
        "    '''Take a while.'''\n    time.sleep(0.5)\n    return 'In time.'"
    )
    model.add(call("delegate_task"), "Done.")
    kernel.run(TURN)
    assert kernel.value("turn.tool_calls[0].result, turn.recoveries") == ("In time.", [])


def test_a_question_and_a_slow_child_are_never_recovered(world, faulty, model):
    kernel = faulty(stall_seconds=1, quick_seconds=0.1, birth_seconds=1)

    def respond(seen):
        if seen.results:
            return "Done."
        if seen.prompt == "Ask.":
            return call("ask_user", question="Which year?")
        if seen.prompt == "Sleep.":
            return run_python("import time\ntime.sleep(2.5)")
        return call("delegate", tasks=["Ask.", "Sleep."])

    model.add(respond)
    run = kernel.start("%%agent --var run\nSplit it.")
    card = world.card()
    until(lambda: any(each["type"] == "Ended" for each in world.events()))
    world.cli("answer", card.id, "2009")
    run.wait()
    assert kernel.value(f"{STATUSES}, run.recoveries") == ([("completed", None)] * 2, [])


@pytest.mark.cold
def test_a_child_whose_kernel_is_stopped_ends_as_stalled(world, faulty, model):
    kernel = faulty(stall_seconds=1)
    model.add(each_runs("open('ran', 'w')\nwhile True: pass"))
    run = kernel.start("%%delegate --var run\nGo.")
    until((world.work / "ran").exists)
    [child] = child_kernels(world)
    child.send_signal(signal.SIGSTOP)
    run.wait()
    kernel.settle()
    assert kernel.value(STATUSES) == [("failed", "stalled")]
    assert is_gone(child)


@pytest.mark.cold
def test_a_child_whose_kernel_dies_while_its_model_thinks_is_ended(world, faulty, model):
    kernel = faulty()
    model.add(run_python("print('so far')"), Say("Half of", gate=threading.Event(), gate_at=4))
    run = kernel.start("%%delegate --var run\nGo.")
    until(lambda: len(model.requests) == 2 and world.request(p.Read(2)).draft.text)
    child_kernels(world)[0].kill()
    run.wait()
    kernel.settle()
    assert kernel.value(STATUSES) == [("failed", "kernel_died")]
    kept = kernel.value("run.children[0].tool_calls[0].result, run.children[0].text")
    assert (kept[0].strip(), kept[1]) == ("so far", "Half")
