"""Settings for delegation runs and their watchdog."""

from traitlets import Float

from kernel_ext.settings.base import Section


class Delegation(Section):
    """Limits on runs and their children."""


class Watchdog(Section):
    """When lost or stuck work is recovered."""

    check_seconds = Float(3, min=0.01, help="How often open delegations are checked.").tag(
        config=True
    )
    stall_seconds = Float(300, min=0, help="How long a child may make no progress.").tag(
        config=True
    )
    quick_seconds = Float(25, min=0, help="How long a quick tool may take once it has begun.").tag(
        config=True
    )
