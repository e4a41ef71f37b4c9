"""Python may raise an interrupt after any call, so each such place is tried in a real kernel."""

import signal

import pytest

from kernel_ext.testing import run_python
from tests.support.kernels import until

# While `armed`, the main thread gets a real SIGINT at the first place that has not had one yet.
# The places are in our code and in the locks that it uses. ipykernel's own are left out: an
# interrupt in its `Thread.is_alive()` garbles the kernel's output, with or without us.
SABOTEUR = """
import concurrent.futures._base, signal, sys, threading
from kernel_ext.ipc import connection
from kernel_ext.kernel import interrupts
from kernel_ext.kernel.client import host
from kernel_ext.kernel.compat import patches
from kernel_ext.kernel.display import painter
from kernel_ext.kernel.execution import blocking, executor, tools
from kernel_ext.kernel.following import follower
from kernel_ext.kernel.steps import authors, redirect, relay, runner, streams

executor._RESTART_SECONDS = 0  # no restart is coming
tried, hit = set(), None
modules = [follower, blocking, painter, host, executor, connection, interrupts]
modules += [tools, runner, patches, redirect, streams, relay, authors]
ours = {module.__file__ for module in modules}
locks = {threading.__file__, concurrent.futures._base.__file__}

def watch(frame, event, function):
    global hit
    if event in ("call", "c_return"):
        caller = frame
        while (file := caller.f_code.co_filename) in locks:
            caller = caller.f_back
        place = file, caller.f_lineno, frame.f_code.co_name, frame.f_lineno, event
        if file in ours and place not in tried:
            tried.add(hit := place)
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

def armed(magic, line):
    global hit
    hit = None
    sys.setprofile(watch)
    try:
        get_ipython().run_line_magic(magic, line)
    finally:
        sys.setprofile(None)

shows_errors = get_ipython().showtraceback
"""


@pytest.mark.timeout(600)  # a turn for each of hundreds of places
@pytest.mark.parametrize(("magic", "line"), [("agent", "go"), ("session", "list")])
def test_an_interrupt_at_any_place_ends_the_cell_and_leaves_the_kernel_whole(
    kernel, model, magic, line
):
    model.add(lambda seen: "Done." if seen.results else run_python("print('ran')"))
    kernel.run("%consent mode allow\n%agent warm up")
    kernel.run(SABOTEUR)
    while True:
        run = kernel.start(f"armed({magic!r}, {line!r})").wait()
        kernel.settle()
        if not (place := kernel.value("hit")):
            break
        assert run.reply.get("ename") == "KeyboardInterrupt", (place, run.text)
        assert kernel.value("get_ipython().showtraceback == shows_errors"), place
        until(lambda: not kernel.widgets, f"a view is left after {place}")
    assert kernel.value("len(tried)") > 5
    if magic == "agent":
        assert kernel.value("sorted(ours - {place[0] for place in tried})") == []
    kernel.run("%consent mode ask")
    kernel.run("%%agent --bg --var last\ngo")
    kernel.click("Allow")
    until(lambda: kernel.value("'last' in globals() and last.text") == "Done.")


def test_interrupting_again_gets_out_of_a_wait_on_a_frozen_host(world, kernel, model):
    model.add("One.", "Two.")
    kernel.run("%agent one")
    host = world.host()
    host.send_signal(signal.SIGSTOP)
    try:
        run = kernel.start("print('asking')\n%agent two")
        until(lambda: "asking" in run.text)
        # ipykernel sends no reply if one of so many interrupts hits its own code, but it goes idle.
        until(lambda: run.idles or kernel.interrupt(), "the cell is still waiting")
        kernel.settle()
    finally:
        host.send_signal(signal.SIGCONT)
    assert ("Two." in run.text, kernel.value("1 + 1")) == (False, 2)
