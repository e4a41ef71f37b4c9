"""When a map should send no further request."""

from kernel_ext.agent.loop import check_budget
from kernel_ext.settings.core import Agent
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.messages import Usage
from kernel_ext.values.rows import Tally

# These failures are the item's own. Any other is the provider's, and would befall the next too.
_OF_THE_ITEM = {
    "bad_request",
    "bad_tool_call",
    "context_overflow",
    "invalid_value",
    "length",
    "refusal",
    "too_large",
}
_STREAK = 3
_STREAK_OF_SERVER_FAULTS = 10  # one item can bring a server down by itself
_FAILURES_BEFORE_ANY_ANSWER = 50


def is_providers_fault(failure: Failure | None) -> bool:
    return failure is not None and failure.kind not in _OF_THE_ITEM


class Brake:
    """Owns the streak of the provider's faults.

    Refusals come back sooner than answers. So only a request that was sent after the streak began
    can end it, or confirm it.
    """

    def __init__(self) -> None:
        self._streak = self._failures = self._paid = 0
        self._latest: Failure | None = None
        self._is_confirmed = False
        self._usage = Usage()  # of the `_paid` items

    @property
    def is_in_doubt(self) -> bool:
        return self._streak > 0

    def note(self, error: Failure | None, usage: Usage, sent_in_doubt: bool) -> None:
        if is_providers_fault(error):
            self._streak, self._latest = self._streak + 1, error
            self._is_confirmed |= sent_in_doubt
        elif sent_in_doubt or not self._streak:
            self._streak, self._latest, self._is_confirmed = 0, error, False
        self._failures += error is not None
        self._paid += bool(usage.tokens)
        self._usage += usage

    @property
    def sole_cause(self) -> Failure | None:
        """The provider's fault, if that ended the map's last items and no other has failed."""
        is_sole = self._latest and self._latest.kind != "server" and self._streak == self._failures
        return self._latest if is_sole else None

    def reason(self, tally: Tally, limits: Agent, in_flight: int) -> Failure | None:
        """Why no request should be added. It is final only once none is in flight."""
        if latest := self._latest:
            longest = _STREAK_OF_SERVER_FAULTS if latest.kind == "server" else _STREAK
            if self._streak >= longest and (in_flight or self._is_confirmed):
                return latest
            if not tally.answered and self._failures >= _FAILURES_BEFORE_ANY_ANSWER:
                return Failure(latest.kind, f"Every item so far has failed. {latest.message}")
        if not (limits.token_budget or limits.cost_budget):
            return None
        if in_flight and not self._paid:
            return Failure("budget", "What one item takes is not known yet.")
        share, paid = in_flight / max(self._paid, 1), self._usage
        expected = Usage(round(paid.tokens * share), cost=paid.least_cost * share)
        try:
            check_budget(tally.usage + expected, limits)
        except AgentError as error:
            return error.failure
        return None
