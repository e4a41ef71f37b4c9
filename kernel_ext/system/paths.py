"""Which paths the model may read without a card, and where sockets fit."""

import os
import tempfile
from pathlib import Path
from typing import Literal

# A socket's whole path may have 104 bytes on macOS, and a temporary folder can be longer than that.
_LONGEST_TEMPORARY_FOLDER = 50


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def restriction(path: Path, folder: Path) -> Literal["outside", "hidden"] | None:
    """Say why reading this path needs consent, if it does. Symbolic links are followed first."""
    path, folder = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
    if not path.is_relative_to(folder):
        return "outside"
    return "hidden" if any(map(is_hidden, path.relative_to(folder).parts)) else None


def new_socket_folder(prefix: str) -> Path:
    """Make a private folder on this machine, with a path that is short enough for sockets."""
    parent = tempfile.gettempdir()
    fits = len(os.fsencode(parent)) <= _LONGEST_TEMPORARY_FOLDER or os.name != "posix"
    return Path(tempfile.mkdtemp(prefix=prefix, dir=parent if fits else "/tmp"))
