"""Being the only host in a folder, and telling clients where to find it."""

import math
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kernel_ext.ipc.home import Address, Home
from kernel_ext.ipc.transport import dial, listen
from kernel_ext.values.environment import OWNER_VARIABLE
from kernel_ext.values.errors import AgentError

# Some network file systems do not share locks. So a host also holds a lease: it touches its
# address file this often, and one that has missed several renewals is taken for dead.
LEASE_SECONDS = 10
_LEASES_MISSED = 9


@contextmanager
def occupy(home: Home, seconds: float) -> Iterator[bool]:
    """Hold the folder. Give False, and hold nothing, when another host answers there."""
    lock = FileLock(home.lock)
    if not _acquire(lock, home, seconds):
        yield False
        return
    try:
        if home.address():
            clear(home)
        yield True
    finally:
        clear(home)
        lock.release()


def advertise(home: Home, transport: str) -> tuple[socket.socket, Address]:
    listener, endpoint = listen(transport)
    address = Address(os.getpid(), socket.gethostname(), endpoint, secrets.token_hex(32))
    try:
        home.publish(address)
    except OSError:
        listener.close()
        _remove_socket(address)
        raise
    return listener, address


def renew(home: Home, address: Address) -> bool:
    """Extend the lease. False means that no client can find this host any more."""
    if home.address() != address:
        return False
    with suppress(OSError):
        os.utime(home.address_file)
    return True


def lease_end(home: Home) -> float:
    """Give the latest time at which the last host can have lived: when its lease ran out."""
    with suppress(OSError):
        return home.address_file.stat().st_mtime + LEASE_SECONDS
    return math.inf


def has_lost_socket(address: Address) -> bool:
    """Whether the socket file is gone. Temporary folders get cleaned even while a host runs."""
    return isinstance(address.endpoint, str) and not Path(address.endpoint).exists()


def _acquire(lock: FileLock, home: Home, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:  # the holder may be starting, or leaving
        address = home.address()
        if address and address.machine != socket.gethostname():
            _refuse_if_leased(home, address)
        with suppress(Timeout):
            lock.acquire(timeout=0.02, poll_interval=0.01)
            return True
        if address:
            with suppress(OSError), dial(address.endpoint, 1):
                return False
    raise AgentError(f"Another process holds {home.lock} and does not answer. End it.", "host")


def _refuse_if_leased(home: Home, address: Address) -> None:
    left = home.address_file.stat().st_mtime + LEASE_SECONDS * _LEASES_MISSED - time.time()
    if left > 0:
        raise AgentError(
            f"{home.path} is held by a host on another machine, {address.machine}. Run "
            "`jupyter agent stop` there, or set KERNEL_EXT_HOME to a folder for this machine. "
            f"If that machine is gone, try again in {left:.0f} s.",
            "host",
        )


def clear(home: Home) -> None:
    """Remove what a host leaves behind: this one, or one that was killed."""
    from kernel_ext.system.orphans import kill_marked  # psutil is slow to import

    kill_marked(OWNER_VARIABLE, str(home.path))
    address = home.address()
    if address and address.machine == socket.gethostname():
        _remove_socket(address)
    home.address_file.unlink(missing_ok=True)


def _remove_socket(address: Address) -> None:
    if isinstance(address.endpoint, str):
        with suppress(OSError):
            Path(address.endpoint).unlink()
            Path(address.endpoint).parent.rmdir()
