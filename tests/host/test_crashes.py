"""Kills at random points of multi-step turns. For a long run: `--kills 500 --timeout 0 -s`."""

import itertools
import random
import re
import threading
import time
from collections import Counter
from contextlib import suppress

from kernel_ext.link import protocol as p
from kernel_ext.testing import Say, call
from kernel_ext.values.cards import Answer
from kernel_ext.values.errors import AgentError
from tests.support.kernels import until

STEPS = 4
# Each call says on disk that it ran, and whether the user had allowed it by then.
CODE = """\
import os, time
time.sleep(0.005)
print({0}, os.path.exists('allowed-{0}'), file=open('effects', 'a'), flush=True)
time.sleep(0.01)"""


def script():
    numbers = itertools.count()

    def respond(seen):
        this_turn = itertools.takewhile(lambda each: "Turn" not in str(each), seen.messages[::-1])
        made = sum(message["role"] == "tool" for message in this_turn)
        calls = [call("run_python", code=CODE.format(next(numbers))) for _ in range(1 + made % 2)]
        return Say("Some words, slowly.", calls if made < STEPS else (), chunk=4, delay=0.004)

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
                number = int(re.search(r"allowed-(\d+)", card.arguments["code"])[1])
                if allows := number % 5:
                    (self.world.work / f"allowed-{number}").touch()
                with suppress(AgentError):
                    if self.world.request(
                        p.Respond(card.id, Answer("allow" if allows else "deny"))
                    ):
                        self.answered.add(card.id)


def test_no_kill_repeats_a_call_skips_consent_or_loses_an_outcome(world, model, pytestconfig):
    def ask():
        return kernel.start(f"%%agent\nTurn {turn}.", f"cell-{turn}")

    def has_moved_on():
        return run.done or (world.host() and len(world.events()) >= due)

    chance = random.Random(pytestconfig.option.seed)
    world.configure(Host={"max_crashes": 1000})
    model.add(script())
    kernel, user, turn, moments = world.kernel(), User(world), 0, Counter()
    kernel.run("%session")
    user.start()
    run = ask()
    while moments.total() < pytestconfig.option.kills:
        due = len(world.events()) + chance.randrange(12)
        until(has_moved_on, lambda: f"stuck after {world.events()[-5:]}")
        if run.done:
            assert run.status == "ok", run.text
            turn += 1
            run = ask()
            continue
        time.sleep(chance.uniform(0, 0.02))  # so that a kill also falls between two events
        moments[world.events()[-1]["type"] if world.events() else "nothing"] += 1
        victims = chance.choice(["kernel", "host", "kernel and host"])
        if "host" in victims:
            world.kill_host()
        if "kernel" in victims:
            kernel.restart(kill=True)
            kernel.run("%load_ext kernel_ext")
            run = ask()
    assert run.wait().status == "ok", run.text
    assert user.is_alive()
    user.leaving.set()
    user.join()

    effects = [line.split() for line in (world.work / "effects").read_text().splitlines()]
    assert max(Counter(number for number, _ in effects).values()) == 1
    assert {allowed for _, allowed in effects} == {"True"}
    assert not user.came_back
    events = world.events()
    started = [event["work"] for event in events if event["type"] == "Started"]
    ended = [(event["work"], event["status"]) for event in events if event["type"] == "Ended"]
    assert ended == [(work, "completed") for work in started]
    print(f"\n{len(started)} turns, {len(user.answered)} cards, {len(effects)} calls ran.")
    print(f"The last event before each kill: {dict(moments)}")
