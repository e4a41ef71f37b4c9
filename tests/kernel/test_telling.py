"""What the user tells an open turn reaches its model once, or the screen says that it did not."""

import json
import threading

import nbformat
import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Fail, Say, call, run_python
from kernel_ext.values.dialogue import WHILE_WORKING
from kernel_ext.values.errors import AgentError
from tests.support.kernels import until

LITERAL = """use {x} and $HOME, "it's" <b>not</b> # a comment?"""
NEVER = "The model never got this"


def dialogue(seen):
    """What follows the prompt in a request."""
    return [(each["role"], each.get("content") or "") for each in seen.messages[2:]]


def roles(seen):
    return [role for role, _ in dialogue(seen) if role != "assistant"]


def held(text):
    return Say(text, gate=threading.Event(), gate_at=3)


def streaming(world, task=1):
    until(lambda: world.host() and world.request(p.Read(task)).draft.text, "nothing streams")


def tell(kernel, text):
    run = kernel.start(f"%session tell {text}")
    until(lambda: "Told turn" in run.text, lambda: run.text)
    return run


def test_messages_during_a_reply_follow_it_and_get_another(world, kernel, model):
    model.add(first := held("It is red."), "Now blue.")
    kernel.run("%config Agent.max_steps = 1")
    run = kernel.start("%%agent --var r\nWhich colour?", "ask")
    kernel.sees("It")
    queued = tell(kernel, LITERAL)
    assert world.cli("tell", 1, "--and", "blue").returncode == 0
    kernel.sees("Waiting to be heard")
    first.gate.set()

    assert (run.wait().status, queued.wait().status) == ("ok", "ok")
    assert queued.text.count("Told turn 1") == 1
    steering = [LITERAL, "--and blue"]
    said = "\n\n".join(f"{WHILE_WORKING} {text}" for text in steering)
    assert dialogue(model.requests[1]) == [("assistant", "It is red."), ("user", said)]
    assert run.text.startswith(f"It is red.\n\nYou: {LITERAL}\n\nYou: --and blue\n\nNow blue.")
    assert not run.has_widget
    assert kernel.value("r.text, r.steering, r.unheard") == ("Now blue.", steering, [])
    assert "You: --and blue" in kernel.run("%outcome").text
    assert "It is red.\n\nYou: use {x}" in kernel.run("%%agent --replay\nWhich colour?").text

    kernel.save()
    for name in ("a.md", "a.json", "a.ipynb", "plain.ipynb --plain"):
        kernel.run(f"%session export {name}")
        assert "and blue" in (world.work / name.split()[0]).read_text()
    model.add("Yes.")
    kernel.run("%agent Sure?")
    assert dialogue(model.requests[2])[1:3] == [("user", said), ("assistant", "Now blue.")]


def test_a_message_during_a_card_or_code_follows_the_result(world, model, gate):
    kernel = world.kernel(variables={"SERVICE_API_KEY": (key := "k3y-0f-the-service-123456")})
    model.add(run_python(gate.code), run_python("x = 2"), "Done.")
    run = kernel.start("%%agent\nGo.", "ask")
    card = world.card()
    world.cli("tell", 1, f"The key is {key}")
    world.cli("allow", "--always", card.id)
    gate.wait()
    world.cli("tell", 1, "Hurry.")
    kernel.sees("You: Hurry.")
    gate.open()

    assert run.wait().status == "ok"
    assert roles(model.requests[1]) == ["tool", "user"]
    assert model.requests[1].prompt.endswith(f"\n\n{WHILE_WORKING} Hurry.")
    assert key not in json.dumps([world.events(), model.requests[1].body, run.text])
    kernel.save()
    kernel.run("%session export plain.ipynb --plain")
    sources = [cell.source for cell in nbformat.read(world.work / "plain.ipynb", 4).cells]
    assert (sources[1], sources[3:5]) == (gate.code, ["> You: Hurry.", "x = 2"])


def test_a_message_outlives_the_host_and_is_taken_once(world, kernel, model):
    model.add(held("Lost."), "Heard.")
    kernel.run("%%agent --bg --var r\nGo.")
    streaming(world)
    again = p.Tell("Be brief.", "ticket", 1)
    world.request(again)
    world.request(again)
    world.kill_host()

    until(lambda: kernel.value("'r' in dir() and r.status == 'completed'"))
    assert world.request(again) == p.Accepted(1)
    assert model.requests[1].prompt.endswith(f"Go.\n\n{WHILE_WORKING} Be brief.")
    assert kernel.value("r.to_dict()['steering']") == ["Be brief."]


def test_a_turn_that_ends_first_shows_the_text_and_keeps_it_from_the_model(world, kernel, model):
    for steps, ending, then in ((9, "cancel", ()), (1, "allow", ()), (9, "allow", [Fail(400)])):
        kernel.run(f"%config Agent.max_steps = {steps}")
        model.add(run_python("1"), *then)
        run = kernel.start("%%agent --var r\nGo.")
        card = world.card()
        tell(kernel, "Too late.")
        world.cli(ending, card.id)
        assert f"You: Too late.\n\n{NEVER}" in run.wait().text
        kernel.settle()
        assert kernel.value("r.steering, r.unheard") == ([], ["Too late."])
    assert NEVER in kernel.run("%outcome").text
    model.add("Fine.")
    kernel.run("%agent Next.")
    assert "Too late." not in json.dumps(model.requests[-1].body)


def test_a_typed_answer_that_a_message_overtakes_is_not_judged(world, kernel, model):
    model.add(first := held("1000"), "many", "7")
    kernel.run("%config Agent.value_retries = 1\n%session")
    run = kernel.start("n = kernel_ext.ask('How many?', returns=int).value")
    until(lambda: model.requests)
    tell(kernel, "In thousands.")
    first.gate.set()
    assert "You: In thousands." in run.wait().text
    assert kernel.value("n") == 7


def test_a_turn_hears_after_its_children_and_they_cannot_be_told(world, kernel, model):
    model.add(call("delegate", tasks=["Count."]), child := held("Three."), "Done.")
    run = kernel.start("%agent Go.")
    until(lambda: len(model.requests) == 2)
    for task, kind in ((2, "run"), (3, "child")):
        refusal = world.cli("tell", task, "Hello.").stderr
        assert f"{task} is a {kind}, and only a turn can be told. Turn 1 hears you" in refusal
    tell(kernel, "Then add one.")
    child.gate.set()
    assert run.wait().status == "ok"
    assert roles(model.requests[2]) == ["tool", "user"]


def test_what_cannot_be_told_is_refused(world, model):
    client = world.client()
    with pytest.raises(AgentError, match="No turn is open"):
        client.request(p.Tell("Hello.", "a"))
    model.add(reply := held("Done."))
    task = client.ask()
    for text, why in ((" \n", "is empty"), ("x" * 20_001, "limit is 20,000")):
        with pytest.raises(AgentError, match=why):
            client.request(p.Tell(text, "b"))
    reply.gate.set()
    assert client.ended(task).steers == []
    for number, why in ((None, "No turn is open"), (task, "Turn 1 has ended"), (9, "no turn")):
        with pytest.raises(AgentError, match=why):
            client.request(p.Tell("Hello.", "c", number))


def test_text_that_leaves_the_field_as_the_turn_ends_is_given_back(kernel, model):
    model.add(reply := held("Done."))
    run = kernel.start("%%agent\nGo.")
    kernel.sees("Don")

    def carriers():
        states = list(kernel.widgets.items())
        return [key for key, state in states if state["_model_name"] == "TextModel"]

    [carrier] = until(carriers)
    reply.gate.set()
    run.wait()
    data = {"method": "update", "state": {"value": '[["t", "One more thing."]]'}}
    kernel.send("comm_msg", {"comm_id": carrier, "data": data})
    until(lambda: "One more thing." in run.text)
    assert "The model never got your message. Turn 1 has ended." in run.text
