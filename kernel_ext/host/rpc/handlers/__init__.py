"""One function for each request. `serve(request, window)` picks it by the request's type."""

from kernel_ext.host.rpc.handlers import (
    asking,
    cards,
    conversations,
    delegating,
    outcomes,
    providers,
    steering,
)
from kernel_ext.host.rpc.peer import serve

__all__ = [
    "asking",
    "cards",
    "conversations",
    "delegating",
    "outcomes",
    "providers",
    "serve",
    "steering",
]
