"""A text file as it is on disk: its diff against new text, and that text in its own form."""

import codecs
import hashlib
import io
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

_CONTEXT = 3
# difflib's time grows with the product of the two lengths. Past this, one block replaces another.
_MOST_LINE_PAIRS = 2_000_000
# Children write files concurrently. With several locks, one stuck disk does not stop every write.
_LOCKS = [threading.Lock() for _ in range(64)]


@dataclass(frozen=True)
class TextFile:
    path: Path
    data: bytes | None  # None when there is no such file yet

    @property
    def fingerprint(self) -> str:
        content = b"" if self.data is None else b"\0" + self.data
        return hashlib.sha256(os.fsencode(self.path) + content).hexdigest()

    @property
    def text(self) -> str:
        """The content as a model sees it: no BOM, and every line ended by LF."""
        return with_lf(self._decoded)

    def encode(self, text: str) -> bytes:
        """Give `text` this file's BOM and line ends."""
        if not self.data:
            return text.encode()
        ended = _ended_like(self._decoded, with_lf(text.removeprefix("\ufeff")))
        return ended.encode("utf-8-sig" if self.data.startswith(codecs.BOM_UTF8) else "utf-8")

    def diff(self, other: "TextFile", name: str) -> str:
        """Give the unified diff that leads to `other`, whole."""
        header = f"--- {'/dev/null' if self.data is None else name}\n+++ {name}\n"
        return header + "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
            for line in hunks(_lines(self.text), _lines(other.text))
        )

    @property
    def _decoded(self) -> str:
        return (self.data or b"").decode("utf-8-sig")


def lock_for(path: Path) -> threading.Lock:
    return _LOCKS[hash(path) % len(_LOCKS)]


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _ended_like(saved: str, text: str) -> str:
    """Give `text` the line ends of `saved`. Unmoved lines keep theirs, others get the commonest."""
    ends = re.findall(r"\r\n?|\n", saved)
    usual = Counter(ends or "\n").most_common(1)[0][0]
    old, new = _lines(with_lf(saved)), _lines(text)
    if len(old) != len(new):
        head, tail = _common_ends(old, new)
        ends[head : len(old) - tail] = [usual] * (len(new) - head - tail)
    pairs = zip(new, chain(ends, repeat(usual)), strict=False)
    ended = "".join(line.replace("\n", end) for line, end in pairs)
    # A CR just before an empty line's LF would read as one CRLF, and that line would be lost.
    return ended if with_lf(ended) == text else text.replace("\n", usual)


def _lines(text: str) -> list[str]:
    # `str.splitlines` would also split at form feeds and U+2028.
    return io.StringIO(text, newline="").readlines()


def _common_ends(old: list[str], new: list[str]) -> tuple[int, int]:
    """Count the lines that both start with, and then those that both end with."""
    most = min(len(old), len(new))
    head = next((index for index in range(most) if old[index] != new[index]), most)
    most -= head
    return head, next((index for index in range(most) if old[~index] != new[~index]), most)


def hunks(old: list[str], new: list[str]) -> Iterator[str]:
    """Give the body of a unified diff, in time that does not grow with the square of the lines."""
    import difflib

    skipped, cut = (max(0, same - _CONTEXT) for same in _common_ends(old, new))
    old, new = old[skipped : len(old) - cut], new[skipped : len(new) - cut]
    if len(old) * len(new) > _MOST_LINE_PAIRS:
        yield f"@@ -{skipped + 1},{len(old)} +{skipped + 1},{len(new)} @@\n"
        yield from (f"-{line}" for line in old)
        yield from (f"+{line}" for line in new)
        return
    for line in list(difflib.unified_diff(old, new, n=_CONTEXT))[2:]:
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda start: str(int(start[0]) + skipped), line)
        yield line
