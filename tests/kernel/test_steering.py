"""An edit, a revoke, a stop and a rerun each act when they are made."""

import signal
import threading

import pytest

from kernel_ext.testing import Say, run_python
from tests.support.children import each_runs
from tests.support.kernels import until


def test_an_edited_card_is_allowed_only_by_an_answer_that_names_the_text(world, kernel, model):
    model.add(run_python("ran = 'theirs'"), "Done.")
    background = kernel.run("%%agent --bg\nGo.")
    kernel.type_over("ran = 'mine'")
    assert "has been edited" in kernel.fail("%consent allow").error
    assert "has been edited" in kernel.fail("kernel_ext.answer(kernel_ext.cards()[0])").error
    assert "still wait for your click" in kernel.run("%consent mode allow").text
    assert "ran = 'mine'" in world.cli("allow", world.card().id).stdout
    until(lambda: "Done." in background.text)
    assert kernel.value("ran") == "mine"


def test_an_edit_outlives_the_kernel_and_the_host(world, kernel, model):
    model.add(run_python("ran = 'theirs'"), "Done.")
    kernel.start("%%agent\nGo.", "c")
    kernel.type_over("ran = 'mine'")
    world.kill_host()
    kernel.restart(kill=True)
    kernel.run("%load_ext kernel_ext")
    run = kernel.start("%%agent\nGo.", "c")
    kernel.click("Allow")
    assert "Edited before it ran" in run.wait().text
    assert kernel.value("ran") == "mine"


@pytest.mark.parametrize("command", ["%consent revoke", "# Enough.\n%consent mode deny"])
@pytest.mark.parametrize("moment", ["streaming", "code running"])
def test_taking_consent_back_acts_at_any_moment(world, kernel, model, gate, command, moment):
    streaming = threading.Event()
    second = Say(calls=run_python("ran = True").calls, gate=streaming)
    model.add(run_python(gate.code), second, "Done.")
    run = kernel.start("%%agent\nGo.")
    kernel.click("Always allow")
    gate.wait()
    if moment == "streaming":
        gate.open()
        until(lambda: len(model.requests) == 2)
    taking_back = kernel.start(command)
    until(lambda: {"Revoked", "ModeSet"} & {event["type"] for event in world.events()})
    gate.open()
    streaming.set()
    if "revoke" in command:
        world.cli("deny", world.card().id)
    assert "Denied" in run.wait().text
    assert taking_back.wait().status == "ok"
    assert not kernel.value("'ran' in globals()")


@pytest.mark.parametrize("command", ["revoke", "mode deny"])
def test_an_approval_that_waits_for_a_busy_kernel_is_taken_back_too(
    world, kernel, model, gate, command
):
    streaming = threading.Event()
    model.add(run_python("1"), Say(calls=run_python("ran = True").calls, gate=streaming), "Done.")
    background = kernel.run("%%agent --bg\nGo.")
    kernel.click("Always allow")
    until(lambda: len(model.requests) == 2)
    kernel.start(gate.code)
    gate.wait()
    streaming.set()
    until(lambda: [event["type"] for event in world.events()].count("Offered") == 2)
    kernel.sees("True")  # so the kernel has queued this step ahead of the command
    kernel.start(f"%consent {command}")
    until(lambda: any(event["type"] == "Lapsed" for event in world.events()))
    gate.open()
    if command == "revoke":
        world.cli("deny", world.card().id)
    until(lambda: "Done." in background.text)
    assert not kernel.value("'ran' in globals()")


def test_modes_that_were_queued_end_in_the_order_of_their_cells(world, kernel, model, gate):
    model.add(run_python(gate.code), "Done.")
    kernel.start("%%agent\nGo.")
    kernel.click("Allow")
    gate.wait()
    kernel.start("x = 1\n%consent mode allow")
    kernel.start("%consent mode deny")
    until(lambda: any(event["type"] == "ModeSet" for event in world.events()))
    gate.open()
    assert "`deny`" in kernel.run("%consent mode").text


def test_mode_deny_in_a_new_kernel_reaches_a_run_that_outlived_the_old(world, kernel, model, gate):
    model.add(each_runs(f"open(f'ran-{{item}}', 'w')\n{gate.code}"))
    kernel.run("%consent mode allow\nkernel_ext.delegate('Go.', map=[1, 2], parallel=1, bg=True)")
    gate.wait()
    kernel.restart()
    kernel.run("%load_ext kernel_ext\n%consent mode deny")
    gate.open()
    assert "1 completed, 1 failed" in kernel.fail("%session attach").text
    assert not (world.work / "ran-2").exists()


@pytest.mark.parametrize("magic", ["%%agent", "%%agent --bg"])
def test_stop_ends_a_running_step_and_the_model_is_not_asked_again(kernel, model, gate, magic):
    model.add(run_python(f"print('so far')\n{gate.code}\nfinished = True"), "Never said.")
    run = kernel.start(f"{magic} --var r\nGo.")
    kernel.click("Allow")
    gate.wait()
    kernel.click("Stop")
    until(lambda: "Stopped" in run.text and run.done)
    kernel.settle()
    assert (kernel.value("'finished' in globals()"), len(model.requests)) == (False, 1)
    assert kernel.value("r.tool_calls[0].result").startswith("so far")
    assert kernel.value("r.to_dict() == kernel_ext.outcome(r.id).to_dict()")


def test_stop_ends_a_program_that_the_step_waits_for(world, kernel, model):
    model.add(run_python("import os\nfor _ in 'ab': os.system('touch began; sleep 600')"))
    run = kernel.start("%%agent\nGo.")
    kernel.click("Allow")
    until((world.work / "began").exists)
    kernel.click("Stop")
    assert "Stopped" in run.wait().text


def test_a_step_that_outlasts_a_stop_is_not_called_stopped(world, kernel, model, gate):
    deaf = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
    model.add(run_python(f"{deaf}\n{gate.code}"))
    run = kernel.start("%%agent\nGo.")
    kernel.click("Allow")
    gate.wait()
    kernel.click("Stop")
    until(lambda: any(event["type"] == "Ended" for event in world.events()))
    gate.open()
    assert "this step ran to its end" in run.wait().text


def test_an_edited_cell_keeps_the_record_of_what_it_began_before(kernel, model):
    model.add(run_python("old = 1"), "Old.", run_python("new = 1"), "New.")
    kernel.start("%%agent\nAdd ten.", "c")
    kernel.button("Allow")
    rerun = kernel.start("%%agent\nAdd twenty.", "c")
    until(lambda: rerun.has_widget)
    kernel.click("Always allow")
    places = [rerun.wait().text.index(text) for text in ("before it was edited", "Old.", "New.")]
    assert places == sorted(places)


def test_notebooks_that_are_known_only_by_their_folder_share_nothing(world, model):
    model.add("One.", "Two.")
    for prompt in ("The first.", "The second."):
        world.kernel(".").run(f"%agent {prompt}")
    assert "The first." not in str(model.requests[-1].messages)


def test_the_model_learns_that_a_prompt_was_stopped_and_what_it_had_said(kernel, model):
    model.add(Say("I will drop them. More.", gate=threading.Event(), gate_at=17), "Ten.")
    run = kernel.start("%agent Delete the outliers")
    kernel.sees("I will drop them.")
    kernel.click("Stop")
    run.wait()
    kernel.settle()
    kernel.run("%agent How many rows?")
    first, said, second = (message["content"] for message in model.requests[-1].messages[1:])
    assert first.endswith("Delete the outliers")
    assert said.startswith("I will drop them.\n\n[The user stopped this turn")
    assert second.endswith("How many rows?")


@pytest.mark.parametrize("source", ["%%agent\nAdd ten.", "%agent Add ten."])
def test_running_a_blocked_cell_again_attaches(kernel, model, source):
    model.add(lambda seen: "Added." if seen.results else run_python("total += 10"))
    kernel.run("total = 0")
    kernel.start(source, "c")
    kernel.button("Allow")
    reruns = [kernel.start(source, "c") for _ in range(2)]
    until(lambda: all(run.has_widget for run in reruns))
    kernel.click("Always allow")
    assert [run.wait().text.count("Added.") for run in reruns] == [1, 1]
    assert (kernel.value("total"), len(model.requests)) == (10, 2)
    kernel.run(source, "c")
    assert kernel.value("total") == 20


def test_running_a_blocked_run_again_attaches(world, kernel, model):
    model.add(each_runs("print('.', file=open('ran', 'a'))"))
    kernel.start("%%delegate\nGo.", "c")
    kernel.button("Allow")
    again = kernel.start("%%delegate\nGo.", "c")
    until(lambda: again.has_widget)
    kernel.click("Allow for this run")
    assert "1 completed" in again.wait().text
    assert (world.work / "ran").read_text() == ".\n"


@pytest.mark.parametrize("then", ["thawed", "killed"])
def test_a_prompt_that_was_interrupted_at_a_frozen_host_never_runs(world, kernel, model, then):
    model.add(lambda seen: "Done." if seen.results else run_python("ran = True"))
    kernel.run("%consent mode allow\n%session")
    (host := world.host()).suspend()
    try:
        run = kernel.start("print('asking', flush=True)\n%agent Go.")
        until(lambda: run.text)
        until(lambda: threading.Event().wait(1.2) or run.done or kernel.interrupt())  # by hand
    finally:
        host.send_signal(signal.SIGCONT if then == "thawed" else signal.SIGKILL)
    kernel.settle()
    assert "idle" in kernel.run("%session").text
    assert {event["status"] for event in world.events() if "status" in event} <= {"cancelled"}
    assert not kernel.value("'ran' in globals()")


def test_where_clicks_cannot_be_served_a_card_is_a_prompt_that_says_why(kernel, model):
    model.add(run_python("6 * 7"), "Done.")
    stdin = kernel.client.stdin_channel
    kernel.run(
        "from kernel_ext.kernel.execution import blocking\n"
        "blocking.Pump = lambda kernel, Pump=blocking.Pump: Pump(object())"
    )
    run = kernel.start("%%agent\nGo.")
    assert "Allow?" in stdin.get_msg(timeout=45)["content"]["prompt"]
    until(lambda: "Buttons cannot work" in run.text and "│ 6 * 7" in run.text)
    kernel.client.input("y")
    assert "42" in run.wait().text
    assert not kernel.widgets


def test_a_view_that_fails_falls_back_to_text(world, kernel, model):
    model.add(run_python("6 * 7"), "Done.")
    kernel.run("from kernel_ext_widgets import cards\ncards.CardView = None")
    run = kernel.start("%%agent\nGo.")
    until(lambda: "run `%consent allow" in run.text)
    assert ("The live view failed" in run.text, "│ 6 * 7" in run.text) == (True, True)
    kernel.start("%consent allow")
    assert "42\nDone." in run.wait().text
