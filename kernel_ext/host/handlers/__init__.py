"""One function for each request. `serve(request, window)` picks it by the request's type."""

from kernel_ext.host.handlers import (
    asking,
    cards,
    delegating,
    outcomes,
    providers,
    sessions,
    steering,
)
from kernel_ext.host.handlers.dispatch import serve

__all__ = [
    "asking",
    "cards",
    "delegating",
    "outcomes",
    "providers",
    "serve",
    "sessions",
    "steering",
]
