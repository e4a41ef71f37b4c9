"""What a child does with its kernel, all of it by ordinary execute requests."""

import base64
import json
import secrets
from functools import cache
from pathlib import Path
from typing import Any

from kernel_ext.delegation.kernels.connection import Gap, KernelConnection, Message, Pulse, died
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Result
from kernel_ext.values.runs import CHECK
from kernel_ext.values.text import headline

_ROOT = Path(__file__).parents[2]
# A child's kernel may have no kernel_ext, or another release, so it is sent these files as a
# package of another name. They may import nothing else of ours.
SENT = (
    "kernel/steps/*.py",
    "kernel/compat/event_loop.py",
    "kernel/compat/patches.py",
    "kernel/compat/shell.py",
    "outputs/bundles.py",
    "outputs/charts/[!_]*.py",
    "outputs/collector.py",
    "outputs/tables.py",
    "outputs/text.py",
    "values/text.py",
)
_PACKAGE = "_kernel_ext_child"
_ENTRY = f"{_PACKAGE}.kernel.steps.child"
_ANSWER = "application/x-kernel-ext-answer"
_PIECE_BYTES = 3 * 2**20  # a server takes websocket messages of up to 10 MiB


class _Refused(Exception):
    """A function of `kernel.steps.child` raised."""


@cache
def _source(file: str) -> str:
    return (_ROOT / file).read_text("utf-8").replace("from kernel_ext.", f"from {_PACKAGE}.")


@cache
def _modules() -> dict[str, str]:
    """Give the source of each module that is sent, by its name in the child's kernel."""
    files = (file.relative_to(_ROOT) for pattern in SENT for file in _ROOT.glob(pattern))
    return {".".join([_PACKAGE, *file.with_suffix("").parts]): _source(str(file)) for file in files}


class ChildKernel:
    """Owns the requests to a child's kernel, one at a time. Any may raise that the kernel died."""

    def __init__(self, connection: KernelConnection) -> None:
        self._connection = connection
        self._steps = 0
        self._printed: list[Json] = []  # what the kernel has published of the present step
        self.busy = False  # a request has not been answered

    async def prepare(self, import_path: tuple[str, ...]) -> None:
        arguments = (_ENTRY, _modules(), import_path)
        install = f"{_source('delegation/kernels/installer.py')}\ninstall{arguments!r}"
        answer = await self._evaluate(f"exec({install!r}, {{}})")
        if answer.get("status") != "ok":
            said = (
                f" This one said: {headline(answer['evalue'], 300)}" if "evalue" in answer else ""
            )
            raise AgentError(
                "Children need an IPython kernel, on Python 3.8 or later. "
                f"Choose another kernelspec.{said}",
                "kernel",
            )
        await self._call("silence")

    async def start_watcher(self, stall_seconds: float) -> None:
        from kernel_ext.system.orphans import CHILD_VARIABLE

        await self._call(
            "start_watcher",
            _source("system/orphans.py"),
            CHILD_VARIABLE,
            secrets.token_hex(6),
            stall_seconds,
        )

    async def pulse(self) -> Pulse:
        return await self._connection.pulse()

    async def bind(self, pickled: bytes, name: str | None = None) -> None:
        """Unpickle a value into the variable `name`. With no name, it is a dict of variables."""
        for offset in range(0, len(pickled), _PIECE_BYTES):
            piece = base64.b64encode(pickled[offset : offset + _PIECE_BYTES]).decode()
            await self._call("receive", offset, piece)
        try:
            await self._call("bind", name)
        except _Refused as error:
            raise AgentError(
                f"The child could not unpickle {f'`{name}`' if name else 'the shared values'}. "
                f"{error}\nIts kernel needs the same Python and packages as the notebook's.",
                "input",
            ) from None

    async def restore(self) -> None:
        """Bind fresh copies of all that has been bound."""
        await self._call("restore")

    async def run(self, code: str, transcript: Transcript) -> Result:
        """Run code at most once, also over a connection that drops.

        The kernel keeps the outputs within bounds, and gives them when the code has ended. If it
        never does, the transcript is left with the start of what was printed.
        """
        self._steps += 1
        self._printed.clear()
        try:
            packed = await self._fetch(await self._call("run", self._steps, code, transcript.room))
        except _Refused as error:
            raise AgentError(
                f"The child's kernel could not run a step. {error}", "kernel"
            ) from None
        except BaseException:
            for content in self._printed:
                transcript.add("stream", content)
            raise
        for msg_type, content in json.loads(packed):
            transcript.add(msg_type, content)
        return transcript.result()

    async def inspect(self, name: str) -> Result:
        try:
            text, failed = await self._call("inspect", name)
        except _Refused as error:
            text, failed = str(error), True
        return Result(text, failed)

    async def collect(self, max_bytes: int) -> bytes | None:
        """Give the pickle of `result`, or None if the child left none."""
        try:
            size = await self._call("pack_result")
        except _Refused as error:
            raise AgentError(
                f"The child's `result` cannot be pickled. {error}\n"
                "Ask for plain data, such as a number, a dict or a DataFrame.",
                "result",
            ) from None
        if size is None:
            return None
        if size > max_bytes:
            raise AgentError(
                f"The child's `result` takes {size:,} bytes, and {max_bytes:,} are allowed. "
                "Ask it to save a file, or raise `Delegation.max_bytes`.",
                "result",
            )
        return await self._fetch(size)

    async def check(self) -> str:
        """Give what the user's check finds wrong with the `result` that was collected last."""
        try:
            return str(await self._call("check", CHECK))
        except _Refused as error:
            return f"`result` cannot be unpickled. {error}"

    async def _fetch(self, size: int) -> bytes:
        """Fetch, in pieces, the bytes that the last `run` or `pack_result` left in the kernel."""
        offsets = range(0, size, _PIECE_BYTES)
        pieces = [base64.b64decode(await self._call("send", at, _PIECE_BYTES)) for at in offsets]
        return b"".join(pieces)

    async def _call(self, function: str, *arguments: object) -> Any:
        return _unwrap(await self._evaluate(_calling(function, *arguments)))

    async def _evaluate(self, expression: str) -> Json:
        """The answer comes in the shell's reply, which no rate limit of a server applies to."""
        self.busy = True
        requests = [await self._connection.execute(_content(expression))]
        while True:
            match await self._connection.receive():
                case Gap():
                    requests.append(await self._connection.execute(_content(expression)))
                case Message("execute_reply", parent, content) if parent == requests[-1]:
                    self.busy = False
                    answer: Json = content.get("user_expressions", {}).get("answer", {})
                    return answer
                case Message("stream", parent, content) if parent in requests:
                    self._printed.append(content)


def _content(expression: str) -> Json:
    return {
        "code": "",
        "silent": True,
        "store_history": False,
        "user_expressions": {"answer": expression},
        "allow_stdin": False,
        "stop_on_error": False,
    }


def _calling(function: str, *arguments: object) -> str:
    request = base64.b64encode(json.dumps([function, *arguments]).encode()).decode()
    return f"__import__('{_ENTRY}', fromlist=['call']).call('{_ANSWER}', '{request}')"


def _unwrap(answer: Json) -> Any:
    if answer.get("status") != "ok":  # our module is gone, so this is another process
        raise died(" and was restarted")
    reply = json.loads(answer["data"][_ANSWER])
    if "error" in reply:
        raise _Refused(headline(reply["error"], 300))
    return reply["value"]
