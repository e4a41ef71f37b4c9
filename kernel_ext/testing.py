"""A scripted model on a real loopback port, for tutorials and tests. No model is involved.

with ScriptedProvider(run_python("1 + 1"), "It is 2.") as scripted:
    scripted.use()
"""

import json
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any, Self

__all__ = ["Fail", "Say", "ScriptedCall", "ScriptedProvider", "Seen", "call", "run_python"]

MODEL = "scripted-model"
_Json = dict[str, Any]


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: str


@dataclass(frozen=True)
class Say:
    """A streamed answer."""

    text: str = ""
    calls: Sequence[ScriptedCall] = ()
    reasoning: str = ""
    stop: str | None = None  # a finish reason, such as "length" or "content_filter"
    usage: tuple[int, int] | None = (10, 5)  # input and output tokens
    chunk: int = 16  # characters in a delta
    delay: float = 0  # seconds between deltas
    gate: threading.Event | None = None  # the stream stands still until this is set...
    gate_at: int = 0  # ...once this many characters of `text` have been sent
    cut: bool = False  # drop the connection in place of the ending


@dataclass(frozen=True)
class Fail:
    """An HTTP error."""

    status: int
    body: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


def call(name: str, raw: str | None = None, /, **arguments: Any) -> ScriptedCall:
    """A tool call: `call("inspect", name="df")`, or with raw text, `call("inspect", '{"na')`."""
    return ScriptedCall(name, json.dumps(arguments) if raw is None else raw)


def run_python(code: str) -> Say:
    return Say(calls=[call("run_python", code=code)])


@dataclass(frozen=True)
class Seen:
    """A request that arrived. Header names are in lower case."""

    path: str
    headers: dict[str, str]
    body: _Json

    @property
    def messages(self) -> list[_Json]:
        return list(self.body.get("messages", ()))

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        asked = [message["content"] for message in self.messages if message["role"] == "user"]
        last = asked[-1] if asked else ""
        return last if isinstance(last, str) else "".join(part.get("text", "") for part in last)

    @property
    def results(self) -> list[str]:
        """The tool results since that message."""
        results: list[str] = []
        for message in self.messages:
            if message["role"] == "user":
                results.clear()
            elif message["role"] == "tool":
                results.append(message["content"])
        return results


Entry = str | Say | Fail | ScriptedCall
Responder = Callable[[Seen], Entry]


class ScriptedProvider:
    """Owns a server that answers with the script's entries in turn. A function answers the rest."""

    def __init__(self, *script: Entry | Responder) -> None:
        self.requests: list[Seen] = []
        self._script = deque(script)
        self._lock = threading.Lock()
        self._server = _Server(self._answer)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __repr__(self) -> str:
        return f"<scripted provider, {len(self.requests)} requests seen>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def add(self, *script: Entry | Responder) -> None:
        self._script.extend(script)

    def register(self, name: str = "scripted") -> None:
        """Make this server known to the current notebook's conversation."""
        _provider_magic(f"add {name} --base-url {self.url} --model {MODEL}")

    def use(self, name: str = "scripted") -> None:
        """Make this server the current notebook's provider."""
        self.register(name)
        _provider_magic(f"use {name}")

    def close(self) -> None:
        """Stop listening and drop every connection, as a server that died would."""
        self._server.close()

    def _answer(self, seen: Seen) -> Entry:
        with self._lock:
            self.requests.append(seen)
            if not self._script:
                problem = f"The script has no entry left for request {len(self.requests)}."
                return _refusal(problem)
            entry = self._script[0] if callable(self._script[0]) else self._script.popleft()
        try:
            return entry(seen) if callable(entry) else entry
        except Exception as error:
            return _refusal(f"The script raised {error!r}.")


def _refusal(problem: str) -> Fail:
    return Fail(400, json.dumps({"error": {"message": problem}}))


def _provider_magic(line: str) -> None:
    from IPython.core.getipython import get_ipython

    shell = get_ipython()
    if shell is None:
        raise RuntimeError("This needs IPython, after `%load_ext kernel_ext`.")
    shell.run_line_magic("provider", line)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, answer: Responder) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.call_numbers = count(1)
        self.closed = threading.Event()
        self.connections: set[socket.socket] = set()
        self._thread = threading.Thread(target=self._serve, name="scripted provider", daemon=True)
        self._thread.start()

    def server_bind(self) -> None:
        # The inherited method looks up this machine's name, which can take seconds.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def _serve(self) -> None:
        # `serve_forever` polls, and would keep an idle kernel awake.
        while not self.closed.is_set():
            self.handle_request()

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.server_port)).close()
        self._thread.join()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    """Owns one connection, on which it sends the script's entries as Chat Completions responses."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):
            if not self.server.closed.is_set():
                super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._send(200, json.dumps({"data": [{"id": MODEL}]}), {})

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        match entry := self.server.answer(Seen(self.path, headers, json.loads(body))):
            case Fail():
                self._send(entry.status, entry.body, entry.headers)
            case Say():
                self._stream(entry)
            case ScriptedCall():
                self._stream(Say(calls=[entry]))
            case _:
                self._stream(Say(entry))

    def _send(self, status: int, text: str, headers: Mapping[str, str]) -> None:
        body = text.encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, say: Say) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for index, delta in enumerate(self._deltas(say)):
            if index and say.delay:
                self.server.closed.wait(say.delay)
            self.wfile.write(_frame(_chunk(delta)))
        if say.cut:
            raise ConnectionAbortedError
        ending = _chunk({}, say.stop or ("tool_calls" if say.calls else "stop"))
        if say.usage:
            ending["usage"] = {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1]}
        self.wfile.write(_frame(ending) + _frame("[DONE]") + b"0\r\n\r\n")

    def _deltas(self, say: Say) -> Iterator[_Json]:
        yield from _pieces("reasoning_content", say.reasoning, say.chunk)
        yield from _pieces("content", say.text[: say.gate_at], say.chunk)
        while say.gate and not say.gate.wait(0.1):
            if self.server.closed.is_set():
                raise ConnectionAbortedError
        yield from _pieces("content", say.text[say.gate_at :], say.chunk)
        for index, scripted in enumerate(say.calls):
            function = {"name": scripted.name, "arguments": scripted.arguments}
            identity = {"index": index, "id": f"call_{next(self.server.call_numbers)}"}
            yield {"tool_calls": [{**identity, "type": "function", "function": function}]}


def _pieces(key: str, text: str, size: int) -> Iterator[_Json]:
    return ({key: text[start : start + size]} for start in range(0, len(text), size))


def _chunk(delta: _Json, finish: str | None = None) -> _Json:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "model": MODEL, "choices": [choice]}


def _frame(data: _Json | str) -> bytes:
    event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)
