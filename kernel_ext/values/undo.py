"""What is said about a step's effect before it runs, after it has, and when it is taken back."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernel_ext.values.base import Free, Value
from kernel_ext.values.text import headline

IN_PART, NOT_UNDONE = "undone in part", "not undone"
NOT_STORED = "its old text may hold a secret, so only the host's memory had it, and that has gone"


class Forecast(NamedTuple):
    """What code looks as if it would do. It may do more."""

    rebinds: Sequence[str] = ()
    in_place: Sequence[str] = ()
    unrestorable: Mapping[str, str] = {}  # variables that it can reach, each with the reason
    outside: Sequence[str] = ()  # calls that act on files, databases or the network
    is_off: bool = False  # the user has switched undo off


class Effect(Value, frozen=True):
    """What a step did to the user's variables."""

    changes: Free[tuple[str, ...]] = ()  # a line for each existing variable that it changed
    names: Free[tuple[str, ...]] = ()  # of those, and of the new ones
    lasting: Free[tuple[str, ...]] = ()  # what an undo would not take back


class Report(Value, frozen=True):
    """What an undo did. Each entry is a few words on one variable, cell or file."""

    restored: Free[tuple[str, ...]] = ()
    removed: Free[tuple[str, ...]] = ()  # what the turn had made
    left: Free[tuple[str, ...]] = ()  # what was left as it is, and can be tried again
    lost: Free[tuple[str, ...]] = ()  # what cannot be taken back
    settled: tuple[str, ...] = ()  # the subjects that a later try is to leave alone

    @property
    def verdict(self) -> str:
        if not (self.left or self.lost):
            return "undone"
        return IN_PART if self.restored or self.removed else NOT_UNDONE

    def __add__(self, other: "Report") -> "Report":
        return Report(*(getattr(self, f) + getattr(other, f) for f in self.__struct_fields__))


def for_model(name: str, report: Report) -> str:
    """Say what an undo of the turn called `name` did."""
    parts = {
        "Restored to what they were before it": report.restored,
        "Removed": report.removed,
        "Not taken back": report.left + report.lost,
    }
    said = (f"{title}: {headline('; '.join(part), 600)}." for title, part in parts.items() if part)
    did = "tried to undo" if report.verdict == NOT_UNDONE else "undid"
    return " ".join([f"[The user {did} {name}.", *said, "Do not redo it unasked.]"])


def subject(kind: str, key: str) -> str:
    """Name a variable, a cell or a file in a way that is the same in every turn."""
    return f"{kind} {key}"
