"""Other projects' private names are used in one package, and its probe knows them all."""

import ast
import inspect
from pathlib import Path

import pytest

import kernel_ext
from kernel_ext.kernel.compat import probe
from kernel_ext.kernel.compat.inbox import Pump

ROOT = Path(kernel_ext.__file__).parent
OF_PYTHON_AND_PANDAS = {"_current_frames", "_exit", "_asdict", "_fields", "_replace"}
OF_PYTHON_AND_PANDAS |= {"_metadata", "_accessors", "_ndarray", "_pa_array"}
OF_POLARS = {"_ldf"}
# A kernel without these lacks nothing.
OPTIONAL = {"_asyncio_runner", "_flush_pending", "_shell_socket"}
OUR_OWN = {"_dispatch", "_ended", "_keep", "_resolve", "_row", "_task"}


def private_names(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(ast.Name("self")):
                continue
            case ast.Attribute(attr=name) | ast.Call(
                ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]
            ) if name.startswith("_") and not name.endswith("_"):
                yield name


def names_in(files):
    return {name for file in files for name in private_names(file.read_text())}


def test_private_names_are_used_in_compat_alone():
    outside = (file for file in ROOT.rglob("*.py") if file.parent.name != "compat")
    assert names_in(outside) == OF_PYTHON_AND_PANDAS | OF_POLARS | OUR_OWN


def test_the_probe_looks_for_each_of_them():
    listed = {path.rpartition(".")[2] for paths in probe.NEEDS.values() for path in paths.split()}
    by_pump = set(private_names(inspect.getsource(Pump.__init__).strip()))
    used = names_in((ROOT / "kernel" / "compat").glob("*.py"))
    assert len(used) > 10
    assert used - listed - by_pump == OPTIONAL


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("pass", "ok   A trial kernel has every private name"),
        ("del asyncio.tasks._leave_task", "does not support `await` in the agent's code"),
        ("inbox.Pump.__init__ = lambda _, kernel: kernel._gone", "not support buttons while"),
        ("os._exit(1)", "FAIL A trial kernel failed"),
    ],
)
def test_doctor_reports_what_a_real_kernel_lacks(world, tmp_path, damage, said):
    startup = tmp_path / "ipython" / "profile_default" / "startup"
    startup.mkdir(parents=True)
    imports = "import asyncio, os\nfrom kernel_ext.kernel.compat import inbox"
    (startup / "damage.py").write_text(f"{imports}\n{damage}")
    world.variables.pop("PYTEST_CURRENT_TEST", None)  # or ipykernel leaves descriptors alone
    assert said in world.cli("doctor").stdout
