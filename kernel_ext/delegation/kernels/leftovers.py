"""The kernels that a host has on servers, noted on disk so that the next host can delete them."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from kernel_ext.values.base import encode


class Leftovers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_use: set[str] = set()

    def remember(self, url: str, kernel: str) -> None:
        self._in_use.add(kernel)
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / _file_name(kernel)).write_bytes(encode((url, kernel)))

    def abandon(self, kernel: str) -> None:
        self._in_use.discard(kernel)

    def forget(self, kernel: str) -> None:
        self._in_use.discard(kernel)
        (self._folder / _file_name(kernel)).unlink(missing_ok=True)

    def abandoned(self, url: str) -> list[str]:
        """The kernels that a host started on this server, and that nobody uses."""
        found = []
        for path in self._folder.glob("*.json"):
            with suppress(OSError, msgspec.DecodeError):
                server, kernel = msgspec.json.decode(path.read_bytes(), type=tuple[str, str])
                if server == url and kernel not in self._in_use:
                    found.append(kernel)
        return found


def _file_name(kernel: str) -> str:
    """The id comes from the server, so it is not trusted as a path."""
    return f"{hashlib.sha256(kernel.encode()).hexdigest()[:24]}.json"
