"""What a killed host would leave behind, noted on disk for the next one to remove."""

import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from kernel_ext.values.base import encode

# A socket's path may have 104 bytes on macOS, and a temporary folder can be longer than that.
_LONGEST_TEMPORARY_FOLDER = 50
_PREFIX = "kernel-ext-"


class Leftovers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_use: set[str] = set()

    def sockets_folder(self) -> Path:
        """A short, private, machine-local folder for connection files and sockets."""
        if found := self._noted_folder():
            return found
        parent = tempfile.gettempdir()
        short = len(os.fsencode(parent)) <= _LONGEST_TEMPORARY_FOLDER or os.name != "posix"
        made = tempfile.mkdtemp(prefix=_PREFIX, dir=parent if short else "/tmp")
        self._write("sockets", os.fsencode(made))
        return Path(made)

    def remove_sockets_folder(self) -> None:
        if found := self._noted_folder():
            shutil.rmtree(found, ignore_errors=True)
        (self._folder / "sockets").unlink(missing_ok=True)

    def remember(self, url: str, kernel: str) -> None:
        self._in_use.add(kernel)
        self._write(_file_name(kernel), encode((url, kernel)))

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

    def _noted_folder(self) -> Path | None:
        with suppress(OSError):
            path = Path(os.fsdecode((self._folder / "sockets").read_bytes()))
            if path.name.startswith(_PREFIX) and path.is_dir():
                return path
        return None

    def _write(self, name: str, data: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_bytes(data)


def _file_name(kernel: str) -> str:
    """The id is the server's word, so it is not used as a path."""
    return f"{hashlib.sha256(kernel.encode()).hexdigest()[:24]}.json"
