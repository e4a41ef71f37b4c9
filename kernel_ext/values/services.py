"""What the host reports about its services and plug-ins."""

from kernel_ext.values.base import Free, Value


class ServiceReport(Value, frozen=True):
    """One row of `%session services`."""

    name: str
    owner: str  # who registered it
    state: str  # "idle", "starting", "running", "failed" or "stopped"


class Diagnostic(Value, frozen=True):
    """Something that went wrong in a plug-in or a service, and that the host outlived."""

    owner: str
    subject: str  # "plug-in", "service NAME", "tool NAME"
    message: Free[str]
