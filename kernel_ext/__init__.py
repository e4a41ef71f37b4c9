"""An AI agent in your Jupyter notebook whose work cannot be lost.

Start with `%load_ext kernel_ext`, then see `%%agent?`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernel_ext.values.release import RELEASE as __version__

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from kernel_ext.kernel.api import (
        ack,
        answer,
        ask,
        ask_many,
        cards,
        delegate,
        outcome,
        peek,
        undo,
    )
    from kernel_ext.kernel.outcome import Outcome
    from kernel_ext.kernel.user_tools import tool
    from kernel_ext.values.cards import Card
    from kernel_ext.values.errors import AgentError

__all__ = [
    "AgentError",
    "Card",
    "Outcome",
    "__version__",
    "ack",
    "answer",
    "ask",
    "ask_many",
    "cards",
    "delegate",
    "load_ipython_extension",
    "outcome",
    "peek",
    "tool",
    "undo",
    "unload_ipython_extension",
]

# The host imports this package too, and must not pay for IPython. So the exports are lazy.
_HOMES = {
    "AgentError": "values.errors",
    "Card": "values.cards",
    "Outcome": "kernel.outcome",
    "tool": "kernel.user_tools",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module(f"{__name__}.testing")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'kernel.api')}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from kernel_ext.system import garbage, upgrade

    with garbage.without_collecting():
        from kernel_ext.kernel import extension, magics

        loaded = extension.load(shell)
        magics.register(loaded)
    upgrade.guard_imports()
    loaded.announce()


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from kernel_ext.kernel import extension

    extension.unload()
