"""A SQLite database's tables, views, columns and row counts, in words.

For a file, `system.databases` runs this as a script. So it imports nothing of ours.
"""

import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

_MAGIC = b"SQLite format 3\0"
_MOST_ROWS = 5_000_000  # that are counted, in one table
_COUNTING_SECONDS = 2.0  # for all tables together
_LOCK_SECONDS = 1.0
_SHORTEST_LINE = 300


def of_file(path: Path, room: int) -> str:
    """Describe a database file. Give nothing if it is some other kind of file."""
    with path.open("rb") as file:
        header = file.read(20)
    if not header.startswith(_MAGIC):
        return ""
    # Even a read-only connection makes a database's log and the log's index, if it uses a log and
    # they are not there. Without them nobody has it open, and it can be read as it lies.
    log, index = Path(f"{path}-wal"), Path(f"{path}-shm")
    as_it_lies = (header[18:19] == b"\2" or log.exists()) and not (log.exists() and index.exists())
    address = f"{path.as_uri()}?mode=ro{'&immutable=1' if as_it_lies else ''}"
    try:
        with closing(sqlite3.connect(address, timeout=_LOCK_SECONDS, uri=True)) as connection:
            text = _Schema(connection, "main", may_interrupt=True).describe(room)
    except sqlite3.Error as error:
        return f"Its tables could not be read: {error}."
    if as_it_lies and log.exists() and log.stat().st_size:
        text += f"\nChanges that are still in {log.name} are not included."
    return text


def of_connection(
    connection: sqlite3.Connection, room: int, read_file: Callable[[Path, int], str | None]
) -> str:
    """Describe each database of the user's connection, and change nothing about it.

    Files are left to `read_file`. Reading them here could wait for a lock, or take one that the
    user's transaction would then keep.
    """
    try:
        listed = _ask(connection, "PRAGMA database_list")
        parts = []
        for _, name, file in listed:
            share = room // len(listed)
            if file:
                text = read_file(Path(file), share) or "No tables."
                if connection.in_transaction:
                    text += "\nChanges that are not committed yet are not included."
            else:
                text = _Schema(connection, name, may_interrupt=False).describe(share)
            parts.append(f"Database {name}, in {file or 'memory'}:\n{text}")
    except sqlite3.Error as error:
        return f"Its tables could not be read: {str(error).rstrip('.')}."
    return "\n".join(parts)


class _Schema:
    """Reads one database of a connection. Only a connection of our own may be interrupted."""

    def __init__(self, connection: sqlite3.Connection, name: str, *, may_interrupt: bool) -> None:
        self._connection, self._name = connection, _quoted(name)
        self._may_interrupt = may_interrupt
        self._deadline = time.monotonic() + _COUNTING_SECONDS

    def describe(self, room: int) -> str:
        entries = _ask(
            self._connection,
            f"SELECT type, name, rootpage FROM {self._name}.sqlite_master "
            "WHERE type IN ('table', 'view') AND substr(name, 1, 7) != 'sqlite_' "
            "ORDER BY type, name",
        )
        lines: list[str] = []
        for place, (kind, name, page) in enumerate(entries):
            # A view or a virtual table has no pages, and counting its rows would compute it.
            rows = f", {self._rows(name)}" if page else ""
            share = max(room // (len(entries) - place), min(room, _SHORTEST_LINE))
            line = f"{kind} {_shown(name)}{rows}: {self._columns(name, share)}"
            if lines and len(line) > room - _SHORTEST_LINE * (place + 1 < len(entries)):
                rest = [_shown(entry[1]) for entry in entries[place:]]
                lines.append(f"{len(rest):,} more: {_fitted(rest, room)}")
                break
            lines.append(line)
            room -= len(line) + 1
        return "\n".join(lines) or "No tables."

    def _columns(self, table: str, room: int) -> str:
        try:
            columns = _ask(self._connection, f"PRAGMA {self._name}.table_xinfo({_quoted(table)})")
            keys = _ask(self._connection, f"PRAGMA {self._name}.foreign_key_list({_quoted(table)})")
        except sqlite3.Error as error:  # a view of a table that is gone, or a missing extension
            return f"columns not known ({error})"
        targets = {key[3]: ".".join(map(_shown, filter(None, (key[2], key[4])))) for key in keys}
        parts = []
        for _, name, declared, _, _, is_key, hidden in columns:
            target = f"refers to {targets[name]}" if name in targets else ""
            facts = ", ".join(filter(None, (declared[:80], "primary key" * bool(is_key), target)))
            if hidden != 1:  # 2 and 3 are generated columns
                parts.append(_shown(name) + (f" ({facts})" if facts else ""))
        return _fitted(parts, room)

    def _rows(self, table: str) -> str:
        if self._is_late():
            return "rows not counted"
        source = f"{self._name}.{_quoted(table)}"
        counting = f"SELECT count(*) AS n FROM (SELECT 1 FROM {source} LIMIT {_MOST_ROWS + 1})"
        if self._may_interrupt:
            self._connection.set_progress_handler(self._is_late, 10_000)
        try:
            [(rows,)] = _ask(self._connection, counting)
        except sqlite3.Error as error:
            return "rows not counted" if self._is_late() else f"rows not counted ({error})"
        finally:
            if self._may_interrupt:
                self._connection.set_progress_handler(None, 0)
        if rows > _MOST_ROWS:
            return f"more than {_MOST_ROWS:,} rows"
        return f"{rows:,} row{'' if rows == 1 else 's'}"

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline


def _ask(connection: sqlite3.Connection, query: str) -> list[tuple[Any, ...]]:
    """Run a query without the user's `row_factory` and `text_factory`."""
    theirs, connection.text_factory = connection.text_factory, _decode
    try:
        with closing(sqlite3.Cursor(connection)) as cursor:
            return cursor.execute(query).fetchall()
    finally:
        connection.text_factory = theirs


def _decode(text: bytes) -> str:
    return text.decode(errors="replace")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _shown(name: str) -> str:
    return name[:200] if name.isidentifier() else _quoted(name[:200])


def _fitted(parts: list[str], room: int) -> str:
    for place, part in enumerate(parts):
        if (room := room - len(part) - 2) < 0 and place:
            return ", ".join([*parts[:place], f"… {len(parts) - place:,} more"])
    return ", ".join(parts)


if __name__ == "__main__":
    sys.stdout.buffer.write(of_file(Path(sys.argv[1]), int(sys.argv[2])).encode(errors="replace"))
