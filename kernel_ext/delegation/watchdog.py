"""Deciding when to end a child, and when to recover a delegation's lost result. Callers act."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from kernel_ext.delegation.kernels.connection import Pulse, died
from kernel_ext.settings import Settings
from kernel_ext.settings.delegation import Watchdog
from kernel_ext.values.errors import Failure

Clock = Callable[[], float]

_SETTLED_CHECKS = 2
_GRACE_SECONDS = 2.0  # how late a check may come on a machine that is merely busy


class Stopwatch:
    """Times the gap between checks. A far too long gap means the machine slept, and counts as 0."""

    def __init__(self, clock: Clock, interval: float) -> None:
        self._clock, self._interval = clock, interval
        self._last = clock()

    def lap(self) -> float:
        before, self._last = self._last, self._clock()
        seconds = self._last - before
        return seconds if seconds <= 2 * self._interval + _GRACE_SECONDS else 0.0


@dataclass(frozen=True)
class ChildStatus:
    # "person" and "queue" are waits that are not the child's doing; "tool" is an outside tool.
    awaits: Literal["model", "kernel", "tool", "person", "queue"]
    progress: object = None  # differs from the last whenever the child has got further
    pulse: Pulse = "alive"


class ChildWatch:
    """A child's time limit, and the signs that it will never end by itself."""

    def __init__(self, settings: Settings, timeout: float | None, stopwatch: Stopwatch) -> None:
        self._limit = timeout or settings.delegation.child_seconds
        self._stall_limit = settings.watchdog.stall_seconds
        self._stopwatch = stopwatch
        self._progress: object = None
        self._stalled = 0.0
        self.seconds = 0.0  # the child's time, without waits for a person or in a queue

    def check(self, seen: ChildStatus) -> Failure | None:
        lap = self._stopwatch.lap()
        if seen.pulse == "dead":
            return died().failure
        moved, self._progress = seen.progress != self._progress, seen.progress
        if seen.awaits in ("person", "queue"):
            self._stalled = 0.0
            return None
        self.seconds += lap
        working = seen.awaits == "tool" or (seen.awaits == "kernel" and seen.pulse == "alive")
        self._stalled = 0.0 if moved or working else self._stalled + lap
        if 0 < self._limit <= self.seconds:
            return Failure(
                "timeout", f"Stopped at the time limit of {self._limit:g} s. Raise `--timeout`."
            )
        if 0 < self._stall_limit <= self._stalled:
            return Failure(
                "stalled",
                f"Stopped as stalled: its {seen.awaits} gave no sign for {self._stall_limit:g} s. "
                "Run it again, or raise `Watchdog.stall_seconds`.",
            )
        return None


@dataclass(frozen=True)
class ChildCounts:
    """The children of one delegation, by state. Those of other delegations are not counted."""

    ended: int = 0
    live: int = 0
    unstarted: int = 0
    queued: bool = False  # the run waits for a kernel, or for disk space

    @property
    def settled(self) -> bool:
        return self.ended > 0 and not (self.live or self.unstarted or self.queued)

    @property
    def stuck(self) -> bool:
        return not (self.settled or self.live or self.queued)


# "release" hands the open call what the journal holds. "retry" stops the turn, and then starts
# it again with a hidden message. "give_up" fails it.
Remedy = Literal["release", "retry", "give_up"]


class DelegationWatch:
    """Watches one delegation for as long as it is open, and is dropped when it has returned."""

    def __init__(self, limits: Watchdog, stopwatch: Stopwatch, recoveries: int = 0) -> None:
        self._limits, self._stopwatch = limits, stopwatch
        self._exhausted = recoveries >= limits.max_recoveries
        self._stage: Literal["watching", "armed", "spent"] = "watching"
        self._streak = 0
        self._stuck = 0.0

    def check(self, children: ChildCounts) -> Remedy | None:
        lap = self._stopwatch.lap()
        if self._stage == "spent":
            return None
        self._streak = self._streak + 1 if children.settled or self._stage == "armed" else 0
        self._stuck = self._stuck + lap if children.stuck else 0.0
        if self._stage == "armed":
            return self._move("spent", "retry") if self._streak >= _SETTLED_CHECKS else None
        overdue = children.stuck and self._stuck >= self._limits.birth_seconds
        if self._streak < _SETTLED_CHECKS and not overdue:
            return None
        return self._move("spent", "give_up") if self._exhausted else self._move("armed", "release")

    def _move(self, stage: Literal["armed", "spent"], remedy: Remedy) -> Remedy:
        self._stage, self._streak = stage, 0
        return remedy
