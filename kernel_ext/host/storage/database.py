"""The journal's SQLite file: opening, migrating and shrinking it, and explaining its faults."""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernel_ext.host.storage.migrations import MIGRATIONS
from kernel_ext.values.errors import AgentError, DiskFull

APPLICATION_ID = int.from_bytes(b"kext")
# About how much one transaction of upkeep writes. It bounds a pause, and the room needed on disk.
BATCH_BYTES = 4 * 2**20


class Database:
    """Owns the SQLite connection.

    Its calls block the event loop on purpose, so nothing runs between a check and its commit.
    """

    def __init__(self, path: Path, migrations: Sequence[str] = MIGRATIONS) -> None:
        self.path = path
        self._migrations = migrations
        self._connection: sqlite3.Connection | None = None

    def open(self) -> None:
        with self._explained():
            self.path.touch(mode=0o600)
            self._connection = sqlite3.connect(self.path, isolation_level=None, timeout=2)
        version = self._format()
        if not version:
            self.run("PRAGMA auto_vacuum=FULL")
        for pragma in (
            "journal_mode=WAL",
            f"journal_size_limit={2 * BATCH_BYTES}",
            "synchronous=NORMAL",
            "foreign_keys=1",
            "secure_delete=1",
        ):
            self.run(f"PRAGMA {pragma}")
        for number, script in enumerate(self._migrations[version:], version + 1):
            with self._explained():
                self._connection.executescript(
                    f"BEGIN; {script}; PRAGMA user_version={number}; "
                    f"PRAGMA application_id={APPLICATION_ID}; COMMIT"
                )

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def run(self, sql: str, *parameters: object) -> list[Any]:
        return list(self.rows(sql, *parameters))

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        assert self._connection
        with self._explained():
            self._connection.executemany(sql, rows)

    def one(self, sql: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.run(sql, *parameters)), None)

    def rows(self, sql: str, *parameters: object) -> Iterator[Any]:
        assert self._connection
        with self._explained():
            yield from self._connection.execute(sql, parameters)

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Any commit outlives a crash of the host. A durable one outlives a power cut too."""
        assert self._connection
        if durable:
            self.run("PRAGMA synchronous=FULL")
        try:
            self.run("BEGIN IMMEDIATE")
            with self._explained(), self._connection:
                yield
        finally:
            if durable:
                self.run("PRAGMA synchronous=NORMAL")

    def empty_log(self) -> None:
        """Only then does the file shrink, and are deleted bytes gone from the log."""
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def size(self) -> int:
        """The file's size once the log is written into it."""
        return int(self.one("PRAGMA page_count") * self.one("PRAGMA page_size"))

    def slack(self) -> int:
        """The bytes that the file holds on to for later use."""
        return int(self.one("PRAGMA freelist_count") * self.one("PRAGMA page_size"))

    def free_on_disk(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def make_shrinkable(self) -> None:
        """Rewrite a file that was made before format 8, so that it shrinks by itself from now on.

        That takes a temporary copy and a log of the same size. With no room, nothing changes.
        """
        if self.one("PRAGMA auto_vacuum"):
            return
        if self.free_on_disk() > 2 * (self.size() - self.slack()):
            self.run("PRAGMA auto_vacuum=FULL")
            try:
                self.run("VACUUM")
            finally:
                self.empty_log()

    def damaged(self, detail: object) -> AgentError:
        return AgentError(
            f"The journal {self.path} is damaged ({detail}), and was left as it is. "
            "Restore it from a backup, or move it away to start afresh.",
            "journal",
        )

    def _format(self) -> int:
        version: int = self.one("PRAGMA user_version")
        if version > len(self._migrations):
            raise AgentError(
                f"The journal {self.path} was written by a newer kernel-ext (format {version}), "
                "and was left as it is. Upgrade kernel-ext.",
                "journal",
            )
        foreign = self.one("PRAGMA application_id") != APPLICATION_ID
        if foreign and self.one("SELECT count(*) FROM sqlite_master"):
            raise self.damaged("it is some other program's database")
        return version

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self.damaged(error) from error
            raise DiskFull(
                f"The journal {self.path} cannot be written ({error}). Nothing in it is lost. "
                "Check whether its disk is full, then try again."
            ) from error
