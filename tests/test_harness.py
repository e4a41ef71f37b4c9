"""The suite's own means: warnings that fail a test, and forks that pass for cold processes."""

import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import psutil
import pytest

from tests.support.kernels import until
from tests.support.world import is_gone

ROOT = Path(__file__).parents[1]
# A function that our code calls has been deprecated.
DEPRECATION = """
import os, psutil, warnings
from kernel_ext.system import processes

def deprecated(pid, real=psutil.Process):
    warnings.warn("this will go", DeprecationWarning, stacklevel=2)
    return real(pid)

psutil.Process, real = deprecated, psutil.Process
try:
    processes.process_of(os.getpid())
finally:
    psutil.Process = real
"""
SURROUNDINGS = """(
    os.getcwd(), os.environ["MARK"], sys.path, sys.argv[:2], os.getpgrp() == os.getpid(),
    psutil.Process().environ()["MARK"], psutil.Process().cmdline()[:4],
)"""


def test_a_warning_that_is_attributed_to_our_code_is_an_error_here():
    with pytest.raises(DeprecationWarning, match="this will go"):
        exec(DEPRECATION, {})
    with pytest.raises(UserWarning):
        warnings.warn("from a test", stacklevel=1)


def test_such_a_warning_in_a_kernel_fails_the_test(tmp_path):
    (tmp_path / "test_it.py").write_text(f"def test_it(kernel): kernel.run({DEPRECATION!r})")
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", tmp_path / "test_it.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "1 passed, 1 error" in done.stdout) == (1, True), done.stdout
    assert "processes.py" in done.stdout.partition("Our code caused a warning")[2]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has templates")
def test_a_forked_kernel_finds_itself_where_a_cold_one_does(world):
    forked, cold = (
        world.kernel(load=False, variables={"MARK": "mine", "TEST_START": start})
        for start in ("warm", "cold")
    )
    for kernel in (forked, cold):
        kernel.run("import os, psutil, sys")
    assert forked.value(SURROUNDINGS) == cold.value(SURROUNDINGS)
    assert [each.value("os.getpid()") for each in (forked, cold)] == [forked.pid, cold.pid]
    assert [each.value("os.getppid()") == os.getpid() for each in (forked, cold)] == [False, True]


@pytest.mark.parametrize("victim", ["stand-in", "fork"])
def test_a_fork_and_its_stand_in_end_together(kernel, victim):
    stand_in, fork = kernel.manager.provisioner.process, psutil.Process(kernel.pid)
    (fork if victim == "fork" else stand_in).kill()
    assert stand_in.wait() == -signal.SIGKILL
    until(lambda: is_gone(fork))
