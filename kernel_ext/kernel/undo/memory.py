"""How much memory undo may take."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# A step may copy what has been saved, and needs memory for its own work too.
_SHARE = 3
_CGROUPS = Path("/sys/fs/cgroup")
_LIMIT_AND_USE = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def allowance(max_bytes: int, held: int = 0) -> int:
    """Give `max_bytes`, or less if memory is short. `held` is what undo has already."""
    free = min(psutil.virtual_memory().available, *_left_in_cgroups(), *_left_of_addresses(), 2**62)
    return max(min(max_bytes, (free + held) // _SHARE), 0)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def _left_of_addresses() -> Iterator[int]:
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms


def _left_in_cgroups() -> Iterator[int]:
    """A container, or a JupyterHub server, is killed at a limit that psutil does not see."""
    for limit, use, freeable in _cgroup_limits():
        with suppress(OSError, ValueError):
            counts = dict(map(str.split, use.with_name("memory.stat").read_text().splitlines()))
            yield limit - int(use.read_text()) + int(counts.get(freeable, 0))


@cache
def _cgroup_limits() -> list[tuple[int, Path, str]]:
    """Give each limit, the file that says how much is used, and the name of what can be freed."""
    found = []
    for folder in _cgroup_folders():
        for limit, use, freeable in _LIMIT_AND_USE:
            with suppress(OSError, ValueError):  # there is no such limit, or it is "max"
                found.append((int((folder / limit).read_text()), folder / use, freeable))
    return [each for each in found if each[0] < psutil.virtual_memory().total]


def _cgroup_folders() -> Iterator[Path]:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                own = Path(path.lstrip("/"))
                yield from (_CGROUPS / controllers / each for each in (own, *own.parents))
