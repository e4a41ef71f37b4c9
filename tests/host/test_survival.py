"""Each blow at each moment of a turn, with real kernels."""

import shutil
import threading
from pathlib import Path

import pytest

import kernel_ext
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say, call, run_python
from tests.support.kernels import until
from tests.support.world import is_gone

CELL = "%%agent --var turn\nCount them."
CODE = """\
import os, time
print('.', file=open('ran', 'a'), flush=True)
while not os.path.exists('go'): time.sleep(0.01)
6 * 7"""
MOMENTS = ["streaming", "card up", "code running", "between steps"]


class Turn:
    """A turn with one call, which can be held at any of its moments."""

    def __init__(self, world, kernel):
        self.world, self.kernel = world, kernel
        self.ran, self.go = world.work / "ran", world.work / "go"
        self.streaming, self.between = threading.Event(), threading.Event()
        world.model.add(self.respond)

    def respond(self, seen):
        if results := [each["content"] for each in seen.messages if each["role"] == "tool"]:
            return Say(f"The result: {results[0]}", gate=self.between)
        return Say("Let me look.", run_python(CODE).calls, gate=self.streaming, gate_at=6)

    def hold_at(self, moment):
        self.run = self.kernel.start(CELL, "c")
        self.kernel.sees("Let me")
        steps = [self.raise_card, self.allow, self.finish_code]
        for step in steps[: MOMENTS.index(moment)]:
            step()
        self.rest = steps[MOMENTS.index(moment) :]

    def raise_card(self):
        self.streaming.set()
        self.world.card()

    def allow(self):
        self.kernel.click("Allow")
        until(self.ran.exists)

    def finish_code(self):
        self.go.touch()
        until(
            lambda: any(each["role"] == "tool" for each in self.world.model.requests[-1].messages)
        )

    def finish(self):
        """Give what the cell ends up showing."""
        for step in self.rest:
            step()
        self.between.set()
        assert self.run.wait().status == "ok", self.run.text
        assert self.run.text.count("Let me") == 1
        assert self.ran.read_text() == ".\n"
        assert [event["type"] for event in self.world.events()].count("Ended") == 1
        return self.run.text


@pytest.fixture
def turn(world, kernel):
    return Turn(world, kernel)


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    """The variables of an environment that has a later release."""
    site = tmp_path_factory.mktemp("newer")
    shutil.copytree(Path(kernel_ext.__file__).parent, site / "kernel_ext")
    (site / "kernel_ext" / "values" / "release.py").write_text('RELEASE = "999.0.0"')
    return {"PYTHONPATH": str(site)}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_following_cell_carries_on_when_the_host_is_killed(world, turn, moment):
    turn.hold_at(moment)
    cards = world.cards()
    world.kill_host()
    until(lambda: (task := world.request(p.Read(1))) and not task.paused)
    assert world.cards() == cards
    assert "The result: 42" in turn.finish()


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_following_cell_carries_on_under_a_newer_host(world, turn, moment, newer):
    turn.hold_at(moment)
    cards, old = world.cards(), world.host()
    world.kernel("other.ipynb", variables=newer).run("%session")
    until(lambda: is_gone(old) and (task := world.request(p.Read(1))) and not task.paused)
    assert (world.client().welcome.release, world.cards()) == ("999.0.0", cards)
    assert "The result: 42" in turn.finish()


def test_a_kernel_that_is_merely_attached_does_not_block_an_upgrade(world, kernel, model, newer):
    model.add("Before.", "After.")
    kernel.run("%agent Go.")
    old = world.host()
    world.kernel("other.ipynb", variables=newer).run("%session")
    assert is_gone(old)
    assert "After." in kernel.run("%agent Again.").text
    assert world.client().welcome.release == "999.0.0"


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("blow", ["restart", "kill", "reboot"])
def test_running_the_cell_again_takes_the_turn_up_in_a_new_kernel(world, turn, moment, blow):
    turn.hold_at(moment)
    cards = world.cards()
    if blow == "reboot":
        world.host().suspend()
        turn.kernel.close()
        world.kill_host()
        turn.kernel = world.kernel(load=False)
    else:
        turn.kernel.restart(kill=blow == "kill")
    [line] = turn.kernel.run("%load_ext kernel_ext").text.splitlines()
    assert ("1 unfinished task" in line, "1 open card" in line) == (True, moment == "card up")
    assert bool(world.hosts()) == (blow != "reboot")
    turn.run = turn.kernel.start(CELL, "c")
    until(lambda: "Moved" in [event["type"] for event in world.events()])
    assert world.cards() == cards
    assert ("effect is unknown" if moment == "code running" else "The result: 42") in turn.finish()
    sent_again = blow == "reboot" and moment in ("streaming", "between steps")
    assert len(world.model.requests) == 2 + sent_again


def test_an_approval_that_was_not_claimed_lapses_with_its_kernel(world, turn):
    turn.hold_at("card up")
    old = world.card()
    turn.kernel.restart(kill=True)
    assert "needs its notebook" in world.cli("allow", old.id).stdout
    turn.kernel.run("%load_ext kernel_ext")
    turn.run = turn.kernel.start("%session attach")
    assert (world.card().id != old.id, turn.ran.exists()) == (True, False)
    assert "The result: 42" in turn.finish()
    assert "variables and imports are gone" in world.model.requests[-1].prompt


@pytest.mark.parametrize("grant", ["always", "mode allow"])
def test_what_a_kernel_granted_ends_with_it(world, kernel, model, grant):
    gate = threading.Event()
    model.add(run_python("1"), Say(calls=[call("run_python", code="open('ran', 'w')")], gate=gate))
    kernel.start(CELL, "c")
    world.card()
    kernel.start(f"%consent {grant}")
    until(lambda: len(model.requests) == 2)
    kernel.restart(kill=True)
    kernel.run("%load_ext kernel_ext")
    kernel.start(CELL, "c")
    until(lambda: "Moved" in [event["type"] for event in world.events()])
    gate.set()
    assert "ran" in world.card().arguments["code"]
    assert not (world.work / "ran").exists()


def test_a_second_kernel_can_watch_and_answer_but_the_code_runs_in_the_first(world, kernel, model):
    model.add(run_python("where = 'here'"), "Done.")
    asked = kernel.start(CELL, "c")
    world.card()
    watcher = world.kernel("other.ipynb")
    watching = watcher.start("%session use analysis\n%session attach")
    watcher.click("Allow")
    assert ("Done." in asked.wait().text, "Done." in watching.wait().text) == (True, True)
    assert [each.value("'where' in dir()") for each in (kernel, watcher)] == [True, False]


def test_three_crashes_on_one_step_fail_the_turn_and_no_more(world, kernel, model):
    model.add(*[Say("Never.", gate=threading.Event())] * 3, "Fine.")
    run = kernel.start(CELL)
    for crashes in range(3):
        until(lambda sent=crashes + 1: len(model.requests) == sent)
        world.kill_host()
    assert "crashed 3 times" in run.wait().error
    kernel.settle()
    assert kernel.value("turn.status, turn.error.kind") == ("failed", "host_crash")
    assert "Fine." in kernel.run("%agent Again.").text


def test_a_recovered_task_stays_paused_for_any_kernel_but_its_own(world, turn, model):
    turn.hold_at("streaming")
    turn.kernel.close()
    world.kill_host()
    assert "paused" in world.kernel("other.ipynb").run("%session list").text
    assert len(model.requests) == 1
