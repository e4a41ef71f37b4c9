"""What the host keeps: conversations, their events, and the notebooks that they belong to."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple, cast

import msgspec

from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.rows import RowTables
from kernel_ext.redaction import find_marker
from kernel_ext.values import events as e
from kernel_ext.values.base import encode
from kernel_ext.values.cells import Execution
from kernel_ext.values.conversations import Binding
from kernel_ext.values.errors import AgentError
from kernel_ext.values.rows import Item, Part
from kernel_ext.values.task import Task

_DECODER = msgspec.json.Decoder(e.Record)
# Synced to disk, as losing one could make a call run twice or against the user's decision, or
# lose a file's old text.
_DURABLE = (e.Claimed, e.Returned, e.Decided, e.Revoked, e.Lapsed, e.FileKept, e.Prompted)
# The ticket of a row of `works`. A task's first event is its `Started`, and a damaged one must
# cost no other conversation.
_TICKET = (
    "SELECT CASE WHEN json_valid(record) THEN json_extract(record, '$.event.origin.ticket') END "
    "FROM events WHERE work = works.id ORDER BY number LIMIT 1"
)


class Row(NamedTuple):
    id: int
    name: str
    persistent: bool


class Journal:
    """Owns the queries on the journal's tables."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self.rows = RowTables(database)

    def create(self, name: str, *, persistent: bool) -> Row:
        self._db.run(
            "INSERT INTO conversations VALUES (NULL, ?, ?, ?)", name, persistent, time.time()
        )
        return Row(self._db.one("SELECT last_insert_rowid()"), name, persistent)

    def conversations(self) -> list[Row]:
        return self._rows("1")

    def numbered(self, conversation: int) -> Row:
        return self._rows("id = ?", conversation)[0]

    def named(self, name: str) -> Row | None:
        return next(iter(self._rows("name = ?", name)), None)

    def holding(self, task: int) -> Row | None:
        found = self._rows("id = (SELECT conversation FROM works WHERE id = ?)", task)
        return next(iter(found), None)

    def tickets(self, conversation: int) -> set[str]:
        """The tickets of a conversation's requests, which their saved answers carry."""
        sql = f"SELECT ({_TICKET}) FROM works WHERE conversation = ?"
        return {ticket for (ticket,) in self._db.rows(sql, conversation) if ticket}

    def answering(self, tickets: Set[str]) -> set[int]:
        """The conversations that any of these tickets belong to."""
        listed = "SELECT value FROM json_each(?)"
        sql = f"SELECT conversation FROM works WHERE ({_TICKET}) IN ({listed})"
        return {number for (number,) in self._db.rows(sql, encode(list(tickets)).decode())}

    def call_with(self, ticket: str) -> int | None:
        """The task that the request with this ticket began."""
        sql = f"SELECT id FROM works WHERE ({_TICKET}) = ? ORDER BY id DESC LIMIT 1"
        return cast(int | None, self._db.one(sql, ticket))

    def unfinished(self) -> list[Row]:
        return self._rows("id IN (SELECT conversation FROM works WHERE open)")

    def expired(self, before: float) -> list[Row]:
        """The conversations that are not persistent, and had no event since `before`."""
        last = "SELECT json_extract(record, '$.time') FROM events WHERE conversation = id"
        return self._rows(
            f"NOT persistent AND coalesce(({last} ORDER BY number DESC LIMIT 1), created) < ?",
            before,
        )

    def persist(self, conversation: int) -> None:
        self._db.run("UPDATE conversations SET persistent = 1 WHERE id = ?", conversation)

    def erase(self, conversation: int) -> None:
        """Overwrite a conversation's bytes, in the write-ahead log too."""
        self._db.run("DELETE FROM conversations WHERE id = ?", conversation)
        self._db.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def flush(self) -> None:
        self._db.run("PRAGMA wal_checkpoint(FULL)")

    def bindings(self, conversation: int | None = None) -> list[Binding]:
        sql = "SELECT * FROM bindings WHERE conversation = coalesce(?, conversation) ORDER BY rowid"
        return [
            Binding(key, path, cell, number, tuple(msgspec.json.decode(cells)))
            for key, path, cell, number, cells in self._db.run(sql, conversation)
        ]

    def bind(self, binding: Binding, replaces: str = "") -> None:
        """It takes the place of any binding with its key, its path, or the key `replaces`."""
        with self._db.transaction():
            sql = "DELETE FROM bindings WHERE key = ? OR (path = ? AND path != '')"
            self._db.run(sql, replaces, binding.path)
            self._db.run(
                "INSERT OR REPLACE INTO bindings VALUES (?, ?, ?, ?, ?)",
                *binding[:4],
                encode(binding.cells).decode(),
            )

    def unbind(self, conversation: int) -> None:
        self._db.run("DELETE FROM bindings WHERE conversation = ?", conversation)

    def keep_execution(self, conversation: int, execution: Execution) -> None:
        row = conversation, execution.cell, execution.request, encode(execution).decode()
        self._db.run("INSERT OR REPLACE INTO executions VALUES (?, ?, ?, ?)", *row)

    def drop_executions(self, conversation: int, requests: Sequence[str]) -> None:
        listed = "SELECT value FROM json_each(?)"
        sql = f"DELETE FROM executions WHERE conversation = ? AND request IN ({listed})"
        self._db.run(sql, conversation, encode(requests).decode())

    def executions(self, conversation: int) -> list[Execution]:
        sql = "SELECT execution FROM executions WHERE conversation = ? ORDER BY rowid"
        rows = self._db.rows(sql, conversation)
        return [msgspec.json.decode(text, type=Execution) for (text,) in rows]

    def count_executions(self, conversation: int) -> int:
        sql = "SELECT count(*) FROM executions WHERE conversation = ?"
        return int(self._db.one(sql, conversation))

    def next_task(self) -> int:
        """The id that the next `Started` must carry. None is ever used twice."""
        last: int | None = self._db.one("SELECT seq FROM sqlite_sequence WHERE name = 'works'")
        return (last or 0) + 1

    def append(
        self, conversation: int, records: Sequence[e.Record], blobs: Mapping[str, bytes]
    ) -> None:
        durable = any(isinstance(record.event, _DURABLE) for record in records)
        with self._db.transaction(durable=durable):
            for key, data in blobs.items():
                self._db.run(
                    "INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", key, conversation, data
                )
            for record in records:
                event = record.event
                if isinstance(event, e.Started):
                    self._db.run("INSERT INTO works VALUES (?, ?, 1)", event.task, conversation)
                elif isinstance(event, e.Ended):
                    self._db.run("UPDATE works SET open = 0 WHERE id = ?", event.task)
                row = conversation, record.number, event.task, encode(record).decode()
                self._db.run("INSERT INTO events VALUES (?, ?, ?, ?)", *row)

    def records(self, conversation: int) -> Iterator[e.Record]:
        return self._records("conversation", conversation)

    def task(self, task: int) -> Task:
        return Task.fold(self._records("work", task))

    @staticmethod
    def blob_key(conversation: int, data: bytes) -> str:
        """Equal values share a key only within a conversation, since erasing that erases them."""
        return f"{conversation}-{hashlib.sha256(data).hexdigest()}"

    def blob_if_any(self, key: str) -> bytes | None:
        data: bytes | None = self._db.one("SELECT data FROM blobs WHERE key = ?", key)
        return data

    def blob(self, key: str) -> bytes:
        if (data := self.blob_if_any(key)) is None:
            raise AgentError("That value is gone: its conversation was deleted.", "not_found")
        return data

    def part(self, task: int, key: str) -> Part:
        """Give the items of a map that are under this key."""
        items = msgspec.json.decode(self.blob(key), type=list[Item])
        return Part(items, self.rows.verdicts(task, items[0].row, items[-1].row))

    def _rows(self, where: str, *parameters: object) -> list[Row]:
        sql = f"SELECT id, name, persistent FROM conversations WHERE {where} ORDER BY id"
        return [Row(row[0], row[1], bool(row[2])) for row in self._db.run(sql, *parameters)]

    def _records(self, column: str, value: int) -> Iterator[e.Record]:
        sql = f"SELECT record FROM events WHERE {column} = ? ORDER BY number"
        try:
            for (text,) in self._db.rows(sql, value):
                yield _decode(text)
        except msgspec.DecodeError as error:
            raise self._db.damaged(error) from error


def _decode(text: str) -> e.Record:
    try:
        return _DECODER.decode(text)
    except msgspec.ValidationError:
        return _DECODER.decode(_mended(text))


def _mended(record: str) -> bytes:
    """Restore a word of the format that release 0.1.0 masked as a secret. The file stays as it is.

    Only a word of eight characters or more could be masked, and decoding checks just two of those.
    """
    plain = msgspec.json.decode(record)
    match plain:
        case {"event": {"card": {"kind": str(word)} as card}} if find_marker(word):
            card["kind"] = "question"
        case {"event": {"reply": {"stop": str(word)} as reply}} if find_marker(word):
            reply["stop"] = "tool_calls"
    return msgspec.json.encode(plain)
