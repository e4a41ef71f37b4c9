"""Changing a JSON settings file, and nothing in it but what was asked for."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kernel_ext.settings.files import blaming, json_text
from kernel_ext.system.staging import is_read_only, staged
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError

_LOCK_SECONDS = 10


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other kernels from changing this file. A failure of the disk is an `AgentError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock"), _LOCK_SECONDS):
            yield
    except Timeout:
        raise AgentError(f"Another kernel is writing {path}. Try again.", "settings") from None
    except (OSError, NotImplementedError) as error:  # the latter from a disk that has no locks
        cause = getattr(error, "strerror", None) or error
        raise AgentError(f"Cannot write {path}: {cause}.", "settings") from None


@contextmanager
def editing(path: Path) -> Iterator[Json]:
    """Give the content of a file that is known to parse, and write back any change to it."""
    target = Path(os.path.realpath(path))  # so that a link stays a link
    if target.exists() and not target.is_file():
        raise AgentError(f"Cannot write {path}: it is not a file.", "settings")
    old = target.read_bytes() if target.exists() else b""
    with blaming(path):
        content = json.loads(json_text(old), object_pairs_hook=_without_repeats)
    before = json.dumps(content)
    yield content
    if json.dumps(content) == before:
        return
    if target.exists() and is_read_only(target):
        raise AgentError(f"Cannot write {path}: it is read-only.", "settings")
    with staged(target, _written_like(old, content)) as draft:
        draft.replace(target)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for name, value in pairs:
        if name in found:
            raise AgentError(f"`{name}` is there twice, and saving would lose the first.")
        found[name] = value
    return found


def _written_like(old: bytes, content: Json) -> bytes:
    """Keep the encoding, the line ends and the indentation."""
    text = json_text(old)
    indent = re.search(r"\n([ \t]+)\S", text)
    new = json.dumps(content, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    if "\r\n" in text:
        new = new.replace("\n", "\r\n")
    return new.encode(json.detect_encoding(old), "backslashreplace")
