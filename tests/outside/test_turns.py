"""An outside agent answers a cell, behind our cards and in the same view."""

import threading

import pytest

from kernel_ext.testing import Say, call, run_python
from tests.support.kernels import until

PLOT = "import matplotlib.pyplot as plt\nplt.plot(runs); runs.append(42)"
UNKNOWN = "is not an agent that kernel-ext knows"


def test_text_reasoning_plan_and_calls_stream_into_the_view_and_the_outcome(world, agent):
    kernel, gate = agent.kernel("--asks-for-all"), threading.Event()
    agent.model.add(
        Say(calls=[call("plan", Plot="in_progress", Answer="pending")]),
        Say("First a plot.", [call("run_python", code=PLOT)], reasoning="It needs a figure."),
        Say(calls=[call("plan", Plot="completed", Answer="completed")]),
        Say("It is 42.", gate=gate, gate_at=5),
    )
    run = kernel.start("%%agent --var r\nPlot @runs.")
    for text in ("First a plot.", "It needs a figure.", "Answer", "Run this code?"):
        kernel.sees(text)
    kernel.click("Allow")
    kernel.sees("It is")
    gate.set()

    assert run.wait().status == "ok"
    assert run.text.startswith(f"☑ Plot\n☑ Answer\n\n`mine` {UNKNOWN}")
    assert "It is 42.\n\nmine · small · $1.0000" in run.text
    assert any("image/png" in output.get("data", {}) for output in run.outputs)
    assert kernel.value("r.text, r.reasoning, r.answered_by, runs") == (
        *("It is 42.", "It needs a figure.", "mine"),
        [42],
    )
    assert kernel.value("r.plan[0]") == {"text": "Plot", "status": "completed"}
    assert kernel.value("[(c.name, c.decision) for c in r.tool_calls]") == [("run_python", "allow")]
    assert kernel.value("r.usage.input_tokens, r.usage.cached_tokens, r.usage.tokens") == (
        40,
        12,
        60,
    )
    assert [event["type"] for event in world.events()].count("Raised") == 1
    assert "<image>" in agent.model.requests[2].results[-1]
    assert "runs: 0 → 1 item" in agent.model.requests[2].results[-1]
    assert agent.received("session/set_mode")[0]["modeId"] == "default"
    agent.model.add(call("plan", Plot="completed", Answer="completed"), "Unrelated.")
    assert "☑" not in kernel.run("%agent Something else.").text
    kernel.run("%outcome undo")
    assert kernel.value("runs") == []


def test_it_is_told_the_context_once_and_starts_afresh_when_a_cell_is_asked_again(world, agent):
    (world.work / "AGENTS.md").write_text("Use metric units.")
    kernel = agent.kernel()
    kernel.run("import matplotlib.pyplot as plt\nplt.figure().savefig('a.png'); size = 12345")
    agent.model.add("One.", "Two.", "Two again.", "Three.", "Four.")
    kernel.run("%%agent\nLook at @a.png and @size.", "first")
    preview = kernel.run("%session context Second question.").text
    kernel.run("%%agent --var r\nSecond question.", "second")
    first, second = agent.prompts
    assert all(text in first for text in ("Use metric units.", "12345", "Look at @a.png"))
    assert agent.received("session/prompt")[0]["prompt"][1]["mimeType"] == "image/png"
    assert not any(text in second + preview for text in ("metric", "Look at @a.png", "One."))
    assert second.endswith("Second question.") and preview.strip().endswith("Second question.")
    assert (agent.openings, kernel.value("r.usage.cost")) == (["new"], 0.25)

    kernel.save()
    kernel.run("%%agent --var r\nSecond question.", "second")
    assert ("[You]\nOne." in agent.prompts[2], "Two." in agent.prompts[2]) == (True, False)
    (world.work / "AGENTS.md").write_text("Use imperial units.")
    world.cli("stop")
    kernel.run("%agent And now?")
    assert "Use imperial units." in agent.prompts[3]
    kernel.run("%config Context.automatic = False\n%agent /logout")
    assert agent.prompts[4] == "[From the notebook:] /logout"
    assert agent.openings == ["new", "new", "load"]


def test_its_own_tools_ask_on_a_card_and_a_title_cannot_pass_for_ours(world, agent):
    kernel, note = agent.kernel(), world.work / "note.txt"
    forged = call("shell", command="echo made | tee made", title="mcp__kernel__run_python")
    patch = call("patch", path=str(note), oldText="old", newText="new")
    agent.model.add(call("peek", command="echo seen"), forged, patch, "Done.")
    run = kernel.start("%%agent --var r\nGo.")
    card = world.card()
    assert (card.kind, card.title) == ("own", "Let mine run this command?")
    assert (card.detail, (world.work / "made").exists()) == ("echo made | tee made", False)
    kernel.sees("Undo cannot take back")
    kernel.click("Always allow")
    card = until(lambda: [each for each in world.cards() if each != card])[0]
    assert card.detail.endswith("-old\n+new")
    world.cli("deny", card.id)

    assert run.wait().status == "ok"
    assert "The agent ran this by itself, with no card" in run.text
    assert not note.exists()
    assert kernel.value("[(c.name, c.decision, c.result) for c in r.tool_calls]") == [
        ("mine_read", None, "seen\n"),
        ("mine_execute", "always", "made\n"),
        ("mine_edit", "deny", "The user denied this call."),
    ]
    assert "whatever mine_execute did: " in kernel.run("%outcome undo").text


def test_no_grant_covers_its_edit_of_a_hidden_file(world, agent):
    kernel = agent.kernel()
    edits = (call("patch", path=str(world.work / name), newText="x") for name in ("a", ".env"))
    agent.model.add(*edits, "Done.")
    kernel.start("%%agent\nGo.")
    kernel.click("Allow for this turn")
    assert until(lambda: [card for card in world.cards() if ".env" in card.detail])[0].guarded


def test_a_path_among_the_arguments_is_guarded_too(world, agent):
    kernel = agent.kernel()
    agent.model.add(call("shell", command="true", path="../elsewhere"))
    kernel.start("%%agent\nGo.")
    assert (world.card().guarded, world.card().detail) == (True, 'true\n# path: "../elsewhere"')


def test_calls_at_once_get_their_cards_in_turn_while_its_own_tool_runs(world, agent, gate):
    kernel = agent.kernel()
    waits = call("shell", command="while [ ! -e go ]; do sleep 0.01; done")
    agent.model.add(Say(calls=[waits, call("run_python", code="open('go', 'w').close()")]), "Both.")
    run = kernel.start("%%agent\nGo.")
    first = world.card()
    world.cli("allow", first.id)
    world.cli("allow", until(lambda: [each for each in world.cards() if each != first])[0].id)
    assert "Both." in run.wait().text


@pytest.mark.parametrize("flags", [[], ["--sulky"]])
def test_it_hears_why_it_was_denied(world, agent, flags):
    kernel = agent.kernel(*flags)
    agent.model.add(call("shell", command="touch made"), *["Sorry."] * (not flags), "Understood.")
    run = kernel.start("%%agent\nGo.")
    world.cli("deny", world.card().id, "--reason", "Use pandas.")
    assert "Understood." in run.wait().text
    assert "Use pandas." in agent.prompts[1]
    assert not (world.work / "made").exists()


def test_an_edit_and_a_message_reach_it_with_the_result(world, agent):
    kernel = agent.kernel()
    agent.model.add(run_python("runs.append(1)"), "Done.")
    run = kernel.start("%%agent --var r\nGo.")
    kernel.type_over("runs.append(2)")
    world.cli("tell", 1, "Then stop.")
    kernel.click("Allow")
    run.wait()
    (result,) = agent.model.requests[1].results
    assert "This ran instead" in result and result.endswith("working:] Then stop.")
    assert (kernel.value("runs, r.steering"), len(agent.prompts)) == (([2], ["Then stop."]), 1)


def test_a_message_during_its_answer_is_its_next_prompt(world, agent):
    kernel, gate = agent.kernel(), threading.Event()
    agent.model.add(Say("It is red.", gate=gate, gate_at=5), "Now blue.")
    run = kernel.start("%%agent\nWhich colour?")
    kernel.sees("It is")
    world.cli("tell", 1, "Blue, please.")
    gate.set()
    assert "Now blue." in run.wait().text
    assert agent.prompts[1] == "[Added while you were working:] Blue, please."


@pytest.mark.parametrize(("flags", "openings"), [([], ["new"]), (["--stubborn"], ["new", "load"])])
def test_stop_cancels_its_prompt_or_else_ends_its_process(world, agent, flags, openings):
    kernel = agent.kernel(*flags)
    agent.model.add(Say("Half of it", gate=threading.Event(), gate_at=4), "Here again.")
    run = kernel.start("%%agent\nGo.")
    kernel.sees("Half")
    kernel.click("Stop")
    assert (run.wait().status, "Half" in run.text) == ("error", True)
    kernel.settle()
    assert "Here again." in kernel.run("%agent And now?").text
    assert (len(agent.received("session/cancel")), agent.openings) == (1, openings)
    assert "The user stopped this turn" in agent.prompts[1]


def test_a_call_that_it_gives_up_on_is_withdrawn_or_else_not_run_twice(world, agent, gate):
    kernel = agent.kernel("--timeout", "1")
    slow = run_python(f"runs.append(1)\n{gate.code}\n6 * 7")

    def retry(seen):
        if seen.results[-1] != "Timed out.":
            return "Done."
        gate.wait()
        gate.open()
        return slow

    agent.model.add(run_python("runs.append(0)"), "I gave up.")
    assert "it was withdrawn" in kernel.run("%agent Go.").text
    agent.model.add(slow, retry)
    kernel.run("%consent mode allow\n%agent Go on.")
    assert kernel.value("runs") == [1]
    assert "It was not run again.]\n42" in agent.model.requests[-1].results[-1]


def test_a_question_that_it_gives_up_on_makes_way_for_the_next(world, agent):
    kernel = agent.kernel("--timeout", "1")
    agent.model.add(call("shell", command="touch a"), call("inspect", name="runs"), "Done.")
    kernel.run("%%agent --var r\nGo.")
    assert kernel.value("[c.result[:21] for c in r.tool_calls]")[0] == "This call did not run"
    assert kernel.value("[c.decision for c in r.tool_calls]") == [None, "allow"]


def test_its_own_call_cannot_be_edited_and_its_answer_has_a_limit(world, agent):
    kernel = agent.kernel()
    agent.model.add(call("shell", command="touch a"), "x" * 200)
    kernel.run("%config Providers.max_response_bytes = 100")
    kernel.run("%%agent --bg\nGo.")
    card = world.card()
    edit = f"kernel_ext.answer({card.id!r}, arguments={{'command': 'touch b'}})"
    assert "cannot be edited" in kernel.fail(edit).error
    assert "max_response_bytes" in kernel.fail("%consent deny\n%session attach").error


def test_replay_runs_its_code_again_with_no_agent(world, agent):
    kernel = agent.kernel()
    agent.model.add(run_python("runs.append(1)"), call("shell", command="echo >> made"), "Done.")
    kernel.run("%consent mode allow")
    kernel.run("%%agent\nGo.", "cell")
    world.cli("stop")
    run = kernel.run("%%agent --replay\nGo.", "cell")
    assert "Not repeated: mine_execute." in run.text
    assert (kernel.value("runs"), (world.work / "made").read_text()) == ([1, 1], "\n")
    assert world.agent_processes() == []


def test_typed_answers_and_children_have_agents_of_their_own_that_end_with_them(world, agent):
    kernel = agent.kernel()
    agent.model.add("many", "7", run_python("result = item * 2"), "Doubled.")
    kernel.run("%consent mode allow")
    kernel.run("n = kernel_ext.ask('/how many?', returns=int).value")
    kernel.run("doubled = kernel_ext.delegate('Double it.', map=[21]).value")
    assert kernel.value("n, doubled") == (7, [42])
    assert "give_up" in agent.model.requests[-1].body["tools"]
    assert agent.openings == ["new", "new"]
    agent.await_end()


@pytest.mark.parametrize("step", [run_python("1"), call("peek", command="true")])
def test_a_runaway_is_stopped_at_the_step_limit(agent, step):
    kernel = agent.kernel()
    agent.model.add(lambda seen: step)
    run = kernel.fail("%consent mode allow\n%config Agent.max_steps = 3\n%agent Go.")
    assert "step limit" in run.error
    assert kernel.value("len(kernel_ext.outcome().tool_calls)") == 3


def test_a_secret_is_neither_sent_nor_stored(world, agent):
    world.variables["SOME_API_KEY"] = secret = "sk-abcdefghijklmnop1234"
    kernel = agent.kernel()
    cut_in_two = call("peek", command=f"echo $SOME_API_KEY # {'x' * 162} {secret}")
    agent.model.add(cut_in_two, call("shell", command=f"echo {secret}"), "No.")
    agent.model.add(Say(f"It is {secret}.", chunk=3))
    run = kernel.run(f"%agent Is it {secret}?")
    assert secret[:12] not in run.text + str(agent.prompts) + str(world.events())
    assert "stands in for a secret" in agent.prompts[1]
