"""What running code emits, kept within bounds however much that is."""

from __future__ import annotations

import json
import threading
from collections.abc import Sequence
from typing import Protocol

from kernel_ext.outputs.bundles import Json, as_json, words
from kernel_ext.outputs.tables import Table, behind_text
from kernel_ext.outputs.text import Cut, Ends, Masking, Text, overwritten
from kernel_ext.values.text import count

TEXT_CHARACTERS = 20_000  # of one stream, value or traceback, unless the model is to get more

_MOST_OUTPUTS = 100
_MOST_BYTES = 8 * 2**20  # of all displays together; a single one may take half


class Collector:
    """Owns the outputs of running code, built from iopub-shaped messages. Any thread may use it.

    Two types of message are our own. `ended` says how the code ended, and `gap` stands for outputs
    that another collector has dropped. A stream or a display may also bring `tables`, which the
    model gets in place of their abridged text.
    """

    def __init__(self, room: int, mask: Masking) -> None:
        self.room, self._mask = room, mask
        self._lock = threading.RLock()  # a finalizer may print in the middle of an `add`
        self._failed = False
        self._statements: int | None = None
        self._clear()

    def add(self, msg_type: str, content: Json) -> None:
        with self._lock:
            if msg_type == "stream" and content["text"]:
                stream = self._stream(content["name"])
                stream.text.write(content["text"])
                stream.tables += _tables(content)
            elif msg_type in ("display_data", "execute_result"):
                self._append(self._display(msg_type, content))
            elif msg_type == "update_display_data":
                self._update(self._display("display_data", content))
            elif msg_type == "error":
                self._failed = True
                self._append(self._error(content))
            elif msg_type == "clear_output" and content.get("wait"):
                self._stale = True
            elif msg_type == "clear_output":
                self._clear()
            elif msg_type == "gap":
                self._widen_gap(len(self._entries), content["outputs"], content["characters"])
            elif msg_type == "ended":
                self._failed |= content["failed"]
                self._statements = content["statements"]

    @property
    def outputs(self) -> tuple[Json, ...]:
        """The outputs so far, as in an .ipynb file."""
        with self._lock:
            return tuple(entry.output for entry in self._entries)

    def messages(self) -> list[tuple[str, Json]]:
        """What to add to another collector, whose `room` is smaller by twice `LONGEST_SECRET`."""
        with self._lock:
            ended = "ended", {"failed": self._failed, "statements": self._statements}
            return [*(entry.message() for entry in self._entries), ended]

    def _clear(self) -> None:
        self._entries: list[_Entry] = []
        self._gap = _Gap()
        self._stale = False

    def _text(self, text: str | Cut = "") -> Text:
        return Text(self.room, self._mask, text)

    def _stream(self, name: str) -> _Stream:
        last = self._entries[-1] if self._entries and not self._stale else None
        if not (isinstance(last, _Stream) and last.name == name):
            last = _Stream(name, self._text())
            self._append(last)
        return last

    def _display(self, output_type: str, content: Json) -> _Display:
        data = dict(content.get("data") or {})
        # Another collector sends the plain text apart from the bundle, as a `Cut`.
        plain = content.get("plain") or str(data.pop("text/plain", ""))
        data, metadata = self._mask.value(as_json([data, content.get("metadata") or {}]))
        size = len(json.dumps([data, metadata], ensure_ascii=False).encode())
        if size > _MOST_BYTES // 2:
            note = f"[An output of {size / 2**20:,.0f} MB was too large to keep.]"
            plain = f"{words({**data, 'text/plain': str(self._text(plain))})}\n{note}"
            data, metadata, size = {}, {}, 0
        transient = content.get("transient") or {}
        if transient.get("is_assignment"):  # in `password = '…'`, the name gives a secret away
            plain = self._mask.source(str(self._text(plain)))
        display = _Display(output_type, self._text(plain), data, metadata, size, transient)
        display.tables = _tables(content)
        return display

    def _error(self, content: Json) -> _Error:
        name, value = content["ename"], content["evalue"]
        trace = content.get("plain") or "\n".join(content.get("traceback") or [f"{name}: {value}"])
        return _Error(str(self._text(name)), self._text(value), self._text(trace))

    def _append(self, entry: _Entry) -> None:
        if self._stale:
            self._clear()
        self._entries.append(entry)
        self._trim()

    def _update(self, new: _Display) -> None:
        """An update to an empty bundle takes the display away."""
        for index, entry in reversed(list(enumerate(self._entries))):
            if isinstance(entry, _Display) and new.id and entry.id == new.id:
                self._entries[index : index + 1] = [new] if new.output["data"] else []
        self._trim()

    def _trim(self) -> None:
        """Widen a gap in the middle until the rest fits. The newest output always stays."""
        entries = self._entries
        while len(entries) > _MOST_OUTPUTS or sum(entry.size for entry in entries) > _MOST_BYTES:
            gap = entries.index(self._gap) if self._gap.outputs else len(entries) // 2 - 1
            place = gap + 1 if gap + 2 < len(entries) else gap - 1
            told = Ends(0)
            entries.pop(place).tell(told)
            self._widen_gap(place, 1, len(told))

    def _widen_gap(self, place: int, outputs: int, characters: int) -> None:
        if not self._gap.outputs:
            self._entries.insert(place, self._gap)
        self._gap.outputs += outputs
        self._gap.characters += characters


def _tables(content: Json) -> list[Table]:
    """They are no part of any output, so they are masked only when a model is told of them."""
    return [Table(*as_json(fields)) for fields in content.get("tables", ())]


class _Entry(Protocol):
    size: int

    @property
    def output(self) -> Json:
        """This entry as a notebook output, for the user."""

    def abridged(self) -> list[Table]:
        """The tables of which this entry's text shows only a part."""

    def tell(self, ends: Ends, swaps: Sequence[tuple[str, str]] = ()) -> None:
        """Add this entry to the model's text, with fuller texts for its abridged tables."""

    def message(self) -> tuple[str, Json]:
        """This entry as a message for another collector."""


class _Stream:
    """Consecutive writes to stdout or stderr."""

    size = 0

    def __init__(self, name: str, text: Text) -> None:
        self.name, self.text = name, text
        self.tables: list[Table] = []

    @property
    def output(self) -> Json:
        return {"output_type": "stream", "name": self.name, "text": overwritten(str(self.text))}

    def abridged(self) -> list[Table]:
        return self.tables

    def tell(self, ends: Ends, swaps: Sequence[tuple[str, str]] = ()) -> None:
        self.text.tell(ends, swaps)

    def message(self) -> tuple[str, Json]:
        return "stream", {"name": self.name, "text": self.text.cut(), "tables": self.tables}


class _Display:
    """A display or a value. `data` is its bundle without the plain text."""

    def __init__(
        self, kind: str, plain: Text, data: Json, metadata: Json, size: int, transient: Json
    ) -> None:
        self.size, self.id = size, transient.get("display_id")
        self._plain = plain
        self.tables: list[Table] = []
        self._content = {"data": data, "metadata": metadata, "transient": as_json(transient)}
        if text := str(plain):
            data = {**data, "text/plain": text}
        self.output: Json = {"output_type": kind, "data": data, "metadata": metadata}
        if kind == "execute_result":
            self.output["execution_count"] = None

    def abridged(self) -> list[Table]:
        page = self.output["data"].get("text/html")
        if self.tables or not isinstance(page, str):
            return self.tables
        table = behind_text(page, str(self._plain))
        return [table] if table else []

    def tell(self, ends: Ends, swaps: Sequence[tuple[str, str]] = ()) -> None:
        said = words(self.output["data"])
        if said in dict(swaps):
            ends.add_lines(dict(swaps)[said])
        elif said == str(self._plain):
            self._plain.tell(ends, swaps)  # it knows how long it was before it was cut
        else:
            ends.add_lines(said)

    def message(self) -> tuple[str, Json]:
        content = {**self._content, "plain": self._plain.cut(), "tables": self.tables}
        return self.output["output_type"], content


class _Error:
    size = 0

    def __init__(self, name: str, value: Text, trace: Text) -> None:
        self._name, self._value, self._trace = name, value, trace

    @property
    def output(self) -> Json:
        return {
            "output_type": "error",
            "ename": self._name,
            "evalue": str(self._value),
            "traceback": str(self._trace).split("\n"),
        }

    def abridged(self) -> list[Table]:
        return []

    def tell(self, ends: Ends, swaps: Sequence[tuple[str, str]] = ()) -> None:
        self._trace.tell(ends)

    def message(self) -> tuple[str, Json]:
        content = {"ename": self._name, "evalue": self._value.cut(), "plain": self._trace.cut()}
        return "error", content


class _Gap:
    """Stands for the outputs that were dropped."""

    size = 0

    def __init__(self) -> None:
        self.outputs = self.characters = 0

    @property
    def output(self) -> Json:
        note = f"[… {count(self.outputs, 'output')} left out …]\n"
        return {"output_type": "stream", "name": "stdout", "text": note}

    def abridged(self) -> list[Table]:
        return []

    def tell(self, ends: Ends, swaps: Sequence[tuple[str, str]] = ()) -> None:
        ends.skip(self.characters)

    def message(self) -> tuple[str, Json]:
        return "gap", {"outputs": self.outputs, "characters": self.characters}
