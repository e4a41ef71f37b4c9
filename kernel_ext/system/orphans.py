"""Ending the processes that a host or a child's kernel started, however far they have forked.

An orphan cannot be found through its parent, so we mark it by an inherited environment variable.
On a Jupyter server this file runs as a program beside the kernel, so it imports nothing of ours.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

CHILD_VARIABLE = "KERNEL_EXT_CHILD"
_TICK_SECONDS = 0.2


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def family(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [psutil.Process(pid), *descendants(pid)]
    return []


def kill_marked(variable: str, mark: str, known: Sequence[psutil.Process] = ()) -> None:
    """Kill the known processes, those whose `variable` is `mark`, and all they fork meanwhile."""
    for _ in range(100):
        found = [process for process in (*known, *_marked(variable, mark)) if _lives(process)]
        if not found:
            return
        known = list(set(found))  # a process loses its variables some time before it has ended
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def _marked(variable: str, mark: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid != os.getpid() and process.environ().get(variable) == mark:
                found.append(process)
    return found


def _status(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        if process.is_running():
            return process.status()
    return psutil.STATUS_DEAD


def _lives(process: psutil.Process) -> bool:
    return _status(process) not in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE)


def watch_kernel(kernel: psutil.Process, mark: str, stall_seconds: float) -> None:
    """Kill the kernel and all that it started, once it has ended or been stopped for too long.

    A server does not relay heartbeats, so the host cannot tell a stopped kernel from a busy one.
    """
    stopped = 0.0
    while _lives(kernel) and not 0 < stall_seconds <= stopped:
        time.sleep(_TICK_SECONDS)
        stopped = stopped + _TICK_SECONDS if _status(kernel) == psutil.STATUS_STOPPED else 0.0
    kill_marked(CHILD_VARIABLE, mark, [kernel])


if __name__ == "__main__":
    watch_kernel(psutil.Process(int(sys.argv[1])), sys.argv[2], float(sys.argv[3]))
