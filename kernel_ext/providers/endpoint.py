"""A provider and model with its key and route, resolved against the asking kernel's variables."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from kernel_ext.providers import address
from kernel_ext.providers.definition import LOCAL, Definition, Definitions
from kernel_ext.settings.presets import PRESETS, VERTEX
from kernel_ext.values.base import Value
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.messages import Tier

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
# A size of under a billion parameters in a model's name, as in `gemma3:270m` or `Qwen3-0.6B`.
_UNDER_A_BILLION = re.compile(r"(?<![\da-z.])(\d{3}m|0\.\d+b)(?![a-z])", re.I)
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")
_VENDOR_AT = {
    urlsplit(preset["base_url"]).hostname: name
    for name, preset in PRESETS.items()
    if "base_url" in preset and not preset.get("self_hosted")
}


class Route(Value, frozen=True):
    """How an endpoint is reached: through which proxy or socket, and with which certificates."""

    proxy: str = ""
    socket: str | None = None
    ca_bundle: str = ""  # a file or a folder
    client_cert: str = ""
    client_key: str = ""

    def __repr__(self) -> str:
        return "Route(…)"  # a proxy's URL may hold a password


class Endpoint(Value, frozen=True):
    """All that one request needs. It holds a key, so it lives in memory only."""

    name: str
    model: str
    definition: Definition
    base_url: str = ""
    key: str = ""
    key_variable: str = ""
    headers: dict[str, str] = {}
    route: Route = Route()
    price_as: str = ""
    obstacle: Failure | None = None  # why no request can be made yet
    is_token: bool = False  # the key goes as a bearer token, whatever header the dialect has
    written: frozenset[str] = frozenset()  # the options that the user gave
    command: tuple[str, ...] = ()  # of an outside agent, which has no URL

    def __repr__(self) -> str:
        return f"Endpoint({self.label})"

    @property
    def label(self) -> str:
        return f"{self.name}:{self.model}" if self.model else self.name

    @property
    def vendor(self) -> str:
        """The preset that has its name or its host, if there is one."""
        host = urlsplit(self.base_url).hostname or ""
        by_host = "azure" if host.endswith(".openai.azure.com") else _VENDOR_AT.get(host, "")
        return by_host or (self.name if self.name in PRESETS else "")

    @property
    def managed(self) -> bool:
        """Whether the host runs this provider's server, as it does for the local model."""
        return self.name == LOCAL and not (self.definition.base_url or self.command)

    @property
    def tier(self) -> Tier:
        is_tiny = (self.managed and self.model == "tiny") or _UNDER_A_BILLION.search(self.model)
        return self.definition.tier or ("small" if is_tiny else "full")

    @property
    def secrets(self) -> list[str]:
        hidden = [
            value
            for name, value in self.headers.items()
            if name not in self.definition.headers or re.search("auth|key|token|secret", name, re.I)
        ]
        return [self.key, *hidden, *(word for value in hidden for word in value.split()[1:])]

    def with_options(self, **options: Any) -> "Endpoint":
        return replace(self, definition=replace(self.definition, **options))

    def url(self, path: str) -> str:
        """Add a path to the base URL. Either may have a query."""
        base, _, base_query = self.base_url.partition("?")
        path, _, query = path.partition("?")
        query = "&".join(filter(None, (base_query, query)))
        return f"{base}{path}?{query}" if query else base + path


def resolve(spec: str, definitions: Definitions, environment: Environment) -> Endpoint:
    """Resolve NAME or NAME:MODEL. What the environment lacks is an obstacle, not an error."""
    name, _, model = spec.partition(":")
    definition = definitions.get(name)
    model = model or definition.model
    if name == LOCAL and not definition.base_url:
        return Endpoint(name, model, definition)

    def variable(name: str) -> str:
        return environment.variables.get(name, "").strip()

    try:
        url = address.base_url(name, definition, environment.variables)
    except AgentError as error:
        return Endpoint(name, model, definition, obstacle=error.failure)
    written, headers = definitions.written(name), _headers(definition, environment.variables)
    key_variable = next(filter(variable, definition.key_variables), "")
    # A vendor's prices say nothing about a server on this machine that speaks its dialect.
    priced = not is_loopback(url) or "price_as" in written
    return Endpoint(
        name,
        model or address.deployment(definition, environment.variables),
        definition,
        base_url=url,
        key=variable(key_variable),
        key_variable=key_variable,
        headers=headers,
        route=route_to(url, definition, environment),
        price_as=definition.price_as if priced else "",
        obstacle=_key_obstacle(name, definition, key_variable, environment)
        or _header_obstacle(definition, headers),
        is_token=bool(key_variable) and key_variable == definition.token_env,
        written=frozenset(written),
    )


def _headers(definition: Definition, variables: Mapping[str, str]) -> dict[str, str]:
    lines = variables.get(definition.header_lines_env, "").splitlines()
    optional = definition.optional_header_env.items()
    headers = (
        {header: variables[source] for header, source in optional if variables.get(source)}
        | dict(line.split(":", 1) for line in lines if ":" in line)
        | definition.headers
        | {header: variables.get(source, "") for header, source in definition.header_env.items()}
    )
    return {header.strip(): value.strip() for header, value in headers.items()}


def _key_obstacle(
    name: str, definition: Definition, key_variable: str, environment: Environment
) -> Failure | None:
    if definition.key_variables and not key_variable and not definition.self_hosted:
        if definition.dialect == VERTEX:
            command = '--key-command "gcloud auth print-access-token"'
            return Failure("auth", f"Run `%provider add {name} {command} --save`.")
        return Failure("auth", f"Set {definition.key_variables[0]}.")
    for variable in filter(None, (key_variable, *definition.header_env.values())):
        value = environment.variables.get(variable, "").strip()
        if not value:
            return Failure("auth", f"Set {variable}.")
        if not _HEADER_VALUE.fullmatch(value):
            return Failure("auth", f"{variable} holds a character that no key has. Set it again.")
    return None


def _header_obstacle(definition: Definition, headers: Mapping[str, str]) -> Failure | None:
    for header, value in (*headers.items(), (definition.key_header or "authorization", "")):
        if not (_HEADER_NAME.fullmatch(header) and _HEADER_VALUE.fullmatch(value)):
            is_written = header in (
                *definition.headers,
                *definition.header_env,
                definition.key_header,
            )
            source = definition.optional_header_env.get(header, definition.header_lines_env)
            what = "Its `headers`" if is_written or not source else f"The headers in {source}"
            return Failure("endpoint", f"{what} must be plain ASCII, on one line each.")
    return None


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
