"""What the journal keeps of maps. Their rows are too many to be events."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from kernel_ext.host.storage.database import Database
from kernel_ext.rows.store import Settled
from kernel_ext.values.base import encode
from kernel_ext.values.errors import Failure
from kernel_ext.values.rows import KeptAnswer, Tally, Verdict

_ANSWERS = """
    SELECT CASE WHEN conversation = ?1 THEN id END,
        work, key, chosen, author, address, provider, model, text
    FROM answers WHERE key IN (SELECT value FROM json_each(?2))
    ORDER BY conversation = ?1, work, id
"""
_VERDICTS = """
    SELECT row, text, coalesce(provider, ''), coalesce(model, ''), cached, tokens, error
    FROM verdicts LEFT JOIN answers ON answer = id
    WHERE verdicts.work = ? AND row BETWEEN ? AND ? ORDER BY row
"""


class RowTables:
    """Owns the queries on the tables `answers`, `verdicts` and `tallies`."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def answers(self, conversation: int, keys: Collection[str]) -> list[KeptAnswer]:
        """Those of this conversation come last, and only they have their ids."""
        found = self._db.rows(_ANSWERS, conversation, encode(list(keys)).decode())
        return [KeptAnswer(*row) for row in found]

    def verdicts(self, task: int, first: int, last: int) -> list[Verdict]:
        return [
            Verdict(row, text, provider, model, bool(cached), tokens, _failure(error))
            for row, text, provider, model, cached, tokens, error in self._db.rows(
                _VERDICTS, task, first, last
            )
        ]

    def tally(self, task: int) -> Tally | None:
        text = self._db.one("SELECT tally FROM tallies WHERE work = ?", task)
        return msgspec.json.decode(text, type=Tally) if text else None

    def keep(self, conversation: int, task: int, settled: Sequence[Settled], tally: Tally) -> None:
        with self._db.transaction():
            rows = [
                (
                    task,
                    verdict.row,
                    answer and (answer.id or self._add(conversation, answer)),
                    verdict.cached,
                    verdict.tokens,
                    verdict.error and encode(verdict.error).decode(),
                )
                for _, verdict, answer, _ in settled
            ]
            self._db.run_each("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._db.run(
                "INSERT OR REPLACE INTO tallies VALUES (?, ?)", task, encode(tally).decode()
            )

    def reject(self, task: int, failures: Mapping[int, Failure]) -> None:
        """Fail these rows. Their answers lose their keys, so that no map finds them again."""
        rows = [(task, row, encode(failure).decode()) for row, failure in failures.items()]
        of_row = "work = ?1 AND row = ?2"
        answer = f"SELECT answer FROM verdicts WHERE {of_row}"
        with self._db.transaction():
            self._db.run_each(f"UPDATE verdicts SET error = ?3 WHERE {of_row}", rows)
            self._db.run_each(
                f"UPDATE answers SET key = '' WHERE id = ({answer})",
                [row[:2] for row in rows],
            )

    def _add(self, conversation: int, answer: KeptAnswer) -> int:
        sql = "INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self._db.run(sql, conversation, *answer[1:])
        return int(self._db.one("SELECT last_insert_rowid()"))


def _failure(text: str | None) -> Failure | None:
    return msgspec.json.decode(text, type=Failure) if text else None
