"""Reaching the host, and starting one when there is none."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from kernel_ext.ipc.connection import Connection
from kernel_ext.ipc.home import Home
from kernel_ext.settings import Settings
from kernel_ext.system import processes
from kernel_ext.values.base import encode
from kernel_ext.values.conversations import Identity
from kernel_ext.values.environment import AGENT_VARIABLE, OWNER_VARIABLE
from kernel_ext.values.errors import AgentError


def reach(home: Home, identity: Identity | None, seconds: float) -> Connection | None:
    """Connect to a running host, if there is one."""
    address = home.address()
    if address is None or address.machine != socket.gethostname():
        return None
    try:
        return Connection(address, identity, seconds)
    except TimeoutError:
        raise AgentError(
            f"The host (process {address.pid}) does not answer. "
            "End that process and try again: its work is safe in the journal.",
            "host",
        ) from None
    except OSError:
        return None


def connect(
    home: Home,
    identity: Identity | None,
    settings: Settings,
    meanwhile: Callable[[], None] = lambda: None,
) -> Connection:
    """Connect to the host, starting it if need be. `meanwhile` runs while it starts."""
    seconds = settings.host.start_seconds
    deadline = time.monotonic() + seconds
    while not (connection := reach(home, identity, seconds)):
        if time.monotonic() > deadline:
            raise AgentError(
                f"No host came up within {seconds:g} s. Run `jupyter agent doctor`.", "host"
            )
        _start(home, settings, meanwhile)
    return connection


def _start(home: Home, settings: Settings, meanwhile: Callable[[], None]) -> None:
    """Start a host, and wait until it listens or has found that another one does."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("JPY_") and name not in (OWNER_VARIABLE, AGENT_VARIABLE)
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "kernel_ext.host", str(home.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=home.path.anchor,
        env=variables,
        **processes.DETACHED,
    ) as starter:
        assert starter.stdin and starter.stdout
        with suppress(BrokenPipeError), starter.stdin:
            starter.stdin.write(encode(settings.changed()))
        meanwhile()
        said = starter.stdout.read().decode(errors="replace").strip().splitlines()
        if sys.platform == "win32":  # on Windows the starter is the host itself, and stays
            starter.returncode = 0
    if said and said[-1] != "ready":
        raise AgentError(f"The host could not start. {said[-1]}", "host")
