"""Text that may grow without limit, of which only the two ends are kept, with secrets masked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from kernel_ext.values.text import LONGEST_SECRET, gap_note, well_formed

_BATCH_CHARACTERS = 16_384
_TELLING_START = 8  # a shorter start of a secret may be the end of an ordinary word
_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))?")
_BASE64 = re.compile(r"(?<=;base64,)[\w+/=]{64,}")


class Masking(Protocol):
    """What is needed of `kernel_ext.redaction.Mask`. These defaults mask nothing."""

    def text(self, text: str) -> str:
        return text

    def source(self, text: str) -> str:
        return text

    def split(self, text: str) -> tuple[str, str]:
        return text, ""

    def value(self, value: Any) -> Any:
        return value


class NoMask(Masking):
    """For a child's kernel, which is not told the secrets. The host masks what it sends."""


class Cut(NamedTuple):
    """A text on its way from one `Text` to another. In JSON it is a list."""

    head: str
    left_out: int
    tail: str


class Ends:
    """The two ends of a text, and a count of what lay between them."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self.head = self.tail = ""
        self.left_out = 0

    def add(self, text: str) -> None:
        room = 0 if self.left_out else self._half - len(self.head)
        self.head += text[:room]
        tail = self.tail + text[room:]
        excess = max(0, len(tail) - self._half)
        self.tail, self.left_out = tail[excess:], self.left_out + excess

    def add_lines(self, text: str) -> None:
        """Add text for the model: whole lines, without colours or embedded files."""
        text = _plain(text)
        self.add(text if text.endswith("\n") else text + "\n")

    def skip(self, characters: int) -> None:
        self.tail, self.left_out = "", self.left_out + len(self.tail) + characters

    def __len__(self) -> int:
        return len(self.head) + self.left_out + len(self.tail)

    def __str__(self) -> str:
        return self.head + (gap_note(self.left_out) if self.left_out else "") + self.tail


class Text:
    """A growing text. What is written is masked and then cut to its two ends, a batch at a time."""

    def __init__(self, limit: int, mask: Masking, text: str | Cut = "") -> None:
        self._mask = mask
        self._ends = Ends(limit)
        self._batch: list[str] = []
        self._batched = 0
        self.write(text)

    def write(self, text: str | Cut) -> None:
        if not isinstance(text, str):
            self._write_cut(*text)
            return
        self._batch.append(text)
        self._batched += len(text)
        if self._batched > _BATCH_CHARACTERS:
            self._batch.append(self._settle())

    def cut(self) -> Cut:
        return Cut(self._ends.head, self._ends.left_out, self._ends.tail + self._unsettled())

    def tell(self, ends: Ends, swaps: Sequence[tuple[str, str]] = ()) -> None:
        """Add this to the model's text. Each of `swaps` is a part of it, and what to put there."""
        head, left_out, tail = self.cut()
        parts = [head, tail] if left_out else [head + tail]
        for old in dict(swaps):
            parts = _swapped(parts, old, [new for each, new in swaps if each == old])
        if left_out:
            ends.add(_plain(parts[0]))
            ends.skip(left_out)
        ends.add_lines(parts[-1])

    def __str__(self) -> str:
        return str(self._ends) + self._unsettled()

    def _write_cut(self, head: str, left_out: int, tail: str) -> None:
        """Take a text that was cut where its secrets were not known, and keep no part of one."""
        if not left_out:
            *shortened, rest = (head + tail).split("…")  # `Preview` marks each of its cuts with "…"
            self.write("…".join([*map(self._without_started_secret, shortened), rest]))
            return
        self.write(head)
        self._ends.skip(len(self._settle()) + left_out + LONGEST_SECRET)
        self.write(self._mask.text(tail)[LONGEST_SECRET:])

    def _without_started_secret(self, text: str) -> str:
        safe, start = self._mask.split(text)
        return safe if len(start) >= _TELLING_START else safe + start

    def _settle(self) -> str:
        """Mask and cut the batch. Give back its end, if a secret may begin there."""
        settled, unsure = self._mask.split("".join(self._batch))
        self._batch, self._batched = [], 0
        self._ends.add(well_formed(settled))
        return unsure

    def _unsettled(self) -> str:
        return well_formed(self._mask.text("".join(self._batch)))


def overwritten(text: str) -> str:
    """Keep the last state of each line that a progress bar redrew."""
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def without_escapes(text: str) -> str:
    """Take out colours, and all else that is addressed to a terminal."""
    return _ANSI.sub("", text)


def _swapped(parts: list[str], old: str, news: list[str]) -> list[str]:
    """Put `news` in the places of `old`, unless their numbers differ and it is unclear which."""
    if sum(part.count(old) for part in parts) != len(news):
        return parts
    following = iter(news)
    pieces = [part.split(old) for part in parts]
    return [first + "".join(next(following) + each for each in rest) for first, *rest in pieces]


def _plain(text: str) -> str:
    return _BASE64.sub("…", without_escapes(overwritten(text)))
