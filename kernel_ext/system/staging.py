"""Replacing a file in one step."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def staged(path: Path, data: bytes) -> Iterator[Path]:
    """Put `data` on disk beside `path`, with its permissions, ready to be renamed over it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    draft = path.with_name(f".kernel-ext-{secrets.token_hex(6)}")
    try:
        draft.touch(0o600 if before else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if before:
            _copy_rights(before, draft)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def is_read_only(path: Path) -> bool:
    """Ask this first, since a rename replaces even a read-only file. Root is held to it too."""
    return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def _copy_rights(source: os.stat_result, target: Path) -> None:
    if hasattr(os, "chown"):
        # The group comes first: any member may set it, but only root may set the owner.
        with suppress(OSError):
            os.chown(target, -1, source.st_gid)
            os.chown(target, source.st_uid, -1)
    target.chmod(stat.S_IMODE(source.st_mode))
