"""The one error that users see, as an exception and as a value, and helpers to word it."""

from collections.abc import Iterable
from typing import Any

from kernel_ext.values.base import Free, Value
from kernel_ext.values.text import headline, printable


class Failure(Value, frozen=True):
    """Why something failed: a kind for programs, and the cause and next step for people."""

    kind: str
    message: Free[str]


class AgentError(Exception):
    """An expected failure. Its message names the cause and what to do next."""

    outcome: Any = None  # the `Outcome`, when it is a turn or a run that failed

    def __init__(self, message: str, kind: str = "usage") -> None:
        super().__init__(message)
        self.kind = kind

    @property
    def failure(self) -> Failure:
        return Failure(self.kind, str(self))

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return printable(str(self)).splitlines()


class DiskFull(AgentError):
    """The journal cannot be written just now, most likely because its disk is full."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "journal")


def innermost(error: BaseException) -> BaseException:
    """Give the first error inside the exception groups that task groups wrapped around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def explain(error: BaseException, limit: int = 300) -> str:
    """Give one line for an exception, or for the first of a group."""
    error = innermost(error)
    return headline(f"{type(error).__name__}: {error}".removesuffix(": "), limit)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Give " Did you mean `x`?" for the known word nearest to a mistyped one, else nothing."""
    import difflib

    nearest = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean `{nearest[0]}`?" if nearest else ""
