"""What the host calls inside a child's kernel.

Its source is sent there, since that Python may be older and need not have kernel_ext. After a
dropped connection a call is sent again, so repeating one does no harm.
"""

from __future__ import annotations

import base64
import importlib
import json
import os
import pickle
import reprlib
import subprocess
import sys
from typing import Any

from IPython.core.getipython import get_ipython

shell: Any = get_ipython()
shell.ast_node_interactivity = "last_expr_or_assign"  # or a model invents what it assigned

_incoming: dict[int, bytes] = {}
_outgoing = bytearray()
_keepers: list[subprocess.Popen[bytes]] = []


def call(request: str) -> str:
    """Base64 both ways, which passes through a Python expression and a `repr` unchanged."""
    name, *arguments = json.loads(base64.b64decode(request))
    try:
        reply = {"value": globals()[name](*arguments)}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    return base64.b64encode(json.dumps(reply).encode()).decode()


def ping() -> None:
    pass


def start_keeper(source: str, variable: str, mark: str, stall_seconds: float) -> None:
    if not _keepers:
        os.environ[variable] = mark
        command = [sys.executable, "-c", source, str(os.getpid()), mark, str(stall_seconds)]
        _keepers.append(subprocess.Popen(command, cwd=sys.prefix, start_new_session=True))


def receive(offset: int, piece: str) -> None:
    _incoming[offset] = base64.b64decode(piece)


def bind(name: str | None) -> None:
    """Give what was received this name. With none it is a dict of names and values."""
    if _incoming:
        value = pickle.loads(b"".join(_incoming[offset] for offset in sorted(_incoming)))
        shell.user_ns.update({name: value} if name else value)
        _incoming.clear()


def pack_result() -> int | None:
    """Pickle `result`, if there is one, and give its size."""
    if "result" not in shell.user_ns:
        return None
    import cloudpickle

    _outgoing[:] = cloudpickle.dumps(shell.user_ns["result"], protocol=5)
    return len(_outgoing)


def send(offset: int, size: int) -> str:
    return base64.b64encode(_outgoing[offset : offset + size]).decode()


def inspect(name: str) -> tuple[str, bool]:
    """Describe a variable, and say whether that failed."""
    try:
        describe = importlib.import_module("kernel_ext.kernel.notebook.describe")
    except ImportError:
        return _inspect_plainly(name)
    return describe.inspect_name(shell.user_ns, name), False


def _inspect_plainly(name: str) -> tuple[str, bool]:
    if name not in shell.user_ns:
        return f"There is no variable `{name}`. Give a bare name.", True
    value = shell.user_ns[name]
    kind = type(value)
    if kind in (bool, int, float, str):
        return f"{name}: {kind.__name__} = {reprlib.repr(value)}", False
    size = f" of {len(value):,}" if kind in (list, tuple, set, dict) else ""
    return f"{name}: {kind.__name__}{size}. Use run_python to see more.", False
