"""How much of the journal each conversation takes, and when it was last used."""

from collections import Counter

from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.figures import REMOVABLE
from kernel_ext.host.storage.records import LAST_USED

_ANSWER_BYTES, _VERDICT_BYTES = 300, 20  # a row's digests and numbers, with its index
_BLOB_BYTES = """
    SELECT conversation, length(data) AS size
    FROM (SELECT DISTINCT conversation, blob FROM ({})) JOIN blobs ON id = blob
"""
_PARTS = (
    "SELECT conversation, length(CAST(record AS BLOB)) AS size FROM events",
    "SELECT conversation, length(CAST(execution AS BLOB)) AS size FROM executions",
    "SELECT conversation, length(data) AS size FROM old_blobs",
    f"SELECT conversation, length(CAST(text AS BLOB)) + {_ANSWER_BYTES} AS size FROM answers",
    f"""SELECT conversation, {_VERDICT_BYTES} + coalesce(length(error), 0) AS size
        FROM verdicts JOIN works ON id = work""",
    _BLOB_BYTES.format("SELECT * FROM uses"),
)


def totals(database: Database) -> Counter[int]:
    """A blob that several conversations use counts for each of them."""
    return sum((_added_up(database, part) for part in _PARTS), Counter[int]())


def of_figures(database: Database) -> Counter[int]:
    return _added_up(database, _BLOB_BYTES.format(REMOVABLE))


def last_used(database: Database, conversation: int) -> float:
    sql = f"SELECT {LAST_USED} FROM conversations WHERE id = ?"
    return float(database.one(sql, conversation))


def _added_up(database: Database, part: str) -> Counter[int]:
    sizes = Counter[int]()
    for conversation, size in database.rows(part):  # `GROUP BY` would sort the blobs themselves
        sizes[conversation] += size
    return sizes
