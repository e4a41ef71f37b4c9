"""The function with which the handlers register."""

from functools import singledispatch

from kernel_ext.host.window import Window


@singledispatch
def serve(request: object, window: Window) -> object:
    """Give the value of the response, or an awaitable of it."""
    raise TypeError(f"no handler for {type(request).__name__}")
