"""Detaching, interrupting and recognising processes, on each operating system."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from kernel_ext.values.environment import Process

_START_FIELD = 19  # of /proc/PID/stat, counted from the one after the program's name

if sys.platform == "win32":
    STOP_SIGNALS: tuple[signal.Signals, ...] = ()
    DETACHED: dict[str, Any] = {
        "creationflags": subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    }

    def leave_parent() -> None:
        pass

    def interrupt_main_thread() -> None:
        signal.raise_signal(signal.SIGINT)

else:
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    DETACHED: dict[str, Any] = {"start_new_session": True}

    def leave_parent() -> None:
        """Fork and let the parent exit, so that killing the starter's process tree misses us."""
        if os.fork():
            os._exit(0)

    def interrupt_main_thread() -> None:
        """As Jupyter's interrupt does, this also reaches a program that the code waits for."""
        if os.getpgrp() == os.getpid():
            os.killpg(os.getpid(), signal.SIGINT)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def process_of(pid: int) -> Process:
    import psutil

    return Process(pid, psutil.Process(pid).create_time())


def this_process() -> Process:
    """On Linux it needs no psutil, which would cost a kernel a megabyte for this one number."""
    try:
        ticks = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_START_FIELD]
        booted_at = Path("/proc/stat").read_bytes().partition(b"\nbtime ")[2].split()[0]
        return Process(os.getpid(), int(ticks) / os.sysconf("SC_CLK_TCK") + int(booted_at))
    except (OSError, LookupError, ValueError):
        return process_of(os.getpid())


def is_alive(process: Process) -> bool:
    import psutil

    try:
        found = psutil.Process(process.pid)
        # A start time moves a little whenever the clock is corrected.
        same = abs(found.create_time() - process.began_at) < 2
        return same and found.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
