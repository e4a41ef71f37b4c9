"""What a keeper is, and the room that keepers share."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernel_ext.kernel.steps.objects import Preview, fitted

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})


class TooLarge(Exception):
    """An object turned out not to fit while it was being saved."""


@dataclass
class Room:
    """How many more bytes may be saved."""

    left: int

    def take(self, size: int) -> bool:
        fits = size <= self.left
        self.left -= size * fits
        return fits


class Words(NamedTuple):
    """What a keeper needs to describe a change."""

    preview: Preview
    earlier: Callable[[Any], Any]  # gives the saved copy of an array, or else the array itself

    def listed(self, labels: Sequence[str], what: str) -> list[str]:
        """Give ["a, b removed"], or nothing if there are no labels."""
        shown = (self.preview.cut(label, 40) for label in labels)
        return [f"{fitted(shown, len(labels), 80)} {what}"] if labels else []


class Keeper:
    """Looks after one layer of an object's state, such as a list's items or its attributes.

    It never looks inside the `parts` that the object refers to, which have keepers of their own.
    """

    # True for a pandas frame. It is restored whenever one of its arrays is, and describes those.
    follows_parts = False

    def parts(self, value: Any) -> Sequence[Any]:
        return ()

    def size(self, value: Any) -> int:
        """The most bytes that a saved state can come to hold."""
        return 0

    def save(self, value: Any) -> Any:
        return None

    def is_same(self, value: Any, saved: Any) -> bool:
        return True

    def restore(self, value: Any, saved: Any) -> None:
        """Write the saved state back into the same object."""

    def mark(self, value: Any) -> Any:
        """Give what `matches` needs to notice a later change. It need not allow a `restore`."""
        return self.save(value)

    def matches(self, value: Any, mark: Any) -> bool:
        return self.is_same(value, mark)

    def held(self, value: Any, saved: Any) -> int:
        """The bytes that a saved state or a mark takes beside the object as it is now."""
        return sys.getsizeof(saved)

    def copy_in(self, saved: Any) -> Any:
        """Give the copy of an array that its saved state holds, or None."""

    def describe(self, value: Any, saved: Any, words: Words) -> list[str]:
        """Say how the object differs from the saved state. Nothing means that it looks the same."""
        return ["changed"]

    def label(self, saved: Any, part: object, words: Words) -> str:
        """Give the code that leads from the object to a part, such as `['a']`, if there is any."""
        return ""


def is_equal(a: object, b: object) -> bool:
    """Whether these are one object, or plain values that are alike. No foreign code runs."""
    return a is b or (type(a) is type(b) and type(a) in PLAIN and (a == b or (a != a and b != b)))


def counts(before: int, after: int, noun: str) -> str:
    return f"{before:,} → {after:,} {noun}"
