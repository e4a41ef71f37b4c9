"""Kills at random points of turns, runs and maps. For a long run: `--kills 500 --timeout 0 -s`."""

import itertools
import random
import re
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say, call
from kernel_ext.values.cards import Answer
from kernel_ext.values.errors import AgentError
from tests.support.kernels import until
from tests.support.rows import item_of

STEPS = 4
ITEMS = [10, 20, 30]
ROWS, IN_FLIGHT = 80, 4
MCP_SERVER = Path(__file__).parents[1] / "tools" / "mcp_server.py"
# Each call says on disk that it ran, and whether the user had allowed it by then.
CODE = """\
import os, time
time.sleep(0.005)
print({0}, os.path.exists('allowed-{0}'), file=open('effects', 'a'), flush=True)
time.sleep(0.01)"""


def in_kernel(number):
    return call("run_python", code=CODE.format(number))


def in_mcp_server(number):
    return call("s__effect", permit=f"allowed-{number}")


def turns(make_call):
    numbers = itertools.count()

    def respond(seen):
        this_turn = itertools.takewhile(lambda each: "Turn" not in str(each), seen.messages[::-1])
        made = sum(message["role"] == "tool" for message in this_turn)
        calls = [make_call(next(numbers)) for _ in range(1 + made % 2)]
        return Say("Some words, slowly.", calls if made < STEPS else (), chunk=4, delay=0.004)

    return respond


def children():
    numbers = itertools.count()

    def respond(seen):
        is_done = seen.results and "denied" not in seen.results[-1]
        code = f"{CODE.format(next(numbers))}\nresult = item + 1"
        calls = () if is_done else [call("run_python", code=code)]
        return Say("Some words, slowly.", calls, chunk=4, delay=0.004)

    return respond


class User(threading.Thread):
    """Answers each card from a terminal: every fifth call is denied."""

    def __init__(self, world):
        super().__init__(daemon=True)
        self.world, self.leaving = world, threading.Event()
        self.answered, self.came_back = set(), set()

    def run(self):
        while not self.leaving.wait(0.02):
            for card in self.world.cards():
                self.came_back |= {card.id} & self.answered
                call = re.search(r"allowed-(\d+)", str(card.arguments))
                number = 1 if card.kind == "rows" else int(call[1])
                if allows := number % 5:
                    (self.world.work / f"allowed-{number}").touch()
                with suppress(AgentError):
                    if self.world.request(
                        p.Respond(card.id, Answer("allow" if allows else "deny"))
                    ):
                        self.answered.add(card.id)


class Ordeal:
    """Runs one cell after another, and kills the kernel, the host or both as they go."""

    def __init__(self, world, options, cell, most_events):
        world.configure(Host={"max_crashes": 1000})
        self.world, self.cell, self.most_events = world, cell, most_events
        self.chance, self.kills = random.Random(options.seed), options.kills
        self.host_kills = 0
        self.moments, self.finished = Counter(), 0
        self.kernel = world.kernel(load=False)
        self.load()

    def load(self):
        self.kernel.run(f"%load_ext kernel_ext\nitems = {ITEMS}\n%session")

    def ask(self):
        return self.kernel.start(self.cell.format(self.finished), f"cell-{self.finished}")

    def go(self, check=lambda: None):
        """`check` is called after each cell that has completed."""
        user = User(self.world)
        user.start()
        run = self.ask()
        while True:
            has_kills = self.moments.total() < self.kills
            self.wait(run, self.chance.randrange(self.most_events) if has_kills else 10**6)
            if not run.done:
                run = self.kill() or run
                continue
            if run.status == "ok":
                check()
                self.finished += 1
                if not has_kills:
                    break
            else:  # a child that was at work does not outlive its host, and the cell redoes it
                assert "The host ended while this child was at work" in run.error, run.text
                self.kernel.settle()
            run = self.ask()
        assert user.is_alive()
        user.leaving.set()
        user.join()
        self.check_calls(user)

    def wait(self, run, events):
        world, due = self.world, len(self.world.events()) + events
        until(
            lambda: run.done or (world.host() and len(world.events()) >= due),
            lambda: f"stuck after {world.events()[-5:]}",
        )

    def kill(self):
        """Give the cell's new run, if its kernel was a victim."""
        time.sleep(self.chance.uniform(0, 0.02))  # so that a kill also falls between two events
        events = self.world.events()
        self.moments[events[-1]["type"] if events else "nothing"] += 1
        victims = self.chance.choice(["kernel", "host", "kernel and host"])
        if "host" in victims:
            self.world.kill_host()
            self.host_kills += 1
        if "kernel" not in victims:
            return None
        self.kernel.restart(kill=True)
        self.load()
        return self.ask()

    def check_calls(self, user):
        lines = (self.world.work / "effects").read_text().splitlines()
        effects = [line.split() for line in lines]
        assert max(Counter(number for number, _ in effects).values()) == 1
        assert {allowed for _, allowed in effects} == {"True"}
        assert not user.came_back
        print(f"\n{self.finished} cells, {len(user.answered)} cards, {len(effects)} calls ran.")
        print(f"The last event before each kill: {dict(self.moments)}")


def of_type(world, kind):
    return [event for event in world.events() if event["type"] == kind]


@pytest.mark.parametrize("make_call", [in_kernel, in_mcp_server])
def test_no_kill_repeats_a_call_skips_consent_or_loses_a_turn(world, pytestconfig, make_call):
    if make_call is in_mcp_server:
        server = {"command": sys.executable, "args": [str(MCP_SERVER)]}
        world.configure(Mcp={"servers": {"s": server}})
    world.model.add(turns(make_call))
    Ordeal(world, pytestconfig.option, "%%agent\nTurn {}.", most_events=14).go()

    ended = [(event["work"], event["status"]) for event in of_type(world, "Ended")]
    assert ended == [(event["work"], "completed") for event in of_type(world, "Started")]
    assert len(of_type(world, "Attempted")) == len(of_type(world, "Requested"))


def test_no_kill_doubles_a_run_or_redoes_a_finished_child(world, pytestconfig):
    def check_values():
        assert ordeal.kernel.value("batch.value") == [item + 1 for item in ITEMS]

    world.model.add(children())
    cell = "%%delegate --map items --parallel 2 --var batch\nBatch {}: leave it in `result`."
    ordeal = Ordeal(world, pytestconfig.option, cell, most_events=24)
    ordeal.go(check_values)

    endings = {event["work"]: event["status"] for event in of_type(world, "Ended")}
    started = {event["work"]: event for event in of_type(world, "Started")}
    assert endings.keys() == started.keys()
    assert "cancelled" not in endings.values()
    runs = [task for task, event in started.items() if event["kind"] == "run"]
    marks = [e["type"] for e in world.events() if e["work"] in runs]
    bounds = [mark for mark in marks if mark in ("Started", "Ended")]
    assert bounds == ["Started", "Ended"] * len(runs)
    # A run starts from nothing only once all the items of the one before it are done.
    done = Counter()
    for task, event in started.items():
        if event["kind"] == "run" and not any("done_by" in a for a in event["plan"]["assignments"]):
            assert not done or len(done) == len(ITEMS)
            done.clear()
        elif event["kind"] == "child" and endings[task] == "completed":
            done[event["label"]] += 1
            assert done[event["label"]] == 1


class MapOrdeal(Ordeal):
    """A map's rows are no events, so the kills are timed by its requests."""

    def load(self):
        self.kernel.run(f"%load_ext kernel_ext\nitems = [*range({ROWS}), None, 0]\n%session")

    def wait(self, run, requests):
        world, due = self.world, len(self.world.model.requests) + requests
        until(
            lambda: run.done or (world.host() and len(world.model.requests) >= due),
            lambda: f"stuck after {world.events()[-5:]}",
        )

    def check_calls(self, user):
        assert not user.came_back
        print(f"\n{self.finished} maps, {self.host_kills} kills of the host.")


def test_no_kill_repeats_more_of_a_map_than_was_in_flight(world, pytestconfig):
    def check_values():
        assert ordeal.kernel.value("batch.value") == [*range(1, ROWS + 1), None, 1]

    world.configure(Rows={"preview_above": ROWS // 2})
    world.model.add(lambda seen: Say(f"{int(item_of(seen)) + 1:8}", chunk=2, delay=0.005))
    cell = f"%%agent --map items --returns int --parallel {IN_FLIGHT} --var batch\nMap {{}}."
    ordeal = MapOrdeal(world, pytestconfig.option, cell, most_events=ROWS)
    ordeal.go(check_values)

    repeats = len(world.model.requests) - ordeal.finished * ROWS
    print(f"{repeats} requests were repeated.")
    assert 0 <= repeats <= ordeal.host_kills * IN_FLIGHT
    assert [event["status"] for event in of_type(world, "Ended")] == ["completed"] * len(
        of_type(world, "Started")
    )
