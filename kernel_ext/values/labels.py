"""Short labels that still tell a run's items apart."""

import re
from collections.abc import Sequence
from itertools import takewhile

_ROOM = 40
_END = 30
_WORD_START = re.compile(r"(?<=[/\\ ])")


def short_labels(labels: Sequence[str]) -> list[str]:
    """Where labels are long, leave out what they all begin or end with."""
    if max(map(len, labels)) > _ROOM and len(set(labels)) > 1:
        labels = _without_common_ends([_WORD_START.split(label) for label in labels])
    return [_fitted(label) for label in labels]


def _without_common_ends(labels: Sequence[list[str]]) -> list[str]:
    head = _shared(labels)
    rests = [words[head:] for words in labels]
    still_long = any(len("".join(words)) > _ROOM for words in rests)
    tail = _shared([words[::-1] for words in rests]) if still_long else 0
    return [
        f"{'…' * bool(head)}{''.join(words[: len(words) - tail])}{'…' * bool(tail)}"
        for words in rests
    ]


def _shared(labels: Sequence[list[str]]) -> int:
    """Count the words that all the labels begin with."""
    columns = zip(*labels, strict=False)
    return len(list(takewhile(lambda words: len(set(words)) == 1, columns)))


def _fitted(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= 2 * _END else f"{label[:_END]}…{label[-_END:]}"
