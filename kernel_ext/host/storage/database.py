"""The journal's SQLite file: opening it, migrating it, and explaining its faults."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernel_ext.values.errors import AgentError, DiskFull

APPLICATION_ID = int.from_bytes(b"kext")
# A journal's format number is how many of these have run on it. Never change one: add another.
MIGRATIONS = (
    """
    CREATE TABLE conversations (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        persistent INTEGER NOT NULL,
        created REAL NOT NULL
    );
    CREATE TABLE bindings (
        key TEXT PRIMARY KEY,
        path TEXT NOT NULL,
        cell TEXT NOT NULL,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE
    );
    CREATE TABLE works (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        open INTEGER NOT NULL
    );
    CREATE INDEX open_works ON works (conversation) WHERE open;
    CREATE TABLE events (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        number INTEGER NOT NULL,
        work INTEGER NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (conversation, number)
    );
    CREATE INDEX events_by_work ON events (work, number);
    CREATE TABLE blobs (
        key TEXT PRIMARY KEY,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        data BLOB NOT NULL
    );
    """,
    "",  # The tables are the same. There are new kinds of event.
    """
    ALTER TABLE bindings ADD COLUMN cells TEXT NOT NULL DEFAULT '[]';
    CREATE TABLE executions (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        cell TEXT NOT NULL,
        request TEXT NOT NULL,
        execution TEXT NOT NULL,
        PRIMARY KEY (conversation, cell)
    );
    """,
    "",  # There are new kinds of event.
    "",  # There are new kinds of event, for undo and for grants that end with their task.
    "",  # There are new kinds of event, task and card, for outside agents.
    """
    CREATE TABLE answers (
        id INTEGER PRIMARY KEY,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        work INTEGER NOT NULL,
        key TEXT NOT NULL,
        chosen TEXT NOT NULL,
        author TEXT NOT NULL,
        address TEXT NOT NULL,
        provider TEXT NOT NULL,
        model TEXT NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX answers_by_key ON answers (key);
    CREATE TABLE verdicts (
        work INTEGER NOT NULL REFERENCES works ON DELETE CASCADE,
        row INTEGER NOT NULL,
        answer INTEGER,
        cached INTEGER NOT NULL,
        tokens INTEGER NOT NULL,
        error TEXT,
        PRIMARY KEY (work, row)
    ) WITHOUT ROWID;
    CREATE TABLE tallies (
        work INTEGER PRIMARY KEY REFERENCES works ON DELETE CASCADE,
        tally TEXT NOT NULL
    );
    """,
)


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
        for pragma in (
            "journal_mode=WAL",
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
