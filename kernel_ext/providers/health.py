"""How a provider has been doing, and whether to try it again after a fault."""

import random
from collections.abc import Callable

from kernel_ext.providers.faults import Fault
from kernel_ext.settings.providers import Providers

Clock = Callable[[], float]


class Health:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._cool_at = 0.0
        self.fault: Fault | None = None  # the latest one, until it answers again

    @property
    def cooling_seconds(self) -> float:
        """How much longer it is passed over."""
        return max(0.0, self._cool_at - self._clock()) if self.fault else 0.0

    def answered(self) -> None:
        self.fault = None

    def failed(self, fault: Fault, settings: Providers) -> None:
        if fault.demotes:
            self.fault = fault
            self._cool_at = self._clock() + max(settings.cooldown_seconds, fault.retry_after)


def retry_delay(
    fault: Fault, retried: int, spent: float, spare: bool, settings: Providers
) -> float | None:
    """Give the wait before another try, or None to give up on this provider.

    `spent` is the time that it has taken so far, and `spare` says that a healthy fallback is next.
    """
    if not fault.passing or fault.offline or retried >= settings.retries:
        return None
    back_off = settings.retry_seconds * 2.0**retried * random.uniform(1, 1.25)
    delay = max(min(back_off, settings.max_wait_seconds), fault.retry_after)
    too_long = delay > settings.max_wait_seconds
    return None if too_long or (spare and spent + delay > settings.failover_seconds) else delay
