"""Cards, and the ways to answer them."""

import json
import threading

from kernel_ext.testing import Say, call, run_python
from tests.support.kernels import until

DECISIONS = "[(c.decision, c.decided_by) for c in kernel_ext.outcome().tool_calls]"


def test_a_click_runs_the_code_while_run_all_waits_behind(kernel, model):
    model.add(run_python("df = 6 * 7"), "It is 42.")
    kernel.run("df = 0")
    run, queued = kernel.start("%%agent\nWhat?"), kernel.start("print(df)", pause=0)
    kernel.sees("jupyter agent allow")
    assert not queued.done
    kernel.click("Allow")
    assert queued.wait().text == "42\n"
    assert run.wait().status == "ok"
    assert "df = 6 * 7" in run.text
    assert model.requests[1].results == ["df = 42\n[This changed existing variables:]\ndf: 0 → 42"]


def test_a_denial_takes_its_reason_to_the_model(world, kernel, model):
    model.add(run_python("ran = 1"), "Understood.")
    run = kernel.start("%agent go")
    world.card()
    kernel.start("%consent deny --reason don't spend $5 on {this}, ok?").wait()
    assert run.wait().status == "ok"
    assert model.requests[1].results[0].endswith("don't spend $5 on {this}, ok?")
    assert kernel.value("'ran' in dir()") is False
    assert kernel.value(DECISIONS) == [("deny", "user")]


def test_a_lone_consent_cell_answers_one_card_only(world, kernel, model):
    model.add(run_python("a = 1"), run_python("b = 1"), "Done.")
    run = kernel.start("%agent go")
    first = world.card()
    lone = kernel.start("%consent allow")
    until(lambda: [card for card in world.cards() if card != first])
    kernel.start("%session cancel")
    assert run.wait().status == "error"
    assert lone.text == "Allowed.\n"
    kernel.settle()
    assert kernel.value("'a' in dir(), 'b' in dir()") == (True, False)


def test_a_program_may_answer_a_new_card_faster_than_a_hand_could(kernel, model):
    model.add(run_python("6 * 7"), "Done.")
    run = kernel.start("%agent go")
    kernel.button("Allow")
    kernel.start("%consent allow", pause=0)
    assert "Done." in run.wait().text
    assert model.requests[1].results == ["42"]


def test_a_consent_cell_further_down_in_run_all_keeps_its_place(kernel, model):
    arrived = threading.Event()
    model.add(Say(calls=run_python("ran = 1").calls, gate=arrived), "Done.")
    run = kernel.start("%agent go")
    until(lambda: model.requests)
    later = kernel.start("%consent mode allow", pause=0)
    kernel.send("kernel_info_request", {}).wait()  # messages are read in order
    arrived.set()
    kernel.click("Deny")
    later.wait()
    assert (run.wait().status, kernel.value("'ran' in dir()")) == ("ok", False)


def test_always_covers_that_tool_until_it_is_revoked(world, kernel, model):
    model.add(run_python("1"), run_python("2"), "Done.", run_python("3"), "Done.")
    run = kernel.start("%agent go")
    kernel.click("Always allow")
    run.wait()
    assert kernel.value(DECISIONS) == [("always", "user"), ("allow", "rule")]
    assert "run_python" in kernel.run("%consent rules").text
    kernel.run("%consent revoke run_python")
    assert "run_python" not in kernel.run("%consent rules").text
    kernel.start("%agent again")
    assert world.card().arguments == {"code": "3"}


def test_exactly_the_edit_runs_and_the_model_is_told(world, kernel, model):
    model.add(run_python("x = 1"), "Done.")
    kernel.run("%%agent --bg\ngo")
    world.card()
    kernel.run("[card] = kernel_ext.cards()\nkernel_ext.answer(card, arguments={'code': 'x = 2'})")
    kernel.run("%session attach")
    assert kernel.value("x, kernel_ext.outcome().tool_calls[0].arguments") == (2, {"code": "x = 2"})
    assert "edited" in model.requests[1].results[0]
    assert "already answered" in kernel.fail("%consent allow {card.id}").text


def test_a_question_is_asked_whatever_the_mode(world, kernel, model):
    model.add(call("ask_user", question="Which?", options=["a", "b"]), "Thanks.")
    kernel.run("%consent mode allow")
    kernel.run("%%agent --bg\ngo")
    card = world.card()
    assert "is a question" in kernel.fail("%consent allow").text
    kernel.run(f'%consent answer {card.id} {{"pick": "b"}}')
    kernel.run("%session attach")
    assert model.requests[1].results == ['{"pick": "b"}']


def test_a_date_is_an_answer_though_it_looks_like_an_id(world, kernel, model):
    model.add(call("ask_user", question="From when?"), "Thanks.")
    kernel.run("%%agent --bg\ngo")
    assert "answer is missing" in kernel.fail(f"%consent answer {world.card().id}").text
    kernel.run("%consent answer 20240101\n%session attach")
    assert model.requests[1].results == ["20240101"]


def test_a_mode_answers_the_open_card_and_the_later_ones(world, kernel, model):
    model.add(
        Say(calls=[call("run_python", code="a = 1"), call("run_python", code="b = 1")]), "No."
    )
    kernel.run("%%agent --bg\ngo")
    world.card()
    kernel.run("%consent mode deny")
    kernel.run("%session attach")
    assert kernel.value(DECISIONS) == [("deny", "mode")] * 2


def test_consent_shows_a_card_that_can_be_clicked_in_a_new_kernel(world, kernel, model):
    model.add(run_python("x = 5"), "Done.")
    kernel.run("%%agent --bg\ngo")
    world.card()
    kernel.restart()
    kernel.run("%load_ext kernel_ext")
    run = kernel.run("%consent")
    kernel.click("Allow")
    until(lambda: "Done." in run.text)
    assert kernel.value("x") == 5
    assert "variables and imports are gone" in json.dumps(model.requests[-1].messages)


def test_a_new_page_gets_the_card_under_its_cell_and_keeps_the_widget(world, kernel, model):
    model.add(run_python("x = 5"), "All done.")
    kernel.start("%%agent\ngo", cell="asking")
    kernel.button("Allow")
    kernel.new_page()
    other = kernel.start("1 + 1", cell="other")
    until(lambda: other.has_widget)
    kernel.click("Allow")
    other.wait()
    kernel.sees("All done.")


def test_in_a_batch_run_a_card_fails_the_turn_at_once(world, model):
    model.add(run_python("x = 1"), run_python("x = 2"), "Done.")
    kernel = world.kernel(batch=True)
    assert "%consent mode allow" in kernel.fail("%agent go").text
    assert "Done." in kernel.run("%consent mode allow\n%agent go").text
    assert (kernel.value("x"), kernel.widgets) == (2, {})


def test_in_a_batch_run_attach_stops_at_a_card(world, model):
    model.add(run_python("x = 1"), "Done.")
    kernel = world.kernel(batch=True)
    kernel.run("%%agent --bg --var o\ngo")
    assert "waits on a card" in kernel.run("%session attach").text
    assert "x = 1" in kernel.run("%consent").text
    kernel.run("%consent allow")
    assert "Done." in kernel.run("%session attach").text
    assert kernel.value("o.status, x") == ("completed", 1)


def test_the_rest_of_a_click_on_a_closed_card_brings_no_warning(kernel, model):
    model.add(run_python("1"), "Done.")
    run = kernel.start("%agent Go.")
    button = kernel.click("Allow")
    run.wait()
    until(lambda: button not in kernel.widgets)
    data = {"method": "update", "state": {"value": True}, "buffer_paths": []}
    late = [kernel.send("comm_msg", {"comm_id": id, "data": data}) for id in (button, "another")]
    until(lambda: "No such comm: another" in late[1].text)
    assert button not in late[0].text + late[1].text
