"""Shell commands in a step: `!command`, `lines = !command`, aliases and `%pip`.

IPython gives a command a terminal to read from, where one that asks a question waits for ever.
Here a command has neither a terminal nor any input, and the model is told of a status other than 0.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from IPython.utils.text import LSString, SList

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.kernel.steps.relay import Relay

_TIDYING_SECONDS = 0.5
_CALLER = 2  # `$name` is looked up this many frames up: past our method and `Patches.divert`


class Commands:
    def __init__(self, shell: Any, note: Callable[[str], None]) -> None:
        self._shell, self._note = shell, note

    def capture(self, patches: Patches) -> None:
        patches.divert(self._shell, "system", self._system)
        patches.divert(self._shell, "getoutput", self._getoutput)
        if os.name == "posix":
            patches.divert(os, "system", partial(_system_that_stops, os.system))

    def _system(self, cmd: str) -> None:
        status = _run(self._shell.var_expand(cmd, depth=_CALLER), sys.stdout.write)
        self._shell.user_ns["_exit_code"] = status
        self._check(cmd, status)

    def _getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> SList | LSString:
        pieces: list[str] = []
        self._check(cmd, _run(self._shell.var_expand(cmd, depth=_CALLER + depth), pieces.append))
        text = "".join(pieces)
        return SList(text.splitlines()) if split else LSString(text)

    def _check(self, command: str, status: int) -> None:
        if status and getattr(self._shell, "system_raise_on_error", False):
            raise subprocess.CalledProcessError(status, command)
        if status:
            self._note(f"Exit status {status}." if status > 0 else f"Ended by signal {-status}.")


def _system_that_stops(system: Callable[[str], int], command: str) -> int:
    """`os.system` hides an interrupt from its caller, so a loop of commands would run on."""
    status = system(command)
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGINT:
        signal.raise_signal(signal.SIGINT)
    return status


def _run(command: str, write: Callable[[str], object]) -> int:
    """Give the exit status as IPython does: negative for a signal."""
    if command.rstrip().endswith("&"):
        raise OSError("Background processes not supported. Use subprocess.Popen.")
    if os.name != "posix":
        return _run_plainly(command, write)
    with closing(Relay(write)) as relay:
        process = subprocess.Popen(
            [os.environ.get("SHELL") or "sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=relay.descriptor,
            stderr=subprocess.STDOUT,
            env={"PYTHONUNBUFFERED": "1", **os.environ},  # as it would be on a terminal
            start_new_session=True,
        )
        with _ended_with_us(process):
            status = process.wait()
    return 128 - status if status > 128 else status


def _run_plainly(command: str, write: Callable[[str], object]) -> int:
    pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, shell=True, input="", errors="replace", check=False, **pipes)
    write(done.stdout)
    return done.returncode


@contextmanager
def _ended_with_us(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Stop the process if the kernel is interrupted or dies, which its own session never hears."""
    # The guard is a shell that kills the process when its input closes, as when the kernel dies.
    script = f"read line; kill -s KILL -- -{process.pid}"
    with subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True
    ) as guard:
        try:
            yield
        except BaseException:
            _stop(process)
            raise
        finally:
            guard.kill()


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)
            process.wait(_TIDYING_SECONDS)
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
