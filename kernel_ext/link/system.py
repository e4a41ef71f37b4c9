"""Everything that differs between operating systems."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from kernel_ext.values.environment import Process

# The longest socket path is 104 bytes on macOS, and a temporary folder can be longer than that.
_LONGEST_SOCKET_FOLDER = 60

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
        """Go on as an orphan, which nothing that ends the starter's process tree can find."""
        if os.fork():
            os._exit(0)

    def interrupt_main_thread() -> None:
        """As Jupyter's interrupt does, this also reaches a program that the code waits for."""
        if os.getpgrp() == os.getpid():
            os.killpg(os.getpid(), signal.SIGINT)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def listen(transport: str) -> tuple[socket.socket, str | int]:
    """Listen on a loopback port, or on a socket in a short, private, machine-local folder."""
    if transport == "tcp":
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        return listener, listener.getsockname()[1]
    parent = tempfile.gettempdir()
    short = len(os.fsencode(parent)) <= _LONGEST_SOCKET_FOLDER
    path = Path(tempfile.mkdtemp(prefix="kernel-ext-", dir=parent if short else "/tmp"), "host")
    listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=512)
    path.chmod(0o600)
    return listener, str(path)


def dial(endpoint: str | int, seconds: float) -> socket.socket:
    by_port = isinstance(endpoint, int)
    link = socket.socket(socket.AF_INET if by_port else socket.AF_UNIX)
    try:
        link.settimeout(seconds)
        link.connect(("127.0.0.1", endpoint) if isinstance(endpoint, int) else endpoint)
        if by_port:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except BaseException:
        link.close()
        raise
    return link


def process_of(pid: int) -> Process:
    import psutil

    return Process(pid, psutil.Process(pid).create_time())


def is_alive(process: Process) -> bool:
    import psutil

    try:
        found = psutil.Process(process.pid)
        # A start time moves a little whenever the clock is corrected.
        same = abs(found.create_time() - process.born) < 2
        return same and found.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
