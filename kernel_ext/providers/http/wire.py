"""URLs, headers and bodies, between the forms that people write and those that HTTP carries."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlsplit

_USUAL_PORTS = {"http": 80, "https": 443}
_LEFT_AS_WRITTEN = "%/?:@!$&'()*+,;=[]|^"
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Url(NamedTuple):
    """The parts of a URL, all in ASCII."""

    scheme: str
    host: str
    port: int | None  # None for the scheme's usual one
    target: str  # the path and the query

    @property
    def place(self) -> str:
        """The host and the port, as the `Host` header and our messages give them."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


@lru_cache(maxsize=64)
def parse(url: str) -> Url:
    """Raise `ValueError` if it cannot be asked for."""
    parts = urlsplit(url)
    if not (host := parts.hostname):
        raise ValueError("it names no host")
    if not host.isascii():
        import idna  # the standard library's older rules would turn `faß.de` into `fass.de`

        host = idna.encode(host).decode()
    port = None if parts.port == _USUAL_PORTS.get(parts.scheme) else parts.port
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Url(parts.scheme, host, port, quote(target, _LEFT_AS_WRITTEN))


def by_name(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """Give a response's headers by lower-case name. The values of a repeated one are joined."""
    found: dict[str, list[str]] = {}
    for name, value in headers:
        found.setdefault(name.decode().lower(), []).append(value.decode(errors="replace"))
    return {name: ", ".join(values) for name, values in found.items()}


def unpacker(headers: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Give the function for each piece of a body. We ask for no compression, but may get it."""
    if headers.get("content-encoding", "").lower() in ("gzip", "deflate"):
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress
    return bytes
