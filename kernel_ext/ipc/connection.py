"""One blocking connection to the host."""

import io
import itertools
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

import msgspec

from kernel_ext.ipc import frames
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.frames import Cut
from kernel_ext.ipc.home import Address
from kernel_ext.ipc.transport import dial
from kernel_ext.values.base import encode
from kernel_ext.values.conversations import Identity
from kernel_ext.values.errors import AgentError
from kernel_ext.values.release import RELEASE

R = TypeVar("R")

# Gets the response, or None after a cut. Not a `Future`, which an interrupt could leave locked.
Mailbox = SimpleQueue[p.Response | None]


class Refusal(AgentError):
    """The host passed the handshake, but will not serve this client."""


class Connection:
    """Owns one socket to the host, its reader and writer threads, and the unanswered requests.

    Making one raises `OSError` when no host answers, and `Refusal` when the host refuses.
    """

    def __init__(self, address: Address, identity: Identity | None, seconds: float) -> None:
        self._socket = dial(address.endpoint, seconds)
        self._stream: io.BufferedReader = self._socket.makefile("rb")
        self._decoder: msgspec.json.Decoder[p.FromHost] = msgspec.json.Decoder(p.FromHost)
        self._ids = itertools.count(1)
        self._pending: dict[int, Mailbox] = {}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self.is_cut = False
        try:
            self.welcome = self._greet(address.secret, identity)
        except BaseException:
            self._release()
            raise
        self._socket.settimeout(None)

    def listen(
        self,
        on_news: Callable[[p.News], None] = lambda news: None,
        on_cut: Callable[[], None] = lambda: None,
    ) -> None:
        """Start the reader and writer threads. Both callbacks run on the reader."""
        # Writing has its own thread, so that an interrupt cannot leave half a frame on the wire.
        self._threads = [
            threading.Thread(target=self._read, args=(on_news, on_cut), name="kernel-ext reader"),
            threading.Thread(target=self._write, name="kernel-ext writer"),
        ]
        for thread in self._threads:
            thread.daemon = True
            thread.start()

    def send(self, request: p.Request[R]) -> Mailbox:
        """Send without waiting. The host takes a connection's requests in order."""
        number = next(self._ids)
        frame = frames.pack(p.Envelope(number, msgspec.Raw(encode(request))))
        with self._lock:
            if self.is_cut:
                raise Cut("the host has gone")
            mailbox = self._pending[number] = Mailbox()
        self._outbox.put(frame)
        return mailbox

    def request(self, request: p.Request[R]) -> R:
        return self.response(request, self.send(request))

    def response(self, request: p.Request[R], mailbox: Mailbox) -> R:
        """Wait for the answer to a request that has been sent."""
        if (response := mailbox.get()) is None:
            raise Cut("the host has gone")
        if response.error:
            raise AgentError(response.error.message, response.error.kind)
        value: R = msgspec.json.decode(response.value, type=request.response_type())
        return value

    def close(self) -> None:
        """Send what is queued, and hang up."""
        self._outbox.put(None)
        for thread in self._threads:
            thread.join(2)

    def _greet(self, secret: str, identity: Identity | None) -> p.Welcome:
        ours = os.urandom(frames.NONCE_BYTES)
        self._socket.sendall(ours)
        theirs = self._exactly(frames.NONCE_BYTES)
        frames.verify(self._exactly(frames.PROOF_BYTES), secret, "host", ours)
        hello = p.Hello(p.PROTOCOL, RELEASE, msgspec.Raw(encode(identity)))
        self._socket.sendall(frames.proof(secret, "client", theirs) + frames.pack(hello))
        match answer := self._receive():
            case p.Welcome():
                return answer
            case p.Refused():
                # A 0.1.0 host says to stop it from its own environment, but any release can now.
                raise Refusal(answer.message.replace(" in the older environment", ""), "host")
        raise Cut("the host is leaving")

    def _exactly(self, length: int) -> bytes:
        data = self._stream.read(length)
        if len(data) < length:
            raise Cut("the host hung up")
        return data

    def _receive(self) -> p.FromHost:
        header = self._exactly(frames.HEADER_BYTES)
        body = self._exactly(frames.body_length(header, frames.HOST_FRAME_BYTES))
        try:
            return self._decoder.decode(body)
        except msgspec.DecodeError as error:
            raise Cut(f"the host sent a frame that this release cannot read: {error}") from None

    def _read(self, on_news: Callable[[p.News], None], on_cut: Callable[[], None]) -> None:
        try:
            with suppress(OSError):
                while not isinstance(frame := self._receive(), p.Refused):
                    if isinstance(frame, p.Response):
                        self._pending.pop(frame.id).put(frame)
                    else:
                        on_news(frame)
        finally:
            with self._lock:
                self.is_cut = True
            self._outbox.put(None)
            self._release()
            for mailbox in self._pending.values():
                mailbox.put(None)
            on_cut()

    def _write(self) -> None:
        with suppress(OSError):
            while frame := self._outbox.get():
                self._socket.sendall(frame)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _release(self) -> None:
        self._stream.close()
        self._socket.close()
