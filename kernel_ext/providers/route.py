"""How an endpoint is reached: through which proxy or socket, and trusting whom."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from kernel_ext.providers.definition import Definition
from kernel_ext.values.base import Value
from kernel_ext.values.environment import Environment

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")


class Route(Value, frozen=True):
    proxy: str = ""
    socket: str | None = None
    ca_bundle: str = ""  # a file or a folder
    client_cert: str = ""
    client_key: str = ""

    def __repr__(self) -> str:
        return "Route(…)"  # a proxy's URL may hold a password


def route_to(url: str, definition: Definition, environment: Environment) -> Route:
    variables = environment.variables
    ca_bundle = definition.ca_bundle or _first(variables, *_CA_VARIABLES)
    files = (ca_bundle, definition.client_cert, definition.client_key)
    paths = (file and str(environment.folder / Path(file).expanduser()) for file in files)
    return Route(_proxy(url, variables), None, *paths)


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _first(variables: Mapping[str, str], *names: str) -> str:
    return next((variables[name] for name in names if variables.get(name)), "")


def _proxy(url: str, variables: Mapping[str, str]) -> str:
    name = f"{urlsplit(url).scheme}_proxy"
    proxy = _first(variables, name, name.upper(), "all_proxy", "ALL_PROXY").strip()
    exempt = _first(variables, "no_proxy", "NO_PROXY").lower().replace(",", " ").split()
    if not proxy or any(_covers(entry, url) for entry in exempt):
        return ""
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    # A proxy on another machine cannot reach this one's loopback.
    return "" if is_loopback(url) and not is_loopback(proxy) else proxy


def _covers(entry: str, url: str) -> bool:
    """Whether an entry of NO_PROXY, which is `*`, a domain or a network, takes in this URL."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    domain = "." + entry.lstrip("*.")
    return entry == "*" or f".{host}".endswith(domain) or f".{host}:{parts.port}".endswith(domain)
