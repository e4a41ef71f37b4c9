"""What the host keeps: conversations, their events, and the notebooks that they belong to."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import NamedTuple, cast

import msgspec

from kernel_ext.host.storage.blobs import Blobs, digest_in, digest_of
from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.records import LAST_USED, Records
from kernel_ext.host.storage.rows import RowTables
from kernel_ext.values import events as e
from kernel_ext.values.base import encode
from kernel_ext.values.cells import Execution
from kernel_ext.values.conversations import Binding
from kernel_ext.values.errors import AgentError, DiskFull
from kernel_ext.values.rows import Item, Part
from kernel_ext.values.task import Task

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
        self.database = database
        self.blobs = Blobs(database)
        self.events = Records(database, self.blobs)
        self.rows = RowTables(database)
        self.on_release: Callable[[], None] = lambda: None  # some blobs may be unused now

    def create(self, name: str, *, persistent: bool) -> Row:
        self.database.run(
            "INSERT INTO conversations VALUES (NULL, ?, ?, ?, 0)", name, persistent, time.time()
        )
        return Row(self.database.one("SELECT last_insert_rowid()"), name, persistent)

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
        return {ticket for (ticket,) in self.database.rows(sql, conversation) if ticket}

    def answering(self, tickets: Set[str]) -> set[int]:
        """The conversations that any of these tickets belong to."""
        listed = "SELECT value FROM json_each(?)"
        sql = f"SELECT conversation FROM works WHERE ({_TICKET}) IN ({listed})"
        return {number for (number,) in self.database.rows(sql, encode(list(tickets)).decode())}

    def call_with(self, ticket: str) -> int | None:
        """The task that the request with this ticket began."""
        sql = f"SELECT id FROM works WHERE ({_TICKET}) = ? ORDER BY id DESC LIMIT 1"
        return cast(int | None, self.database.one(sql, ticket))

    def unfinished(self) -> list[Row]:
        return self._rows("id IN (SELECT conversation FROM works WHERE open)")

    def expired(self, before: float) -> list[Row]:
        """The conversations that are not persistent, and had no event since `before`."""
        return self._rows(f"NOT persistent AND {LAST_USED} < ?", before)

    def persist(self, conversation: int) -> None:
        self.database.run("UPDATE conversations SET persistent = 1 WHERE id = ?", conversation)

    def note_replay(self, conversation: int) -> None:
        """A replay adds no event, and yet is a use. It must work on a full disk too."""
        sql = "UPDATE conversations SET replayed = ? WHERE id = ?"
        with suppress(DiskFull):
            self.database.run(sql, time.time(), conversation)

    def erase(self, conversation: int) -> None:
        """Its bytes are gone once `Upkeep` has collected its blobs."""
        self.database.run("DELETE FROM conversations WHERE id = ?", conversation)
        self.on_release()

    def flush(self) -> None:
        self.database.run("PRAGMA wal_checkpoint(FULL)")

    def bindings(self, conversation: int | None = None) -> list[Binding]:
        sql = "SELECT * FROM bindings WHERE conversation = coalesce(?, conversation) ORDER BY rowid"
        return [
            Binding(key, path, cell, number, tuple(msgspec.json.decode(cells)))
            for key, path, cell, number, cells in self.database.run(sql, conversation)
        ]

    def bind(self, binding: Binding, replaces: str = "") -> None:
        """It takes the place of any binding with its key, its path, or the key `replaces`."""
        with self.database.transaction():
            sql = "DELETE FROM bindings WHERE key = ? OR (path = ? AND path != '')"
            self.database.run(sql, replaces, binding.path)
            self.database.run(
                "INSERT OR REPLACE INTO bindings VALUES (?, ?, ?, ?, ?)",
                *binding[:4],
                encode(binding.cells).decode(),
            )

    def unbind(self, conversation: int) -> None:
        self.database.run("DELETE FROM bindings WHERE conversation = ?", conversation)

    def keep_execution(self, conversation: int, execution: Execution) -> None:
        row = conversation, execution.cell, execution.request, encode(execution).decode()
        self.database.run("INSERT OR REPLACE INTO executions VALUES (?, ?, ?, ?)", *row)

    def drop_executions(self, conversation: int, requests: Sequence[str]) -> None:
        listed = "SELECT value FROM json_each(?)"
        sql = f"DELETE FROM executions WHERE conversation = ? AND request IN ({listed})"
        self.database.run(sql, conversation, encode(requests).decode())

    def executions(self, conversation: int) -> list[Execution]:
        sql = "SELECT execution FROM executions WHERE conversation = ? ORDER BY rowid"
        rows = self.database.rows(sql, conversation)
        return [msgspec.json.decode(text, type=Execution) for (text,) in rows]

    def count_executions(self, conversation: int) -> int:
        sql = "SELECT count(*) FROM executions WHERE conversation = ?"
        return int(self.database.one(sql, conversation))

    def next_task(self) -> int:
        """The id that the next `Started` must carry. None is ever used twice."""
        last: int | None = self.database.one("SELECT seq FROM sqlite_sequence WHERE name = 'works'")
        return (last or 0) + 1

    def append(
        self, conversation: int, records: Sequence[e.Record], blobs: Mapping[str, bytes]
    ) -> None:
        durable = any(isinstance(record.event, _DURABLE) for record in records)
        with self.database.transaction(durable=durable):
            for key, data in blobs.items():
                self.blobs.add(digest_in(key), data)
            for record in records:
                event = record.event
                if isinstance(event, e.Started):
                    self.database.run(
                        "INSERT INTO works VALUES (?, ?, 1)", event.task, conversation
                    )
                elif isinstance(event, e.Ended):
                    self.database.run("UPDATE works SET open = 0 WHERE id = ?", event.task)
                    if self.blobs.release_inputs(conversation, event.task):
                        self.on_release()
                self.events.add(conversation, record)

    def records(self, conversation: int) -> Iterator[e.Record]:
        return self.events.where("conversation = ?", conversation)

    def task(self, task: int) -> Task:
        return Task.fold(self.events.where("work = ?", task))

    @staticmethod
    def blob_key(conversation: int, data: bytes) -> str:
        return f"{conversation}-{digest_of(data)}"

    def hold(self, conversation: int, data: bytes) -> str:
        """Store a blob ahead of the event that will name it, and give its key."""
        key = self.blob_key(conversation, data)
        self.blobs.hold(conversation, digest_in(key), data)
        return key

    def blob_if_any(self, key: str) -> bytes | None:
        if (data := self.blobs.read(digest_in(key))) is None:
            data = self.database.one("SELECT data FROM old_blobs WHERE key = ?", key)
        return data

    def blob(self, key: str) -> bytes:
        """Another conversation may have the same blob, but not what belongs with it."""
        owner = key.partition("-")[0]
        if not self._rows("id = ?", owner) or (data := self.blob_if_any(key)) is None:
            raise AgentError("That value is gone: its conversation was deleted.", "not_found")
        return data

    def part(self, task: int, key: str) -> Part:
        """Give the items of a map that are under this key."""
        items = msgspec.json.decode(self.blob(key), type=list[Item])
        return Part(items, self.rows.verdicts(task, items[0].row, items[-1].row))

    def _rows(self, where: str, *parameters: object) -> list[Row]:
        sql = f"SELECT id, name, persistent FROM conversations WHERE {where} ORDER BY id"
        return [Row(row[0], row[1], bool(row[2])) for row in self.database.run(sql, *parameters)]
