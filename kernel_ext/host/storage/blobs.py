"""Large values, each stored once under its digest, and which events use them."""

import hashlib
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from kernel_ext.host.storage.database import Database

# An input is needed only while its run is open. The others are needed for as long as their event.
Purpose = Literal["input", "figure", "other"]

_HOLD_SECONDS = 86400
_REMOVED_AT_ONCE = 2**20
_UNUSED = """
    SELECT id, length(data) FROM blobs WHERE NOT EXISTS (SELECT 1 FROM uses WHERE blob = id)
    ORDER BY length(data), id DESC
"""


class Use(NamedTuple):
    digest: str
    purpose: Purpose


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_in(key: str) -> str:
    """An event names a blob by a key: its conversation's id, a hyphen, and the digest."""
    return key.rpartition("-")[2]


class Blobs:
    """Owns the queries on the tables `blobs` and `uses`.

    A blob must get a use in the transaction that adds it, or it may be collected at any moment.
    """

    def __init__(self, database: Database) -> None:
        self._db = database

    def read(self, digest: str) -> bytes | None:
        data: bytes | None = self._db.one("SELECT data FROM blobs WHERE digest = ?", digest)
        return data

    def add(self, digest: str, data: bytes) -> None:
        self._db.run("INSERT OR IGNORE INTO blobs VALUES (NULL, ?, ?)", digest, data)

    def use(self, conversation: int, event: int, uses: Iterable[Use]) -> None:
        """A digest with no blob is passed over: a file that holds a secret is never stored."""
        sql = "INSERT OR IGNORE INTO uses SELECT ?, ?, id, ?, NULL FROM blobs WHERE digest = ?"
        for digest, purpose in uses:
            self._db.run(sql, conversation, event, purpose, digest)

    def hold(self, conversation: int, digest: str, data: bytes) -> None:
        """Keep a blob for a day, in which time the event that is to use it may or may not come."""
        sql = "INSERT OR REPLACE INTO uses SELECT ?, 0, id, 'other', ? FROM blobs WHERE digest = ?"
        with self._db.transaction():
            self.add(digest, data)
            self._db.run(sql, conversation, time.time() + _HOLD_SECONDS, digest)

    def release(self, conversation: int, event: int) -> None:
        self._db.run("DELETE FROM uses WHERE conversation = ? AND event = ?", conversation, event)

    def release_inputs(self, conversation: int, task: int) -> bool:
        """Say whether it had any."""
        self._db.run(
            "DELETE FROM uses WHERE conversation = ? AND purpose = 'input' "
            "AND event = (SELECT min(number) FROM events WHERE work = ?)",
            conversation,
            task,
        )
        return bool(self._db.one("SELECT changes()"))

    def unused(self) -> list[list[int]]:
        """Give the ids of the blobs that nothing uses, in batches for `remove`.

        Removing a blob can take twice its size in the log. So the smallest come first, and on a
        disk that is nearly full they make room for the larger ones.
        """
        self._db.run("DELETE FROM uses WHERE expires < ?", time.time())
        batches: list[list[int]] = []
        room = 0
        for blob, size in self._db.run(_UNUSED):
            if size > room or not batches:
                batches.append([])
                room = _REMOVED_AT_ONCE
            batches[-1].append(blob)
            room -= size
        return batches

    def remove(self, blobs: Iterable[int]) -> None:
        """One that has come into use again since `unused` stays."""
        sql = "DELETE FROM blobs WHERE id = ? AND NOT EXISTS (SELECT 1 FROM uses WHERE blob = id)"
        with self._db.transaction():
            self._db.run_each(sql, [(blob,) for blob in blobs])
