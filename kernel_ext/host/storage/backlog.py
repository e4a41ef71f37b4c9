"""Moving what was written before format 8 into shared blobs.

The journal reads the same before, during and after. Each step is one transaction, which also notes
how far it got. So a kill or a full disk only delays the rest.
"""

from collections.abc import Iterator

from kernel_ext.host.storage.blobs import digest_in
from kernel_ext.host.storage.database import BATCH_BYTES
from kernel_ext.host.storage.journal import Journal
from kernel_ext.values.errors import DiskFull

_BATCH_EVENTS = 200
_SPARE_BYTES = 4 * BATCH_BYTES


def waiting(journal: Journal) -> list[int]:
    """The conversations that have a backlog."""
    return [number for (number,) in journal.database.run("SELECT conversation FROM backlog")]


def work_off(journal: Journal, conversation: int) -> Iterator[None]:
    """Take a step for each `next`. Between two steps, anything may be done to the journal."""
    database = journal.database
    while last := database.one("SELECT through FROM backlog WHERE conversation = ?", conversation):
        # A log that has filled the disk can only be emptied if all before it is in the file.
        database.empty_log()
        if database.free_on_disk() < _SPARE_BYTES:
            raise DiskFull("The disk is nearly full, and new work needs what is left.")
        with database.transaction():
            room = BATCH_BYTES
            while last and room > 0:
                room -= max(_move(journal, conversation, last), BATCH_BYTES // _BATCH_EVENTS)
                last -= 1
            sql = "UPDATE backlog SET through = ? WHERE conversation = ?"
            database.run(sql, last, conversation)
        yield
    # Only now does every event that needs one of these have its copy.
    for (key,) in database.run("SELECT key FROM old_blobs WHERE conversation = ?", conversation):
        database.run("DELETE FROM old_blobs WHERE key = ?", key)
        yield
    database.run("DELETE FROM backlog WHERE conversation = ?", conversation)


def _move(journal: Journal, conversation: int, number: int) -> int:
    """Store one event as if it were new, and give about how many bytes that has written."""
    sql = "SELECT record FROM events WHERE conversation = ? AND number = ?"
    text = journal.database.one(sql, conversation, number) or ""
    record, size = journal.events.decode(text), len(text)
    for key, _ in journal.events.needs(record.event):
        if (data := journal.blob_if_any(key)) is not None:
            journal.blobs.add(digest_in(key), data)
            size += len(data)
    journal.events.rewrite(conversation, record, text)
    return size
