"""One function for each request. `serve(request, peer)` picks it by the request's type."""

# ruff: noqa: F401  (importing a module registers its handlers)
from kernel_ext.host.rpc.peer import serve as serve

from . import (
    asking,
    cards,
    conversations,
    delegating,
    delivery,
    lending,
    mapping,
    outcomes,
    providers,
    steering,
    storage,
    telling,
    undoing,
)
