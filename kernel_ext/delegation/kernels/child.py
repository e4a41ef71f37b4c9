"""What a child does with its kernel, all of it by ordinary execute requests."""

import base64
import json
import secrets
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

from kernel_ext.delegation.kernels.wire import Gap, Message, Pulse, Wire, died
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Result
from kernel_ext.values.text import headline

_MODULE = "_kernel_ext_child"
_PIECE_BYTES = 3 * 2**20  # a server takes websocket messages of up to 10 MiB
_MAYBE_INCOMPLETE = "[The connection to the kernel dropped. Some output may be missing.]\n"


class _Refused(Exception):
    """A function of `inside` raised."""


@cache
def _source(name: str) -> str:
    return files("kernel_ext.delegation.kernels").joinpath(f"{name}.py").read_text("utf-8")


class ChildKernel:
    """It serves one caller at a time. Any method may raise that the kernel died."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._count = 0  # the kernel's execution count
        self.busy = False  # a request has not been answered

    async def prepare(self, import_path: tuple[str, ...]) -> None:
        install = (
            f"import sys, types\nif {_MODULE!r} not in sys.modules:\n"
            f"    module = types.ModuleType({_MODULE!r})\n"
            f"    exec({_source('inside')!r}, vars(module))\n"
            f"    sys.modules[{_MODULE!r}] = module\n"
            f"    sys.path[:] = dict.fromkeys([*{import_path!r}, *sys.path])"
        )
        answer = await self._evaluate(f"exec({install!r}, {{}})")
        if answer.get("status") != "ok":
            raise AgentError(
                "Children need an IPython kernel. Choose another kernelspec.", "kernel"
            )

    async def start_keeper(self, stall_seconds: float) -> None:
        from kernel_ext.delegation.kernels.keeper import MARK

        await self._call(
            "start_keeper", _source("keeper"), MARK, secrets.token_hex(6), stall_seconds
        )

    async def pulse(self) -> Pulse:
        return await self._wire.pulse()

    async def bind(self, pickled: bytes, name: str | None = None) -> None:
        """Give a value this name. With no name, it is a dict of names and values."""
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

    async def run(self, code: str, transcript: Transcript) -> Result:
        """Run code at most once, also over a connection that drops."""
        before = self._count
        while not await self._request(code, transcript.add):
            if self._count != before:
                break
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
        offsets = range(0, size, _PIECE_BYTES)
        pieces = [base64.b64decode(await self._call("send", at, _PIECE_BYTES)) for at in offsets]
        return b"".join(pieces)

    async def _request(self, code: str, emit: Callable[[str, Json], None]) -> bool:
        """Send code and pass on its output. False means that its end was not seen.

        After a gap a probe is sent. The kernel serves requests in order, so by the probe's
        answer the code has ended or never arrived, and the execution count tells which.
        """
        before, self.busy = self._count, True
        request = await self._wire.execute(_content(code))
        probe, awaited = None, {"execute_reply", "idle"}
        while awaited:
            match await self._wire.receive():
                case Gap():
                    probe = await self._wire.execute(_content(expression=_calling("ping")))
                case Message("execute_reply", parent, content) if parent == probe:
                    self._settle(content)
                    _unwrap(_answer(content))
                    if self._count != before:
                        emit("stream", {"name": "stderr", "text": _MAYBE_INCOMPLETE})
                    return False
                case Message(kind, parent, content) if parent == request:
                    awaited -= {kind, content.get("execution_state")}
                    if kind == "execute_reply":
                        self._settle(content)
                    emit(kind, content)
        if probe:
            emit("stream", {"name": "stderr", "text": _MAYBE_INCOMPLETE})
        return True

    async def _call(self, function: str, *arguments: object) -> Any:
        return _unwrap(await self._evaluate(_calling(function, *arguments)))

    async def _evaluate(self, expression: str) -> Json:
        """The answer comes in the shell's reply, which no rate limit of a server applies to."""
        self.busy = True
        request = await self._wire.execute(_content(expression=expression))
        while True:
            match await self._wire.receive():
                case Gap():
                    request = await self._wire.execute(_content(expression=expression))
                case Message("execute_reply", parent, content) if parent == request:
                    self._settle(content)
                    return _answer(content)

    def _settle(self, reply: Json) -> None:
        self._count, self.busy = reply.get("execution_count", self._count), False


def _content(code: str = "", *, expression: str = "") -> Json:
    return {
        "code": code,
        "silent": bool(expression),
        "store_history": not expression,
        "user_expressions": {"answer": expression} if expression else {},
        "allow_stdin": False,
        "stop_on_error": False,
    }


def _calling(function: str, *arguments: object) -> str:
    request = base64.b64encode(json.dumps([function, *arguments]).encode()).decode()
    return f"__import__('{_MODULE}').call('{request}')"


def _answer(reply: Json) -> Json:
    answer: Json = reply.get("user_expressions", {}).get("answer", {})
    return answer


def _unwrap(answer: Json) -> Any:
    if answer.get("status") != "ok":  # our module is gone, so this is another process
        raise died(" and was restarted")
    reply = json.loads(base64.b64decode(answer["data"]["text/plain"].strip("'")))
    if "error" in reply:
        raise _Refused(headline(reply["error"], 300))
    return reply["value"]
