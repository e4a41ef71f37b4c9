# SavedAnswers gives what a language model said about each row, without asking it again.
# It stands alone, since it is copied into exported notebooks.

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any


class SavedAnswers:
    """Each table is a question and its lines: the `key` of an item, and its answer as JSON."""

    def __init__(self, *tables: tuple[str, str], typed: bool = False) -> None:
        self._typed = typed
        self._tables = [
            (question, dict(line.partition(" ")[::2] for line in lines.splitlines()))
            for question, lines in tables
        ]

    @staticmethod
    def key(text: str) -> str:
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    def ask_many(self, prompt: str, items: Any, *, returns: Any = None, **_: object) -> Any:
        """Look up each item by its text, so the rows may come in any order."""
        texts = list(map(self._text, self._rows(items)))
        rows = []
        for text, answer in zip(texts, self._answers(prompt, texts), strict=True):
            status = "missing" if text is None else "completed" if answer else "failed"
            value = self._value(answer, returns)
            rows.append(SimpleNamespace(item=text, status=status, value=value))

        def to_frame() -> Any:
            import pandas  # type: ignore[import-untyped, unused-ignore]

            keys = list(items) if isinstance(items, Mapping) else None
            index = items.index if hasattr(items, "iloc") else keys
            return pandas.DataFrame(map(vars, rows), index, ["item", "status", "value"])

        status = "failed" if any(row.status == "failed" for row in rows) else "completed"
        values = [row.value for row in rows]
        return SimpleNamespace(status=status, text="", value=values, rows=rows, to_frame=to_frame)

    def _answers(self, prompt: str, texts: list[str | None]) -> list[Any]:
        for table in self._tables:
            question, known = table
            answers = [
                "" if text is None else known.get(self.key(text), known.get(f"row-{row}"))
                for row, text in enumerate(texts)
            ]
            if question == prompt and None not in answers:
                self._tables.remove(table)  # a question that was put twice has two tables
                self._tables.append(table)
                return answers
        raise LookupError(f"Some of these rows are not those that were asked about: {prompt!r}")

    def _value(self, answer: str, returns: Any) -> Any:
        if answer and returns and self._typed:
            import msgspec

            return msgspec.json.decode(answer, type=returns, strict=False)
        return json.loads(answer or "null")

    def _rows(self, items: Any) -> Any:
        if hasattr(items, "itertuples"):  # a pandas table
            items = items.to_dict("records")
        elif hasattr(items, "iter_rows"):  # a polars table
            items = items.to_dicts()
        return items.values() if isinstance(items, Mapping) else items

    def _text(self, item: object) -> str | None:
        item = self._plain(item)
        if item is None or isinstance(item, str):
            return item
        if isinstance(item, dict) and item and all(field is None for field in item.values()):
            return None
        return json.dumps(item, ensure_ascii=False, separators=(",", ":"))

    def _plain(self, item: Any) -> Any:
        if dataclasses.is_dataclass(item):
            item = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        for convert in ("_asdict", "model_dump", "tolist"):
            item = getattr(item, convert)() if hasattr(item, convert) else item
        if isinstance(item, Mapping):
            return {str(name): self._plain(field) for name, field in item.items()}
        if isinstance(item, list | tuple):
            return list(map(self._plain, item))
        if item is None or type(item).__name__ == "NAType" or item != item:
            return None
        is_finite = isinstance(item, float) and abs(item) != float("inf")
        return item if is_finite or isinstance(item, str | int) else str(item)
