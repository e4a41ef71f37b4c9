"""Finding and ending what a child's kernel started.

For a kernel on this machine the host does that. Beside a kernel on a server this file runs as
a program of its own, so it imports nothing of ours: psutil comes with ipykernel.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

import psutil

# Orphans cannot be found by their parent, but they inherit this variable.
MARK = "KERNEL_EXT_CHILD"
_TICK_SECONDS = 0.2


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def kill_all(mark: str, known: list[psutil.Process]) -> None:
    """Kill the known processes and those that bear the mark, and what they start meanwhile."""
    for _ in range(100):
        found = [process for process in (*known, *_marked(mark)) if _lives(process)]
        if not found:
            return
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def _marked(mark: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid != os.getpid() and process.environ().get(MARK) == mark:
                found.append(process)
    return found


def _status(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        if process.is_running():
            return process.status()
    return psutil.STATUS_DEAD


def _lives(process: psutil.Process) -> bool:
    return _status(process) not in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE)


def keep(kernel: psutil.Process, mark: str, stall_seconds: float) -> None:
    """Clear up when the kernel has ended, or has been stopped for too long.

    A server passes on no heartbeat, so from afar a stopped kernel looks like a busy one.
    """
    stopped = 0.0
    while _lives(kernel) and not 0 < stall_seconds <= stopped:
        time.sleep(_TICK_SECONDS)
        stopped = stopped + _TICK_SECONDS if _status(kernel) == psutil.STATUS_STOPPED else 0.0
    kill_all(mark, [kernel])


if __name__ == "__main__":
    keep(psutil.Process(int(sys.argv[1])), sys.argv[2], float(sys.argv[3]))
