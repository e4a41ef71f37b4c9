"""Accepting clients, and passing their requests to the handlers."""

import functools
import inspect
import logging
import operator
import os
import socket
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from anyio.abc import SocketListener, SocketStream, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from kernel_ext.host.process import lock
from kernel_ext.host.rpc.handlers import serve
from kernel_ext.host.rpc.peer import HostParts, Outbox, Peer
from kernel_ext.host.runner.job import failure_of
from kernel_ext.ipc import frames
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.home import Home
from kernel_ext.values.base import encode
from kernel_ext.values.errors import AgentError
from kernel_ext.values.release import RELEASE

log = logging.getLogger(__name__)

_REQUESTS: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
    functools.reduce(operator.or_, p.REQUESTS)
)
_ENVELOPES = msgspec.json.Decoder(p.Envelope)
_HANG_UPS = (anyio.IncompleteRead, anyio.BrokenResourceError)
_CONNECTION_FAULTS = (*_HANG_UPS, OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_GREETING_SECONDS = 30
_FAREWELL_SECONDS = 1


class RpcServer:
    """A service that owns the socket and the peers. A fault on a connection ends only that one."""

    def __init__(self, host: HostParts, home: Home, transport: str) -> None:
        self.peers: set[Peer] = set()
        self._host = host
        self._home = home
        self._transport = transport
        self._accepting = anyio.CancelScope()
        self._closed = False
        self._farewell: p.Leaving | None = None
        self._successor: str | None = None
        self._emptied = anyio.Event()

    async def start(self, group: TaskGroup) -> None:
        self._group = group
        self._listen()
        group.start_soon(self._keep_lease)

    def close(self, farewell: p.Leaving | None) -> None:
        """Take no more clients or requests. A client that is turned away starts the next host."""
        self._closed = True
        self._farewell = self._farewell or farewell

    async def stop(self) -> None:
        self.close(None)
        self._accepting.cancel()
        for peer in self.peers:
            if self._farewell:
                peer.push(self._farewell)
            peer.outbox.close()
        if self.peers:
            self._emptied = anyio.Event()
            with anyio.move_on_after(_FAREWELL_SECONDS):
                await self._emptied.wait()

    def _listen(self) -> None:
        listener, self.address = lock.advertise(self._home, self._transport)
        self._accepting.cancel()
        self._accepting = anyio.CancelScope()
        self._group.start_soon(self._accept, listener, self._accepting)

    async def _accept(self, raw: socket.socket, scope: anyio.CancelScope) -> None:
        with scope:
            async with await SocketListener.from_socket(raw) as listener:
                while True:
                    try:
                        self._group.start_soon(self._serve_connection, await listener.accept())
                    except OSError as error:  # out of file descriptors, most likely
                        log.warning("Cannot accept a client: %s", error)
                        await anyio.sleep(1)

    async def _keep_lease(self) -> None:
        while lock.renew(self._home, self.address):
            if lock.has_lost_socket(self.address) and not self._closed:
                with suppress(OSError):  # then the next round tries again
                    self._listen()
            await anyio.sleep(lock.LEASE_SECONDS)
        self._host.leave(None)

    async def _serve_connection(self, stream: SocketStream) -> None:
        incoming = BufferedByteReceiveStream(stream)
        try:
            async with stream:
                with anyio.fail_after(_GREETING_SECONDS):
                    hello = await self._read_hello(stream, incoming)
                if objection := self._object_to(hello):
                    await stream.send(frames.pack(objection))
                else:
                    await self._converse(hello, stream, incoming)
        except* _CONNECTION_FAULTS as faults:
            if not faults.subgroup(_HANG_UPS):
                log.warning("Cut a connection: %s", type(faults.exceptions[0]).__name__)

    async def _read_hello(
        self, stream: SocketStream, incoming: BufferedByteReceiveStream
    ) -> p.Hello:
        secret, ours = self.address.secret, os.urandom(frames.NONCE_BYTES)
        theirs = await incoming.receive_exactly(frames.NONCE_BYTES)
        await stream.send(ours + frames.proof(secret, "host", theirs))
        frames.verify(await incoming.receive_exactly(frames.PROOF_BYTES), secret, "client", ours)
        return msgspec.json.decode(await _read_frame(incoming, frames.HELLO_BYTES), type=p.Hello)

    def _object_to(self, hello: p.Hello) -> p.Refused | p.Leaving | None:
        if self._closed:
            return p.Leaving(self._successor)
        if hello.protocol < p.PROTOCOL:
            return p.Refused(
                f"The host is kernel-ext {RELEASE}, which cannot serve {hello.release}. "
                "Upgrade kernel-ext in this environment if you have not, and restart the kernel. "
                "Your conversation is kept."
            )
        understood = hello.protocol == p.PROTOCOL
        # A newer terminal does not replace a host that speaks its protocol. A newer kernel does.
        if not hello.is_newer_than(p.PROTOCOL, RELEASE) or (understood and not hello.kernel()):
            return None
        if not self._successor:
            self._group.start_soon(self._make_way)
        self._successor = hello.release
        if not self._host.jobs.is_busy():
            return p.Leaving(hello.release)
        if understood:
            return None
        return p.Refused(
            f"An older host ({RELEASE}) is in the middle of a run or a tool call, and leaves "
            "after it. Try again then, or run `jupyter agent stop`."
        )

    async def _make_way(self) -> None:
        while self._host.jobs.is_busy():
            await anyio.sleep(0.1)
        self._host.leave(p.Leaving(self._successor))

    async def _converse(
        self, hello: p.Hello, stream: SocketStream, incoming: BufferedByteReceiveStream
    ) -> None:
        async with anyio.create_task_group() as group:
            outbox = Outbox(self._host.sweep.settings.backlog_bytes, group.cancel_scope)
            peer = Peer(self._host, hello.kernel(), outbox)
            self.peers.add(peer)
            try:
                peer.greet()
                group.start_soon(outbox.drain, stream)
                while True:
                    await outbox.has_space()
                    envelope = _ENVELOPES.decode(await _read_frame(incoming, frames.FRAME_BYTES))
                    if not self._closed:
                        _answer(peer, envelope, group)
            except AgentError as error:
                await stream.send(frames.pack(p.Refused(str(error))))
            finally:
                peer.release()
                self.peers.remove(peer)
                if not self.peers:
                    self._emptied.set()


async def _read_frame(incoming: BufferedByteReceiveStream, limit: int) -> bytes:
    length = frames.body_length(await incoming.receive_exactly(frames.HEADER_BYTES), limit)
    return await incoming.receive_exactly(length)


def _answer(peer: Peer, envelope: p.Envelope, group: TaskGroup) -> None:
    """Run a plain handler at once, which keeps requests in order. An async one runs alongside."""

    def succeed(value: object) -> None:
        peer.push(p.Response(envelope.id, msgspec.Raw(encode(value))))

    def fail(error: Exception) -> None:
        peer.push(p.Response(envelope.id, error=peer.masked(failure_of(error))))

    async def later(pending: Awaitable[object]) -> None:
        try:
            succeed(await pending)
        except Exception as error:
            fail(error)

    try:
        peer.host.conversations.retry_deferred()
        value = serve(_decode(envelope), peer)
        if inspect.isawaitable(value):
            group.start_soon(later, value)
        else:
            succeed(value)
    except Exception as error:
        fail(error)


def _decode(envelope: p.Envelope) -> object:
    with suppress(msgspec.ValidationError):
        return _REQUESTS.decode(envelope.request)
    raise AgentError(
        f"The host ({RELEASE}) does not understand this request. Run `jupyter agent stop`, "
        "and try again.",
        "host",
    )
