"""A child's steps, whose outputs are bounded in its kernel and masked in the host."""

import ast
import json
import sys
from pathlib import Path

import pytest

import kernel_ext
from kernel_ext.delegation.kernels.child import SENT
from kernel_ext.testing import call, run_python
from tests.support.children import child_kernels, each_runs
from tests.support.kernels import until

SECRET = "sk-" + "0a1b2c3d4e5f6g7h8i9j" * 8
HUGE = "'x' * 50_000_000"
# Any import of these fails, as it does where they are not installed.
BARE = (
    "import runpy, sys; sys.modules.update(kernel_ext=None, msgspec=None); "
    "runpy.run_module('ipykernel_launcher', run_name='__main__')"
)


@pytest.fixture
def kernel(world):
    world.configure(Consent={"mode": "allow"})
    return world.kernel(variables={"SOME_API_KEY": SECRET})


def results(kernel, model, *steps, options=""):
    model.add(*map(run_python, [*steps, "pass"]), "Done.")
    kernel.run(f"%%delegate --var run {options}\nGo on with {len(model.requests)}.")
    return kernel.value("[call.result for call in run.children[0].tool_calls]")[:-1]


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_the_host_does_not_grow_with_what_a_child_shows(world, kernel, model):
    def peak():
        with open(f"/proc/{world.host().pid}/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) * 1024 for line in status if "VmHWM" in line)

    results(kernel, model)
    before = peak()
    assigned, printed, value, shown, raised, below, _ = results(
        kernel,
        model,
        "data = bytes(50_000_000)",
        f"print({HUGE})",
        HUGE,
        f"display({{'text/html': {HUGE}}}, raw=True)",
        f"raise ValueError({HUGE})",
        f"import os\nos.fdopen(1, 'w', closefd=False).write({HUGE});",
        "import ipywidgets\nipywidgets.Image(value=data)",
    )
    assert peak() - before < 25_000_000
    assert assigned.startswith(r"data = b'\x00")
    for text in (printed, value, raised, below):
        assert "[… 49,99" in text
    assert shown.endswith("MB was too large to keep.]")


def test_no_cut_in_the_childs_kernel_leaves_part_of_a_secret(kernel, model):
    key = "__import__('os').environ['SOME_API_KEY']"
    steps = f"print({key} * 9000)", f"{key} * 9000", f"keys = [{key}] * 30", f"text = {key} * 30"
    *texts, named = results(kernel, model, *steps, "password = 'a1-' * 4")
    assert named == "password = '[masked: password]'"
    for text in texts:
        assert not any(SECRET[at : at + 8] in text for at in range(24)), text


def test_a_childs_kernel_needs_neither_kernel_ext_nor_msgspec(kernel, model, tmp_path):
    folder = tmp_path / "extra" / "kernels" / "bare"
    folder.mkdir(parents=True)
    argv = [sys.executable, "-c", BARE, "-f", "{connection_file}"]
    spec = {"argv": argv, "language": "python", "display_name": "Bare"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    kernel.run(f"%env JUPYTER_PATH={tmp_path / 'extra'}")
    missing, *rest = results(
        kernel, model, "import msgspec", "n = 7 / 2", "!exit 3", options="--kernel bare"
    )
    assert missing.startswith("Line 1: import msgspec\nModuleNotFoundError")
    assert rest == ["n = 3.5", "[Exit status 3.]"]


def test_what_a_child_printed_before_its_kernel_died_is_kept(world, kernel, model):
    flush = "type(sys.stdout).flush(sys.stdout)"  # the kernel's own, which waits until it is sent
    code = f"import os, sys, time\nprint('so far')\n{flush}\nos.mkdir('sent')\ntime.sleep(600)"
    model.add(each_runs(code))
    run = kernel.start("%%delegate --var run\nGo.")
    until((world.work / "sent").exists)
    child_kernels(world)[0].kill()
    run.wait()
    kernel.settle()
    assert kernel.value("run.children[0].tool_calls[0].result") == "so far\n[Cut off.]"


def test_what_is_sent_to_a_childs_kernel_is_python_3_8_and_needs_nothing_else_of_ours():
    root = Path(kernel_ext.__file__).parent
    patterns = (*SENT, "delegation/kernels/installer.py", "system/orphans.py")
    assert all(any(root.glob(pattern)) for pattern in patterns)
    sent = {file for pattern in patterns for file in root.glob(pattern)}
    for file in sent:
        tree = ast.parse(file.read_text("utf-8"), file.name, feature_version=(3, 8))
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kernel_ext"):
                path = root.parent.joinpath(*node.module.split("."))
                paths = [path / alias.name for alias in node.names] if path.is_dir() else [path]
                assert {each.with_suffix(".py") for each in paths} <= sent, file


def test_a_child_that_has_kernel_ext_inspects_as_the_notebook_does(kernel, model):
    model.add(call("inspect", name="item"), "Seen.")
    kernel.run("run = kernel_ext.delegate('Look.', map=[[7, 8]])")
    assert kernel.value("run.children[0].tool_calls[0].result") == "item: list, 2 items\n[7, 8]"
