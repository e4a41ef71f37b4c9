"""Stopping a task, and leaving the extension."""

import threading

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say, run_python
from tests.support.kernels import until

ENDLESS = """import time
print('so far'.upper())
open('running', 'w').close()
while True: time.sleep(0.01)"""


def test_an_interrupt_stops_a_stream_and_keeps_its_text(kernel, model):
    model.add(Say("Half an answer", gate=threading.Event(), gate_at=7), "Next.")
    run = kernel.start("%%agent --var o\ngo")
    kernel.sees("Half an")
    kernel.interrupt()
    assert run.wait().reply["ename"] == "KeyboardInterrupt"
    assert "Half an" in run.text
    assert "Traceback" not in run.text
    kernel.settle()
    assert kernel.value("o.status, o.text") == ("cancelled", "Half an")
    assert "Next." in kernel.run("%agent more").text


def test_an_interrupt_stops_running_code_and_keeps_its_output(kernel, model):
    model.add(run_python(ENDLESS))
    kernel.run("%consent mode allow")
    run = kernel.start("%%agent --var o\ngo")
    kernel.sees("SO FAR")
    kernel.interrupt()
    assert run.wait().status == "error"
    kernel.settle()
    assert kernel.value("o.status") == "cancelled"
    assert "SO FAR" in kernel.value("o.tool_calls[0].result")
    assert len(model.requests) == 1


def test_an_interrupt_takes_the_card_away(world, kernel, model):
    model.add(run_python("1"))
    run = kernel.start("%agent go")
    kernel.button("Allow")
    kernel.interrupt()
    run.wait()
    assert world.cards() == []


def test_the_stop_button_cancels(kernel, model):
    model.add(Say("Never", gate=threading.Event()))
    run = kernel.start("%agent go")
    kernel.sees("Thinking")
    kernel.click("Stop")
    assert "cancelled" in run.wait().error


def test_interrupting_attach_only_stops_the_waiting(world, kernel, model):
    gate = threading.Event()
    model.add(Say("Going on.", gate=gate, gate_at=5))
    kernel.run("%%agent --bg\ngo")
    run = kernel.start("%session attach")
    until(lambda: run.has_widget)
    kernel.interrupt()
    assert "work goes on" in run.wait().text
    gate.set()
    until(lambda: "Going on." in run.text)


def test_cancelling_from_a_terminal_stops_the_running_code(world, kernel, model):
    model.add(run_python(ENDLESS))
    run = kernel.start("%consent mode allow\n%agent go")
    until((world.work / "running").exists)
    assert world.cli("cancel").returncode == 0
    assert "cancelled" in run.wait().error
    kernel.settle()
    assert "SO FAR" in kernel.value("kernel_ext.outcome().tool_calls[0].result")


def test_unloading_leaves_nothing_behind_and_ends_no_task(world, model):
    footprint = """(
        sorted(t.name for t in threading.enumerate()),
        sorted(c.raddr or c.laddr or '' for c in psutil.Process().net_connections('unix')),
        {kind: sorted(names) for kind, names in ip.magics_manager.magics.items()},
        {event: len(hooks) for event, hooks in ip.events.callbacks.items()},
        len(ip.input_transformers_cleanup), len(ip.Completer.custom_matchers),
        [type(c).__name__ for c in ip.configurables if 'kernel_ext' in type(c).__module__],
        ip.kernel.shell_handlers['comm_open'].__qualname__,
    )"""
    kernel = world.kernel(load=False)
    kernel.run("import threading, psutil, ipywidgets; ip = get_ipython()")
    before = kernel.value(footprint)
    model.add(run_python("x = 1"), "Done.")
    kernel.run("%load_ext kernel_ext")
    kernel.run("%%agent --bg\ngo")
    kernel.button("Allow")
    kernel.run("%consent")
    kernel.run("%unload_ext kernel_ext")
    assert kernel.value(footprint) == before
    assert kernel.widgets == {}
    assert len(world.request(p.ListCards())) == 1
    assert "1 open card" in kernel.run("%load_ext kernel_ext").text
    kernel.run("%reload_ext kernel_ext")
    run = kernel.start("%session attach")
    kernel.click("Allow")
    assert "Done." in run.wait().text
    assert kernel.value("x") == 1
