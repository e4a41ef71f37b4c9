"""What the host calls in a child's kernel. Each is safe to resend after a dropped connection."""

from __future__ import annotations

import base64
import importlib
import json
import os
import pickle
import reprlib
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from IPython.core.getipython import get_ipython

from kernel_ext.kernel.steps.runner import StepRunner
from kernel_ext.outputs.bundles import WIDGET_VIEW, Json
from kernel_ext.outputs.collector import Collector
from kernel_ext.outputs.text import NoMask
from kernel_ext.values.text import LONGEST_SECRET

_ECHOED_CHARACTERS = 2**18
_NOT_SENT = ("comm_open", "comm_msg", "comm_close", "display_data", "update_display_data")

shell: Any = get_ipython()

_to_host = {"stdout": sys.stdout.write, "stderr": sys.stderr.write}
_steps: set[int] = set()  # the numbers of the steps that have begun
_incoming: dict[int, bytes] = {}
_outgoing = bytearray()
_bound: dict[str | None, bytes] = {}  # the pickles of `item` and of the shared values
_watchers: list[subprocess.Popen[bytes]] = []


class _Answer:
    """A value in a MIME type of its own, which no formatter that a step installs will rewrite."""

    def __init__(self, mime_type: str, reply: Json) -> None:
        self._bundle = {mime_type: json.dumps(reply)}

    def _repr_mimebundle_(self, **_: object) -> Json:
        return self._bundle


def call(mime_type: str, request: str) -> _Answer:
    """Call a function of this module. `request` is in base64, so it needs no quoting in code."""
    name, *arguments = json.loads(base64.b64decode(request))
    try:
        reply = {"value": globals()[name](*arguments)}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    return _Answer(mime_type, reply)


def silence() -> None:
    """Publish nothing that `run` does not, such as a widget's state or a stray thread's prints."""
    for stream in (sys.stdout, sys.stderr):
        stream.write = len  # type: ignore[method-assign]
    if session := getattr(getattr(shell, "kernel", None), "session", None):
        publish = session.send

        def send_unless_output(stream: Any, message: Any, *args: Any, **options: Any) -> Any:
            kind = message["header"]["msg_type"] if isinstance(message, dict) else message
            return None if kind in _NOT_SENT else publish(stream, message, *args, **options)

        session.send = send_unless_output


def run(number: int, code: str, room: int) -> int:
    """Run the step with this number unless it has run, and give the size of its packed outputs.

    The start of what it prints is also published at once, in case the step never ends.
    """
    if number in _steps:
        return len(_outgoing)
    _steps.add(number)
    collector, printed = Collector(room + 2 * LONGEST_SECRET, NoMask()), 0

    def emit(msg_type: str, content: Json) -> None:
        nonlocal printed
        if WIDGET_VIEW in content.get("data", ()):  # no page will ever reach this kernel
            data = {kind: part for kind, part in content["data"].items() if kind != WIDGET_VIEW}
            content = {**content, "data": data}
        collector.add(msg_type, content)
        if msg_type == "stream":
            printed += len(content["text"])
            if printed <= _ECHOED_CHARACTERS:
                _to_host[content["name"]](content["text"])

    with suppress(KeyboardInterrupt), StepRunner(shell, emit) as step:
        step.run_code(code)
    _outgoing[:] = json.dumps(collector.messages()).encode()
    return len(_outgoing)


def start_watcher(source: str, variable: str, mark: str, stall_seconds: float) -> None:
    if not _watchers:
        os.environ[variable] = mark
        command = [sys.executable, "-c", source, str(os.getpid()), mark, str(stall_seconds)]
        _watchers.append(subprocess.Popen(command, cwd=sys.prefix, start_new_session=True))


def receive(offset: int, piece: str) -> None:
    _incoming[offset] = base64.b64decode(piece)


def bind(name: str | None) -> None:
    """Bind the received value to `name`. With no name, the value is a dict of variables to bind."""
    if _incoming:
        _bound[name] = b"".join(_incoming[offset] for offset in sorted(_incoming))
        _incoming.clear()
    value = pickle.loads(_bound[name])
    variables = {name: value} if name else value
    shell.user_ns.update({key: variables[key] for key in variables if key.isidentifier()})


def restore() -> None:
    for name in _bound:
        bind(name)


def check(key: str) -> str:
    """Give what the user's check finds wrong with the packed `result`, or nothing.

    It gets copies that the child's code has not touched, and that it cannot spoil for the child.
    """
    function, wants_item = pickle.loads(_bound[None])[key]
    item = pickle.loads(_bound["item"]) if "item" in _bound else None
    result = pickle.loads(_outgoing)
    try:
        return _complaint(function(result, item=item) if wants_item else function(result))
    except (Exception, SystemExit) as error:
        return f"It raised {type(error).__name__}: {error}".rstrip(": ")


def _complaint(verdict: Any) -> str:
    """A collection holds truth values or problems, so anything in it but True is a problem."""
    if verdict is None or isinstance(verdict, str):
        return verdict or ""
    values = verdict.to_numpy() if hasattr(verdict, "to_numpy") else verdict
    values = values.ravel().tolist() if getattr(values, "ndim", 0) else values
    if not isinstance(values, Iterable):
        return "" if verdict else f"It returned {reprlib.repr(verdict)}."
    parts = values.values() if isinstance(values, dict) else values
    wrong = [part for part in parts if repr(part) not in ("True", "np.True_", "None", "''")]
    return f"It returned {reprlib.repr(wrong)}." if wrong else ""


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
    for package in ("context", "notebook"):  # the second is its place in release 0.1.0
        with suppress(ImportError):
            describe = importlib.import_module(f"kernel_ext.kernel.{package}.describe")
            return describe.inspect_name(shell.user_ns, name), False
    return _inspect_plainly(name)


def _inspect_plainly(name: str) -> tuple[str, bool]:
    if name not in shell.user_ns:
        return f"There is no variable `{name}`. Give a bare name.", True
    value = shell.user_ns[name]
    kind = type(value)
    if kind in (bool, int, float, str):
        return f"{name}: {kind.__name__} = {reprlib.repr(value)}", False
    size = f" of {len(value):,}" if kind in (list, tuple, set, dict) else ""
    return f"{name}: {kind.__name__}{size}. Use run_python to see more.", False
