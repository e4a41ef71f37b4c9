"""Which paths the model may read without a card, and where sockets fit."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

# A socket's whole path may have 104 bytes on macOS, and a temporary folder can be longer than that.
_LONGEST_TEMPORARY_FOLDER = 50
_PREFIX = "kernel-ext-"


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def restriction(path: Path, folder: Path) -> Literal["outside", "hidden"] | None:
    """Say why reading this path needs consent, if it does. Symbolic links are followed first."""
    path, folder = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
    if not path.is_relative_to(folder):
        return "outside"
    return "hidden" if any(map(is_hidden, path.relative_to(folder).parts)) else None


def new_socket_folder() -> Path:
    """Make a private folder on this machine, with a path that is short enough for sockets."""
    parent = tempfile.gettempdir()
    fits = len(os.fsencode(parent)) <= _LONGEST_TEMPORARY_FOLDER or os.name != "posix"
    return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent if fits else "/tmp"))


class SocketFolder:
    """A socket folder, made on need. The file `note` has its path, for clean-up after a crash."""

    def __init__(self, note: Path) -> None:
        self._note = note

    def path(self) -> Path:
        if not (found := self._noted()):
            self._note.parent.mkdir(parents=True, exist_ok=True)
            self._note.write_bytes(os.fsencode(found := new_socket_folder()))
        return found

    def remove(self) -> None:
        if found := self._noted():
            shutil.rmtree(found, ignore_errors=True)
        self._note.unlink(missing_ok=True)

    def _noted(self) -> Path | None:
        with suppress(OSError):
            path = Path(os.fsdecode(self._note.read_bytes()))
            if path.name.startswith(_PREFIX) and path.is_dir():
                return path
        return None
