"""Sending HTTP requests, and turning their failures into faults. Only this module uses httpx."""

import errno
import math
import os
import socket
import ssl
import sys
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import anyio
from anyio.abc import TaskGroup

from kernel_ext.providers.endpoint import Route
from kernel_ext.providers.faults import Fault

# Where they are installed, httpx loads click and rich for a command line that we never use.
sys.modules.setdefault("httpx._main", cast(Any, None))
import httpx  # noqa: E402

_IDLE_SECONDS = 30
_LIMITS = httpx.Limits(keepalive_expiry=_IDLE_SECONDS)
_NO_NETWORK = (errno.ENETUNREACH, errno.ENETDOWN)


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


class _Idle(NamedTuple):
    transport: httpx.AsyncHTTPTransport
    since: float


class _Context(NamedTuple):
    tls: ssl.SSLContext
    file_times: tuple[float, ...]


class HttpPool:
    """A service that owns the connections. Its bare transports ignore redirects and cookies.

    Each transport serves one request at a time. A shared one would look at all its connections
    for every request, which with 64 of them costs more than the request itself.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[Hashable, deque[_Idle]] = defaultdict(deque)  # the oldest first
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
        request = _request(outgoing)
        async with self._transport(request.url, outgoing.route) as transport:
            with self._as_fault(request.url, outgoing.route):
                response = await _send(transport, request)
            self._reached.add(request.url.host)
            try:
                async with aclosing(self._body(response, request.url, outgoing)) as body:
                    yield Response(response.status_code, response.headers, body)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()

    async def _body(
        self, response: httpx.Response, url: httpx.URL, outgoing: Outgoing
    ) -> AsyncGenerator[bytes, None]:
        size, limit = 0, outgoing.max_response_bytes
        with self._as_fault(url, outgoing.route):
            async for piece in response.aiter_bytes():
                size += len(piece)
                if size > limit:
                    problem = f"It sent over {limit:,} bytes (`Providers.max_response_bytes`)."
                    raise Fault("too_large", problem)
                yield piece

    @contextmanager
    def _as_fault(self, url: httpx.URL, route: Route) -> Iterator[None]:
        try:
            yield
        except (httpx.RequestError, OSError) as error:
            raise _fault(error, url, route, url.host in self._reached) from None

    @asynccontextmanager
    async def _transport(
        self, url: httpx.URL, route: Route
    ) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        secure = url.scheme == "https" or route.proxy.startswith("https:")
        file_times = _file_times(route) if secure else ()
        key = route, file_times, url.scheme, url.netloc
        await self._close_idle(before=time.monotonic() - _IDLE_SECONDS)
        if idle := self._idle.get(key):
            transport = idle.pop().transport
        else:
            context = await self._context(route, file_times) if secure else None
            transport = _new_transport(route, context)
        try:
            yield transport
        finally:
            self._idle[key].append(_Idle(transport, time.monotonic()))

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
                await idle.popleft().transport.aclose()
            if not self._idle[key]:
                del self._idle[key]


_parsed = lru_cache(maxsize=64)(httpx.URL)


def _request(outgoing: Outgoing) -> httpx.Request:
    try:
        return httpx.Request(
            "GET" if outgoing.content is None else "POST",
            _parsed(outgoing.url),
            headers=outgoing.headers,
            content=outgoing.content,
            extensions={"timeout": {"connect": outgoing.connect_seconds}},
        )
    except (httpx.InvalidURL, UnicodeError) as error:
        raise Fault("endpoint", f"Its base URL is not valid: {error}") from None


async def _send(transport: httpx.AsyncHTTPTransport, request: httpx.Request) -> httpx.Response:
    """Send a request, and resend it if the server had closed the idle connection that it took."""
    steps: list[str] = []

    async def trace(step: str, details: object) -> None:
        steps.append(step)

    request.extensions["trace"] = trace
    while True:
        try:
            return await transport.handle_async_request(request)
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            if not steps or any(".connect_" in step for step in steps):
                raise
            steps.clear()


def _new_transport(route: Route, context: ssl.SSLContext | None) -> httpx.AsyncHTTPTransport:
    try:
        tls_to_proxy = context if route.proxy.startswith("https:") else None
        return httpx.AsyncHTTPTransport(
            # Even an empty context takes a megabyte. With None, none is made until TLS needs one.
            verify=cast(ssl.SSLContext, context),
            limits=_LIMITS,
            proxy=httpx.Proxy(route.proxy, ssl_context=tls_to_proxy) if route.proxy else None,
            uds=route.socket,
        )
    except (ValueError, httpx.InvalidURL):
        problem = "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a URL like http://proxy:3128."
    except ImportError:
        problem = "A SOCKS proxy needs `pip install socksio`, then `jupyter agent stop`."
    raise Fault("endpoint", problem)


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
            context = httpx.create_ssl_context(trust_env=False)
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


def _fault(error: Exception, url: httpx.URL, route: Route, reached_before: bool) -> Fault:
    place = url.netloc.decode()
    if route.proxy:
        place += f" through the proxy {httpx.URL(route.proxy).netloc.decode()}"
    if isinstance(error, httpx.ConnectTimeout):
        return Fault("server", f"Connecting to {place} timed out.")
    if isinstance(error, httpx.ProxyError):
        return Fault("server", f"Cannot reach {place}: {error}.")
    fault = tls_fault(error, place)
    if isinstance(error, httpx.ConnectError):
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
