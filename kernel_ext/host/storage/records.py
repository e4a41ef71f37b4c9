"""Writing and reading single events, with the blobs that they use."""

from collections.abc import Iterator

import msgspec

from kernel_ext.host.storage import packing
from kernel_ext.host.storage.blobs import Blobs, Purpose, Use, digest_in
from kernel_ext.host.storage.database import Database
from kernel_ext.outputs.image_headers import header_of
from kernel_ext.redaction import find_marker
from kernel_ext.values import events as e
from kernel_ext.values.base import encode

_DECODER = msgspec.json.Decoder(e.Record)
# The time of the last event or replay of a row of `conversations`.
LAST_USED = """max(replayed, coalesce((
    SELECT CASE WHEN json_valid(record) THEN json_extract(record, '$.time') END
    FROM events WHERE conversation = id ORDER BY number DESC LIMIT 1
), created))"""


class Records:
    """Owns the rows of the table `events`. Whoever writes one must have begun a transaction."""

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._db, self._blobs = database, blobs

    def add(self, conversation: int, record: e.Record) -> None:
        text = self._packed(conversation, record, encode(record).decode())
        row = conversation, record.number, record.event.task, text
        self._db.run("INSERT INTO events VALUES (?, ?, ?, ?)", *row)

    def rewrite(self, conversation: int, record: e.Record, text: str) -> None:
        """Put `text`, which is the JSON of `record`, in place of what has that number."""
        self._blobs.release(conversation, record.number)
        sql = (
            "UPDATE events SET record = ?1 WHERE conversation = ?2 AND number = ?3 AND record != ?1"
        )
        self._db.run(sql, self._packed(conversation, record, text), conversation, record.number)

    def needs(self, event: e.AnyEvent) -> list[tuple[str, Purpose]]:
        """The keys of the blobs that an event needs. One that is not listed would be collected."""
        match event:
            case e.Started(plan=plan) if plan:
                is_open = self._db.one("SELECT open FROM works WHERE id = ?", event.task)
                inputs = (plan.shared, *(part.item for part in plan.assignments))
                return [(key, "input") for key in inputs if key and is_open]
            case e.Started(map=rows) if rows:
                return [(key, "other") for key in (*rows.parts, rows.layout)]
            case e.Ended(value=key) | e.FileKept(old=key) | e.CellsKept(old=key) if key:
                return [(key, "other")]
        return []

    def where(self, condition: str, *parameters: object) -> Iterator[e.Record]:
        sql = f"SELECT record FROM events WHERE {condition} ORDER BY number"
        return (self.decode(text) for (text,) in self._db.rows(sql, *parameters))

    def decode(self, packed: str) -> e.Record:
        try:
            return _decode(packing.unpack(packed, self._blob))
        except msgspec.DecodeError as error:
            raise self._db.damaged(error) from error

    def _blob(self, digest: str) -> bytes:
        if (data := self._blobs.read(digest)) is None:
            raise self._db.damaged("a part of an event is missing")
        return data

    def _packed(self, conversation: int, record: e.Record, text: str) -> str:
        packed, strings = packing.pack(text)
        uses = [Use(digest_in(key), purpose) for key, purpose in self.needs(record.event)]
        for digest, data in strings.items():
            self._blobs.add(digest, data)
            uses.append(Use(digest, "figure" if header_of(data) else "other"))
        self._blobs.use(conversation, record.number, uses)
        return packed


def _decode(text: str) -> e.Record:
    try:
        return _DECODER.decode(text)
    except msgspec.ValidationError:
        return _DECODER.decode(_mended(text))


def _mended(record: str) -> bytes:
    """Restore a word of the format that release 0.1.0 masked as a secret.

    Only a word of eight characters or more could be masked, and decoding checks just two of those.
    """
    plain = msgspec.json.decode(record)
    match plain:
        case {"event": {"card": {"kind": str(word)} as card}} if find_marker(word):
            card["kind"] = "question"
        case {"event": {"reply": {"stop": str(word)} as reply}} if find_marker(word):
            reply["stop"] = "tool_calls"
    return msgspec.json.encode(plain)
