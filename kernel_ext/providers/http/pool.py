"""Sending HTTP requests, and turning their failures into faults. Only this module uses httpcore."""

import errno
import math
import os
import socket
import ssl
import time
import zlib
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

import anyio
import certifi
import httpcore
from anyio.abc import TaskGroup
from httpcore import AsyncConnectionInterface as Connection

from kernel_ext.providers.endpoint import Route
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.http import wire
from kernel_ext.providers.http.wire import Url

_IDLE_SECONDS = 30
_NO_NETWORK = (errno.ENETUNREACH, errno.ENETDOWN)
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_HANG_UPS = (httpcore.RemoteProtocolError, httpcore.ReadError, httpcore.WriteError)
_FAILURES = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.TimeoutException,
    OSError,
    zlib.error,
)


@dataclass(frozen=True, repr=False)
class Outgoing:
    url: str
    headers: Mapping[str, str]
    content: bytes | None  # None makes it a GET
    route: Route
    connect_seconds: float
    max_response_bytes: int


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]  # by lower-case name
    body: AsyncIterator[bytes]


class _Key(NamedTuple):
    """What two requests must have in common to use one connection."""

    scheme: str
    place: str
    route: Route
    file_times: tuple[float, ...] | None  # None if there is no TLS


class _Idle(NamedTuple):
    connection: Connection
    since: float


class _Context(NamedTuple):
    tls: ssl.SSLContext
    file_times: tuple[float, ...]


class HttpPool:
    """A service that owns the connections. They know nothing of redirects or cookies.

    The idle ones wait on a stack. The pool of httpcore would look at all its connections for
    every request, which with 64 of them costs more than the request itself.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[_Key, deque[_Idle]] = defaultdict(deque)  # the oldest first
        self._contexts: dict[Route, _Context] = {}
        self._reached: set[str] = set()
        self._opening = anyio.Lock(fast_acquire=True)

    async def start(self, group: TaskGroup) -> None:
        """Connections are made on first need."""

    async def stop(self) -> None:
        await self._close_idle(before=math.inf)

    @asynccontextmanager
    async def open(self, outgoing: Outgoing) -> AsyncIterator[Response]:
        """Send a request, or raise `Fault`. The connection is reused if the whole body is read."""
        url, route = _url(outgoing), outgoing.route
        secure = url.scheme == "https" or route.proxy.startswith("https:")
        file_times = _file_times(route) if secure else None
        key = _Key(url.scheme, url.place, route, file_times)
        await self._close_idle(before=time.monotonic() - _IDLE_SECONDS)
        with self._as_fault(url, route):
            connection, response = await self._send(_request(url, outgoing), key)
        self._reached.add(url.host)
        try:
            headers = wire.by_name(response.headers)
            async with aclosing(self._body(response, headers, url, outgoing)) as body:
                yield Response(response.status, headers, body)
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()
            if connection.is_idle():
                self._idle[key].append(_Idle(connection, time.monotonic()))

    async def _send(
        self, request: httpcore.Request, key: _Key
    ) -> tuple[Connection, httpcore.Response]:
        """Try an idle connection, and a new one if it turns out that the server had closed that."""
        if idle := self._idle.get(key):
            connection = idle.pop().connection
            if connection.has_expired():
                await _close(connection)
            else:
                with suppress(*_HANG_UPS):
                    return connection, await _response(connection, request)
        context = None if key.file_times is None else await self._context(key.route, key.file_times)
        connection = _new_connection(request.url.origin, key.route, context)
        return connection, await _response(connection, request)

    async def _body(
        self, response: httpcore.Response, headers: Mapping[str, str], url: Url, outgoing: Outgoing
    ) -> AsyncGenerator[bytes, None]:
        size, limit, unpack = 0, outgoing.max_response_bytes, wire.unpacker(headers)
        with self._as_fault(url, outgoing.route):
            async for packed in response.aiter_stream():
                size += len(piece := unpack(packed))
                if size > limit:
                    problem = f"It sent over {limit:,} bytes (`Providers.max_response_bytes`)."
                    raise Fault("too_large", problem)
                yield piece

    @contextmanager
    def _as_fault(self, url: Url, route: Route) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise _fault(error, url, route, url.host in self._reached) from None

    async def _context(self, route: Route, file_times: tuple[float, ...]) -> ssl.SSLContext:
        """A route keeps only its latest, since certificates may be renewed every hour."""
        async with self._opening:
            known = self._contexts.get(route)
            if known is None or known.file_times != file_times:
                tls = await anyio.to_thread.run_sync(_tls_context, route)
                known = self._contexts[route] = _Context(tls, file_times)
        return known.tls

    async def _close_idle(self, before: float) -> None:
        for key, idle in list(self._idle.items()):
            while idle and idle[0].since < before:
                await _close(idle.popleft().connection)
            if not self._idle[key]:
                del self._idle[key]


def _url(outgoing: Outgoing) -> Url:
    try:
        return wire.parse(outgoing.url)
    except ValueError as error:
        raise Fault("endpoint", f"Its base URL is not valid: {error}") from None


def _for_httpcore(url: Url) -> httpcore.URL:
    return httpcore.URL(scheme=url.scheme, host=url.host, port=url.port, target=url.target)


def _request(url: Url, outgoing: Outgoing) -> httpcore.Request:
    content = outgoing.content
    length = {} if content is None else {"content-length": str(len(content))}
    headers = {"host": url.place, **outgoing.headers, **length}
    return httpcore.Request(
        "GET" if content is None else "POST",
        _for_httpcore(url),
        headers=[(name.encode(), value.encode()) for name, value in headers.items()],
        content=content,
        extensions={"timeout": {"connect": outgoing.connect_seconds}},
    )


async def _response(connection: Connection, request: httpcore.Request) -> httpcore.Response:
    try:
        return await connection.handle_async_request(request)
    except BaseException:
        await _close(connection)
        raise


async def _close(connection: Connection) -> None:
    with anyio.CancelScope(shield=True):
        await connection.aclose()


def _new_connection(
    origin: httpcore.Origin, route: Route, context: ssl.SSLContext | None
) -> Connection:
    try:
        proxy = _proxy(route.proxy, context) if route.proxy else None
        maker = httpcore.AsyncConnectionPool(context, proxy=proxy, uds=route.socket)
        return maker.create_connection(origin)
    except ValueError:
        problem = "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a URL like http://proxy:3128."
    except ImportError:
        problem = "A SOCKS proxy needs `pip install socksio`, then `jupyter agent stop`."
    raise Fault("endpoint", problem)


def _proxy(written: str, context: ssl.SSLContext | None) -> httpcore.Proxy:
    url, parts = wire.parse(written), urlsplit(written)
    if url.scheme not in _PROXY_SCHEMES:
        raise ValueError(url.scheme)
    login = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
    return httpcore.Proxy(
        _for_httpcore(url),
        auth=login if any(login) else None,
        ssl_context=context if url.scheme == "https" else None,
    )


def _file_times(route: Route) -> tuple[float, ...]:
    """When the TLS files last changed, so that a renewed certificate takes effect."""
    files = filter(None, (route.ca_bundle, route.client_cert, route.client_key))
    try:
        return tuple(Path(file).stat().st_mtime for file in files)
    except OSError as error:
        advice = "Check SSL_CERT_FILE and the provider's `ca_bundle` and `client_cert`."
        raise Fault("endpoint", f"{error.strerror}: {error.filename}. {advice}") from None


def _tls_context(route: Route) -> ssl.SSLContext:
    try:
        if not route.ca_bundle:
            context = ssl.create_default_context(cafile=certifi.where())
        elif Path(route.ca_bundle).is_dir():
            context = ssl.create_default_context(capath=route.ca_bundle)
        else:
            context = ssl.create_default_context(cafile=route.ca_bundle)
    except OSError:
        advice = "Check SSL_CERT_FILE and the provider's `ca_bundle`."
        raise Fault("endpoint", f"{route.ca_bundle} is not a PEM bundle. {advice}") from None
    if route.client_cert:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(route.client_cert, route.client_key or None, password="")
        except OSError:
            problem = "`client_cert` and `client_key` must be a matching, unencrypted PEM pair."
            raise Fault("endpoint", problem) from None
    return context


def _fault(error: Exception, url: Url, route: Route, reached_before: bool) -> Fault:
    place = url.place
    if route.proxy:
        place += f" through the proxy {wire.parse(route.proxy).place}"
    if isinstance(error, httpcore.ConnectTimeout):
        return Fault("server", f"Connecting to {place} timed out.")
    if isinstance(error, httpcore.ProxyError):
        return Fault("server", f"Cannot reach {place}: {error}.")
    fault = tls_fault(error, place)
    if isinstance(error, httpcore.ConnectError):
        fault = fault or connect_fault(error, place, reached_before)
    return fault or Fault("server", f"The connection to {place} broke off.")


def tls_fault(error: BaseException, place: str) -> Fault | None:
    """Explain a handshake that one side refused."""
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Fault(
                "endpoint",
                f"The certificate of {place} is not trusted: {cause.verify_message.rstrip('.')}. "
                "For a private CA, name its PEM file in SSL_CERT_FILE or the option `ca_bundle`.",
            )
        if type(cause) is ssl.SSLError:
            reason = str(getattr(cause, "reason", "")).lower().replace("_", " ")
            if "certificate" in reason or "unknown ca" in reason:
                advice = "Check the provider's `client_cert`."
            elif "wrong version" in reason or "record layer" in reason:
                advice = "Should the base URL begin with http://?"
            else:
                return Fault("server", f"TLS with {place} failed: {reason}.")
            return Fault("endpoint", f"TLS with {place} failed: {reason}. {advice}")
    return None


def connect_fault(error: BaseException, place: str, reached_before: bool) -> Fault | None:
    causes = [
        c for c in _causes(error) if isinstance(c, OSError) and not isinstance(c, ssl.SSLError)
    ]
    for cause in causes:
        if isinstance(cause, socket.gaierror):
            # Some systems say "no such name" when offline, just as they do for a mistyped one.
            offline = cause.errno == socket.EAI_AGAIN or reached_before
            problem = f"Cannot look up {place}. Check the network and the base URL."
            return Fault("server", problem, offline=offline)
    numbers = [cause.errno for cause in causes if cause.errno]
    if not numbers:
        return None
    # One address family may well be unreachable while the other is merely refused.
    number = next((number for number in numbers if number not in _NO_NETWORK), numbers[0])
    problem = f"Cannot connect to {place}: {os.strerror(number).lower()}."
    return Fault("server", problem, offline=number in _NO_NETWORK)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    if error is not None:
        yield error
        for behind in getattr(error, "exceptions", [error.__cause__ or error.__context__]):
            yield from _causes(behind)
