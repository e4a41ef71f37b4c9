"""A provider's base URL, from its definition and the variables that vendors' own tools read."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode, urlsplit

from kernel_ext.providers.definition import Definition, url_problem
from kernel_ext.settings.presets import VERTEX
from kernel_ext.values.errors import AgentError

_PLACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}")
_PROJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9.:-]{0,99}")
_AZURE_PATH = "/openai/v1"
_AZURE_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)$")
_OLLAMA_PORT = 11434


def base_url(name: str, definition: Definition, variables: Mapping[str, str]) -> str:
    """Raises `AgentError` with what is still to be set."""
    source, url = _given_url(definition, variables)
    if source == "OLLAMA_HOST":
        url = _ollama_url(url)
    if not url:
        raise AgentError(f"Set {_names(definition.base_url_env)[0]}.", "endpoint")
    if "{region}" in url or definition.dialect == VERTEX:
        region = _setting(name, "region", _PLACE, definition, variables)
        url = url.replace("{region}", region)
    if problem := url_problem(url):
        raise AgentError(f"{source or 'Its base URL'} {problem}.", "endpoint")
    url = _tidied(url, definition.base_path)
    if definition.dialect == VERTEX and "/projects/" not in url:
        return _vertex_url(url, _setting(name, "project", _PROJECT, definition, variables), region)
    return _azure_url(url, definition.dialect)


def deployment(definition: Definition, variables: Mapping[str, str]) -> str:
    """The model that a target URI from Azure's portal names."""
    _, url = _given_url(definition, variables)
    found = None if url_problem(url) else _AZURE_DEPLOYMENT.search(urlsplit(_tidied(url, "")).path)
    return found[1] if found else ""


def _given_url(definition: Definition, variables: Mapping[str, str]) -> tuple[str, str]:
    """Give the variable that holds the URL, if one does, and the URL as it is written."""
    source = _first_set(definition.base_url_env, variables)
    return source, variables[source].strip() if source else definition.base_url


def _names(variables: str | tuple[str, ...]) -> tuple[str, ...]:
    return (variables,) if isinstance(variables, str) else variables


def _first_set(names: str | tuple[str, ...], variables: Mapping[str, str]) -> str:
    return next((name for name in _names(names) if variables.get(name, "").strip()), "")


def _setting(
    name: str,
    option: str,
    shape: re.Pattern[str],
    definition: Definition,
    variables: Mapping[str, str],
) -> str:
    """The region or the project. Each becomes part of a URL, so it must be a plain name."""
    names = _names(getattr(definition, f"{option}_env"))
    source = _first_set(names, variables)
    value: str = variables[source].strip() if source else getattr(definition, option)
    if not value:
        how = f"`%provider add {name} --{option} {option.upper()}`"
        raise AgentError(f"Set {names[0]}, or run {how}." if names else f"Run {how}.", "endpoint")
    if not shape.fullmatch(value):
        problem = f"{source or f'Its `{option}`'} must be the id of a {option}, and nothing else."
        raise AgentError(problem, "endpoint")
    return value


def _tidied(url: str, base_path: str) -> str:
    parts = urlsplit(url)
    path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
    # The path may be missing, or only begun, as in Azure's ".../openai".
    if f"{base_path}/".startswith(f"{path}/"):
        path = base_path
    return parts._replace(path=path, fragment="").geturl()


def _azure_url(url: str, dialect: str) -> str:
    """Azure's v1 route refuses a dated version, and has no route for each deployment."""
    parts = urlsplit(url)
    path = parts.path
    if dialect == "openai-responses":
        path = _AZURE_DEPLOYMENT.sub(_AZURE_PATH, path)
    if not path.endswith(_AZURE_PATH):
        return url
    query = parse_qsl(parts.query, keep_blank_values=True)
    kept = [(key, value) for key, value in query if key != "api-version" or not value[:1].isdigit()]
    return parts._replace(path=path, query=urlencode(kept)).geturl()


def _vertex_url(url: str, project: str, region: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc
    if host == "aiplatform.googleapis.com" and region != "global":
        several = region in ("us", "eu")
        host = f"aiplatform.{region}.rep.googleapis.com" if several else f"{region}-{host}"
    path = f"{parts.path}/projects/{project}/locations/{region}"
    return parts._replace(netloc=host, path=path).geturl()


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST also tells the server where to listen, so it may be `0.0.0.0` or `:8080`."""
    scheme, has_scheme, rest = host.rpartition("://")
    place, slash, path = rest.partition("/")
    place = re.sub(r"^(0\.0\.0\.0|\[::\]|)(?=:\d+$|$)", "127.0.0.1", place)
    if not has_scheme and not re.search(r":\d+$", place):
        place = f"{place}:{_OLLAMA_PORT}"
    return f"{scheme or 'http'}://{place}{slash}{path}"
