"""The host's folder, and the small files in it that a client can read without a host."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from kernel_ext.values.base import Value, encode
from kernel_ext.values.conversations import Summary

T = TypeVar("T")


class Address(Value, frozen=True):
    """Where the host listens. Every release must be able to read this."""

    pid: int
    machine: str
    endpoint: str | int  # a socket's path, or a loopback port
    secret: str


@dataclass(frozen=True)
class Home:
    """Owns the layout of the host's folder, and its address file and notice files."""

    path: Path

    @classmethod
    def find(cls) -> "Home":
        if chosen := os.environ.get("KERNEL_EXT_HOME"):
            return cls(Path(chosen).expanduser().absolute())
        from jupyter_core.paths import jupyter_data_dir

        return cls(Path(jupyter_data_dir(), "kernel_ext"))

    @property
    def journal(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def lock(self) -> Path:
        return self.path / "host.lock"

    @property
    def log(self) -> Path:
        return self.path / "host.log"

    @property
    def address_file(self) -> Path:
        return self.path / "host.json"

    @property
    def notices(self) -> Path:
        return self.path / "waiting"

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(0o700)
        self.notices.mkdir(exist_ok=True)

    def address(self) -> Address | None:
        return _read(self.address_file, Address)

    def publish(self, address: Address) -> None:
        _write(self.address_file, address)

    def waiting(self) -> list[Summary]:
        """The conversations in which something waits for the user."""
        found = (_read(path, Summary) for path in sorted(self.notices.glob("*.json")))
        return [summary for summary in found if summary]

    def notice(self, conversation: int) -> Summary | None:
        return _read(self.notices / f"{conversation}.json", Summary)

    def set_notice(self, conversation: int, summary: Summary | None) -> None:
        """Write the notice of what waits in a conversation, or with None remove it."""
        path = self.notices / f"{conversation}.json"
        with suppress(OSError):  # a notice is only a hint: the journal has the facts
            if summary:
                _write(path, summary)
            else:
                path.unlink()


def _read(path: Path, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (OSError, msgspec.DecodeError):
        return None


def _write(path: Path, value: Value) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(encode(value))
    draft.replace(path)
