"""Whatever ends, the agent's conversation goes on, nothing runs twice, and no process is left."""

import itertools
import math
import random
import threading

import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Fail, Say, call, run_python
from tests.support.kernels import until
from tests.support.world import is_gone

APPEND = "open('ran', 'a').write('x'); 6 * 7"
SPENT = Fail(429, "You've hit your usage limit.")


def ran(world):
    return (world.work / "ran").read_text()


@pytest.mark.cold
@pytest.mark.parametrize("victim", ["agent", "host"])
@pytest.mark.parametrize("flags", [[], ["--forgetful"]])
def test_after_a_kill_it_loads_or_is_handed_the_history(world, agent, gate, victim, flags):
    kernel = agent.kernel("--stubborn", *flags)
    agent.model.add("Noted.", run_python(f"{gate.code}\n{APPEND}"), "It is 42.")
    kernel.run("%consent mode allow\n%agent Remember quince.")
    run = kernel.start("%%agent --var r\nMultiply them.")
    gate.wait()
    before = world.agent_processes()
    agent.process().kill() if victim == "agent" else world.kill_host()
    gate.open()

    assert "It is 42." in run.wait().text
    assert (ran(world), all(map(is_gone, before)), len(before)) == ("x", True, 3)
    resumed = agent.prompts[2]
    assert (
        "6 * 7" in resumed
        and "[Output]\n42" in resumed
        and resumed.endswith("before you repeat anything.]")
    )
    assert agent.openings == ["new", "new" if flags else "load"]
    assert ("quince" in resumed, "Multiply them." in resumed) == (bool(flags), bool(flags))
    assert run.text.count("has been started again") == 1
    assert ("handed the history" in run.text) == bool(flags)


def test_after_a_kill_it_gets_every_result_and_no_unanswered_call_counts_as_run(world, agent, gate):
    kernel = agent.kernel()
    beside = call("peek", command="while [ -z $(ls | grep began) ]; do sleep 0.01; done")
    agent.model.add(Say(calls=[call("run_python", code=f"{gate.code}\n6 * 7"), beside]))
    agent.model.add(Say(calls=[call("shell", command=f"touch {name}") for name in "ab"]), "Done.")
    run = kernel.start("%%agent\nGo.")
    kernel.click("Allow")
    until(lambda: len(world.request(p.Read(1)).steps) == 2)
    agent.process().kill()
    gate.open()
    world.card()
    agent.process().kill()
    assert "Done." in run.wait().text
    assert "[Output]\n42" in agent.prompts[1]
    assert (run.text.count("with no card\n"), "touch b" in run.text) == (1, False)


def test_a_conversation_that_is_closed_while_its_agent_starts_leaves_no_process(world, agent):
    kernel = agent.kernel("--stubborn")
    kernel.run("get_ipython().run_cell_magic('agent', '--bg', 'Go.')\n%session close")
    agent.model.add("Hello.")
    kernel.run(f'%provider add b --command "{agent.command()}"\n%provider use b\n%agent Hello.')
    kernel.run("%session close")
    agent.await_end()


def test_a_prompt_is_not_sent_again_unless_the_agent_has_lost_it(world, agent):
    kernel = agent.kernel()
    stuck = Say("Let me", gate=threading.Event(), gate_at=3)
    agent.model.add(stuck, stuck, "Done.")
    run = kernel.start("%%agent\nMultiply them.")
    until(lambda: agent.model.requests)
    agent.process().kill()
    until(lambda: len(agent.model.requests) == 2)
    assert "Multiply" not in agent.prompts[1]
    (agent.folder / agent.received("session/load")[0]["sessionId"]).write_text("[0, []]")
    agent.process().kill()
    assert "Done." in run.wait().text
    assert "Multiply them.\n\n[The record ends here.]" in agent.prompts[2]
    assert agent.openings == ["new", "load", "load", "new"]


def test_an_agent_that_keeps_dying_fails_its_turn_with_its_last_words(world, agent):
    kernel = agent.kernel()
    agent.model.add(lambda seen: call("peek", command="echo Out of memory >&2; kill -9 $PPID"))
    run = kernel.fail("%agent Go.")
    assert "mine failed: Its process ended. Its log ends: Out of memory" in run.error
    assert len(agent.prompts) == 3


def test_our_card_outlives_the_host_and_one_of_its_own_is_withdrawn(world, agent):
    kernel = agent.kernel()
    agent.model.add(run_python(APPEND), call("shell", command="echo y >> ran"), "Done.")
    run = kernel.start("%%agent\nGo.")
    card = world.card()
    world.kill_host()
    assert world.card() == card
    kernel.click("Allow")
    until(lambda: [each for each in world.cards() if each.kind == "own"])
    world.kill_host()
    assert "Done." in run.wait().text
    assert (ran(world), "it was withdrawn" in agent.prompts[2]) == ("x", True)


def test_after_a_kernel_restart_the_card_is_there_and_the_agent_is_told(world, agent):
    kernel = agent.kernel()
    agent.model.add(run_python(APPEND), "Done.", "Still here.")
    kernel.start("%%agent\nGo.", "cell")
    card = world.card()
    kernel.restart()
    kernel.run("%load_ext kernel_ext")
    run = kernel.start("%%agent\nGo.", "cell")
    kernel.click("Allow")
    assert "Done." in run.wait().text
    assert (ran(world), card.arguments["code"]) == ("x", APPEND)
    assert "The kernel was restarted." in agent.model.requests[1].results[0]
    kernel.run("%agent And now?")
    assert agent.openings.count("new") == 1


@pytest.mark.cold
def test_no_process_is_left_when_nobody_starts_another_host(world, agent):
    kernel = agent.kernel("--stubborn")
    agent.model.add("Hello.")
    kernel.run("%agent Hello.")
    assert len(world.agent_processes()) == 3
    world.kill_host()
    agent.await_end()
    assert world.hosts() == []


@pytest.mark.parametrize("ending", ["%session close", "%config Providers.agent_idle_seconds = 0"])
def test_it_ends_with_its_conversation_or_when_idle(world, agent, ending):
    kernel = agent.kernel("--stubborn")
    agent.model.add("Hello.", "Again.")
    assert "agent mine" in kernel.run("%agent Hello.\n%session services").text
    kernel.run(ending + "\n%agent Again." * ending.startswith("%config"))
    agent.await_end()


@pytest.mark.parametrize("flags", [[], ["--fails-quietly"]])
def test_a_spent_plan_falls_back_with_all_that_has_happened(world, agent, model, flags):
    kernel = agent.kernel(*flags)
    agent.model.add("Noted.", call("shell", command="echo own"), run_python(APPEND), SPENT)
    model.add("It was 42.", "Still me.")
    kernel.run("%consent mode allow\n%provider fallback scripted\n%agent Remember quince.")
    run = kernel.run("%%agent --var r\nMultiply.")
    assert "scripted:scripted-model answered, because mine failed: You've hit" in run.text
    assert run.text.count("usage limit") == 1
    assert kernel.value("r.text, r.attempts[0].error_kind") == ("It was 42.", "quota")
    assert (ran(world), model.requests[0].results) == ("x", ["own\n", "42"])
    assert "quince" in str(model.requests[0].messages)

    kernel.run("%agent While it cools down.")
    agent.model.add("Back again.")
    kernel.run("%provider fallback none\n%agent And now?")
    missed = agent.prompts[-1]
    assert all(text in missed for text in ("It was 42.", "While it cools down.", "Still me."))
    assert ("quince" in missed, agent.openings.count("new")) == (False, 1)


def test_a_provider_that_fails_falls_back_to_an_agent(world, agent, model):
    kernel = agent.kernel()
    model.add("Noted.", run_python(APPEND), Fail(402, "No credit."))
    agent.model.add("It was 42.")
    kernel.run("%consent mode allow\n%provider use scripted\n%provider fallback mine")
    kernel.run("%agent Remember quince.")
    run = kernel.run("%agent Multiply.")
    assert "mine · small, in place of scripted" in run.text
    (prompt,) = agent.prompts
    assert all(text in prompt for text in ("quince", "Multiply.", "[Output]\n42", "Do not repeat"))
    assert ran(world) == "x"


def test_one_that_hangs_is_given_up_but_not_while_a_card_waits(world, agent, model):
    kernel = agent.kernel()
    agent.model.add(run_python(APPEND), Say("Never", gate=threading.Event()))
    model.add("From the fallback.")
    kernel.run("%config Providers.agent_silence_seconds = 2\n%provider fallback scripted")
    run = kernel.start("%%agent\nGo.")
    card = world.card()
    waited = world.kernel("other.ipynb")
    waited.run("import time; time.sleep(3)")
    world.cli("allow", card.id)
    assert "said nothing for 2 s" in run.wait().text
    assert ran(world) == "x"
    agent.await_end()


def test_no_call_runs_twice_whenever_the_kills_come(world, agent, request):
    chance, numbers = random.Random(request.config.getoption("--seed")), itertools.count()
    kernel, stop_at = agent.kernel("--stubborn"), math.inf

    def step(seen):
        if (number := next(numbers)) >= stop_at:
            return "Done."
        own = call("shell", command=f"echo {number} >> ran")
        return own if number % 2 else run_python(f"print({number}, file=open('ran', 'a'))")

    agent.model.add(step)
    kernel.run("%consent mode allow\n%config Agent.max_steps = 9999")
    run = kernel.start("%%agent --var r\nCount.")
    for victim in chance.sample(["agent", "agent", "host", "host"], 4):
        due = len(agent.model.requests) + chance.randint(2, 5)
        until(lambda due=due: len(agent.model.requests) >= due, lambda: run.text)
        prompts = len(agent.prompts)
        agent.process().kill() if victim == "agent" else world.kill_host()
        until(lambda prompts=prompts: len(agent.prompts) > prompts, lambda: run.text)
    stop_at = 0
    assert "Done." in run.wait().text
    lines = ran(world).split()
    assert len(lines) == len(set(lines)) > 3
    claimed = {each["call"] for each in world.events() if each["type"] == "Claimed"}
    assert len(lines) <= len(claimed)
    assert sum("Count." in prompt for prompt in agent.prompts) == 1
    kernel.run("%session close")
    agent.await_end()
