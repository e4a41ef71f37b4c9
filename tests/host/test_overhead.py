"""What a plain turn costs, in imports and in events. The benchmarks have its time and memory."""

import os
import subprocess
import sys

import pytest

from kernel_ext.system import processes
from tests.support.kernels import until

pytestmark = pytest.mark.cold

# Python runs this as it starts, in the kernel and in the host.
NOTE_IMPORTS = """
import os, sys

def note(event, arguments):
    if event == "import":
        with open(os.path.join(os.path.dirname(__file__), f"{os.getpid()}.txt"), "a") as file:
            print(arguments[0], file=file)

sys.addaudithook(note)
os.register_at_fork(after_in_child=lambda: [note("import", [name]) for name in list(sys.modules)])
"""
SPARED_THE_HOST = {
    "difflib",
    "html",
    "importlib.metadata",
    "IPython",
    "jsonschema",
    "jupyter_client",
    "jupyter_core",
    "psutil",
    "zmq",
    "kernel_ext.acp.session",
    "kernel_ext.agent.outside",
    "kernel_ext.delegation.kernels.child",
    "kernel_ext.delegation.run",
    "kernel_ext.host.mcp.pool",
    "kernel_ext.outputs.collector",
    "kernel_ext.providers.local.files",
    "kernel_ext.rows.map",
}
SPARED_THE_KERNEL = {
    "anyio",
    "cloudpickle",
    "httpx",
    "jsonschema",
    "kernel_ext.kernel.handoff",
    "kernel_ext.kernel.steps.runner",
    "kernel_ext.kernel.undo",
    "kernel_ext.outputs.collector",
}


@pytest.fixture
def notes(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "sitecustomize.py").write_text(NOTE_IMPORTS)
    return folder


@pytest.fixture
def kernel(world, notes):
    kernel = world.kernel(variables={"PYTHONPATH": str(notes)})
    world.model.add("One.")
    assert "One." in kernel.run("%%agent\nCount.").text
    return kernel


def imported(notes, pid):
    return (notes / f"{pid}.txt").read_text().split()


def test_a_plain_turn_imports_only_what_it_needs(world, kernel, notes):
    in_host, in_kernel = set(imported(notes, world.host().pid)), set(imported(notes, kernel.pid))
    assert "msgspec" in in_host & in_kernel
    assert not SPARED_THE_HOST & in_host
    assert not SPARED_THE_KERNEL & in_kernel


@pytest.mark.skipif(sys.platform != "linux", reason="other systems need psutil for it")
def test_a_process_knows_itself_as_psutil_would():
    assert processes.this_process() == processes.process_of(os.getpid())


def test_a_warm_turn_has_the_host_look_for_no_module(world, kernel, notes):
    """One that is missing would be sought on the disk again each time."""
    before = imported(notes, world.host().pid)
    world.model.add("Two.")
    kernel.run("%%agent\nGo on.")
    assert imported(notes, world.host().pid) == before


def test_a_warm_turn_is_one_request_and_six_events(world, kernel):
    world.model.add("Two.")
    kernel.run("%%agent\nGo on.")
    each = ["Started", "Requested", "Attempted", "Replied", "Ended", "Followed"]
    until(lambda: len(world.events()) >= 2 * len(each))
    assert [event["type"] for event in world.events()] == 2 * each
    assert len(world.model.requests) == 2


def test_what_was_printed_still_stands_above_a_quick_answer(world, kernel):
    world.model.add("Two.")
    hold_back = "import sys; sys.stdout.flush_interval = 600"
    text = kernel.run(f"{hold_back}\nprint('Before.')\n%agent Go on.").text
    assert text.index("Before.") < text.index("Two.")


def test_each_prompt_gets_the_instructions_as_they_are_now(world, kernel):
    for unit in ("metres", "furlongs"):
        (world.work / "AGENTS.md").write_text(f"Use {unit}.")
        world.model.add("Yes.")
        kernel.run("%agent Go on.")
        assert f"Use {unit}." in world.model.requests[-1].body["messages"][0]["content"]


def test_the_live_view_needs_no_lexer_for_prose():
    code = (
        "import sys; from kernel_ext_widgets import live\n"
        "live.preload(); print('pygments.lexers' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
