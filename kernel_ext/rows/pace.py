"""How many requests one provider takes at a time, as learnt from its refusals."""

import math
from collections.abc import Callable

from kernel_ext.providers.faults import Fault
from kernel_ext.settings.providers import Providers

_FIRST_LIMIT = 8
_MOST_PAUSES = 8  # in a row, with no answer. Their back-offs add up to over a minute.
_QUIET_PAUSES = 10  # a limit that was refused is tried again after so many times its pause
_LONGEST_QUIET = 60


class Pace:
    """Owns the limit on requests in flight, and the pause that a provider has asked for.

    The limit doubles with each round of answers until the first refusal. Then it falls to what
    the provider is still working on, by at most a half for each pause, and grows by one a round.
    """

    def __init__(
        self, most: int, at_once: bool, settings: Providers, clock: Callable[[], float]
    ) -> None:
        self._most, self._settings, self._clock = most, settings, clock
        self._limit = float(most if at_once else min(most, _FIRST_LIMIT))
        self._floor = 1.0
        self._refused_limit = math.inf
        self._paused_at = self._paused_until = self._quiet_until = -math.inf
        self._pauses = 0  # since the last answer
        self._dry_since = 0.0  # the first of those
        self.has_answered = False

    @property
    def limit(self) -> int:
        return int(self._limit)

    @property
    def pause(self) -> float:
        """The seconds until the next request may be sent."""
        return max(self._paused_until - self._clock(), 0)

    def answered(self) -> None:
        self.has_answered, self._pauses = True, 0
        is_quiet = self._clock() < self._quiet_until
        ceiling = max(self._refused_limit - 1, self._limit) if is_quiet else self._most
        step = 1 if self._refused_limit == math.inf else 1 / self._limit
        self._limit = min(self._limit + step, ceiling)

    def refused(self, fault: Fault, sent_at: float, others: int) -> None:
        """Slow down. `others` is how many other requests are in flight."""
        now, settings = self._clock(), self._settings
        wait = fault.retry_after
        if sent_at >= self._paused_at:  # or it is one more of a round that was refused already
            self._dry_since = self._dry_since if self._pauses else now
            back_off = settings.retry_seconds * 2.0 ** min(self._pauses, _MOST_PAUSES)
            wait = max(wait, min(back_off, settings.max_wait_seconds))
            self._paused_at, self._pauses = now, self._pauses + 1
            self._refused_limit, self._floor = self.limit, max(self._limit / 2, 1)
        self._limit = max(min(self._limit, others), self._floor)
        self._paused_until = max(self._paused_until, now + wait)
        self._quiet_until = self._paused_until + min(_QUIET_PAUSES * self.pause, _LONGEST_QUIET)

    def is_worth_waiting(self, spare: bool) -> bool:
        """`spare` says that a healthy fallback is at hand."""
        if not (pause := self.pause):
            return True
        dry = self._clock() - self._dry_since if self._pauses else 0
        is_slow = spare and dry + pause > self._settings.failover_seconds
        return not (is_slow or self.is_spent or pause > self._settings.max_wait_seconds)

    @property
    def is_spent(self) -> bool:
        return self._pauses > _MOST_PAUSES
