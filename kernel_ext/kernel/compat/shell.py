"""The private parts of IPython and ipykernel that a turn and its steps need."""

from __future__ import annotations

import sys
import threading
import warnings
from typing import Any

from IPython.core import interactiveshell

from kernel_ext.kernel.compat.patches import Patches


def kernel_relays() -> dict[threading.Thread, int]:
    """ipykernel's threads that pass descriptors 1 and 2 on, each with the pipe that it reads."""
    streams: list[Any] = [sys.stdout, sys.stderr]
    return {each.watch_fd_thread: each._fid for each in streams if getattr(each, "_fid", None)}


def may_hold_output() -> bool:
    """False if ipykernel's streams say that they have sent all that was printed."""
    return any(getattr(each, "_flush_pending", True) for each in (sys.stdout, sys.stderr))


def refuse_kernel_input(shell: Any, patches: Patches) -> None:
    """Turn stdin off in the kernel, for a `getpass` that was imported before it was patched."""
    if hasattr(getattr(shell, "kernel", None), "_allow_stdin"):
        patches.replace(shell.kernel, "_allow_stdin", False)


def drop_advice_to_exit(patches: Patches) -> None:
    """After a `SystemExit` IPython says how to end the kernel, and a model would try that."""

    def warn(message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
        if not str(message).startswith("To exit: "):
            warnings.warn(message, category, stacklevel + 2, **options)

    if hasattr(interactiveshell, "warn"):
        patches.divert(interactiveshell, "warn", warn)


def forget_cell_number(shell: Any, file: str) -> None:
    """A later traceback would give a step's lines the number of a cell that does not hold them."""
    getattr(shell.compile, "_filename_map", {}).pop(file, None)
