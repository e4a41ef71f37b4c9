"""How the definitions of a provider add up: each layer changes only the options that it gives.

The layers are the settings files, `%config` and the conversation. An option that is None takes
away what the earlier layers gave.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from urllib.parse import urlsplit

from kernel_ext.redaction import Mask, is_secret, without_keys
from kernel_ext.redaction.rules import looks_like_key
from kernel_ext.settings.presets import PRESETS
from kernel_ext.values.base import Json

_KEY_SOURCES = ("key_env", "token_env", "key_command")
_HEADER_SOURCES = ("header_env", "optional_header_env", "header_lines_env")
CREDENTIALS = (*_KEY_SOURCES, *_HEADER_SOURCES, "client_cert", "client_key")
COMMANDS = ("key_command", "command")  # the options that name something to run
# Giving one of these drops the others, which could otherwise win over it.
_REPLACES = {
    "base_url": ("base_url_env", "command"),
    "command": ("base_url", "base_url_env"),
    "region": ("region_env",),
    "project": ("project_env",),
    "key_env": ("key_command",),
    "token_env": ("key_command",),
    "key_command": ("key_env", "token_env"),
}
# Where a key stands with no label. Ids look like keys too, so its looks alone do not count.
_BARE_KEY = re.compile(
    r"""(?:\b(?:bearer|basic|echo|printf)\s+(?:-n\s+|%s\s+)?["']?|\b(?=sk-|gsk_|xai-|AIza))"""
    r"([\w+/=.~-]{16,})",
    re.I,
)
_FLAG = re.compile(r"""(?<!\S)--([\w-]+)[= ]+["']?([^\s"'-][^\s"']*)""")


def stacked(earlier: Mapping[str, Json], later: Mapping[str, Json]) -> dict[str, Json]:
    """Add up two layers, each of which has providers by name."""
    return {
        name: overlaid(name, earlier.get(name, {}), later.get(name, {}))
        for name in {**later, **earlier}
    }


def overlaid(name: str, earlier: Json, later: Json) -> Json:
    """Add up two layers of one provider. Credentials never follow it to another server."""
    replaced = {old for new in later if later[new] for old in _REPLACES.get(new, ())}
    kept = {option: value for option, value in earlier.items() if option not in replaced}
    before, after = _server(name, earlier), _server(name, kept | later)
    if before and after != before:
        secret = {*CREDENTIALS, *options_with_keys(kept, Mask({}))}
        kept = {option: value for option, value in kept.items() if option not in secret}
        # Nor may the preset's key step in for the user's, except at the preset's own server.
        if _names_key(earlier) and not _names_key(later) and after != _server(name, {}):
            kept |= {option: "" for option in _KEY_SOURCES if option in PRESETS.get(name, {})}
    return {option: value for option, value in (kept | later).items() if value is not None}


def revised(name: str, beneath: Json, layer: Json, changes: Json) -> Json:
    """Give `layer` with `changes` made in it. `beneath` is the sum of the layers before it."""
    result = overlaid(name, overlaid(name, beneath, layer), changes)
    new = {
        option: result.get(option)
        for option, value in (layer | changes).items()
        if option in result or (value is None and option in beneath)
    }
    inherited = overlaid(name, beneath, new)
    return new | {option: value for option, value in result.items() if option not in inherited}


def secret_variables(*layers: Mapping[str, Json]) -> set[str]:
    """The variables that these layers or a preset name as holding a key."""
    return _of_presets().union(*map(_named_as_keys, layers))


@cache
def _of_presets() -> set[str]:
    return _named_as_keys(PRESETS)


def _named_as_keys(layer: Mapping[str, Json]) -> set[str]:
    return {
        variable
        for options in layer.values()
        for option in ("key_env", "token_env", "header_env", "header_lines_env")
        for _, variable in _texts("", options.get(option))
    }


def options_with_keys(options: Json, mask: Mask) -> list[str]:
    """The options that hold a key itself: one that `mask` knows, or something that reads as one."""

    def is_key(label: str, text: str) -> bool:
        label = label.replace("-", "_")
        if mask.text(text) != text or any(map(looks_like_key, _BARE_KEY.findall(text))):
            return True
        if label.lower() == "cookie" or without_keys(text) != text:
            return bool(text)
        return bool(text) and is_secret(label, text)

    def holds_key(option: str, value: object) -> bool:
        if option in _HEADER_SOURCES and isinstance(value, dict):  # its values only name variables
            value = list(value.values())
        if option in COMMANDS and isinstance(value, list | tuple):
            value = " ".join(map(str, value))
        flags = _FLAG.findall(value) if option == "command" and isinstance(value, str) else []
        return any(is_key(label, text) for label, text in (*_texts("", value), *flags))

    return [option for option, value in options.items() if holds_key(option, value)]


def _texts(label: str, value: object) -> Iterator[tuple[str, str]]:
    """Each string inside a value, with the name of the field that holds it."""
    if isinstance(value, str):
        yield label, value
    elif isinstance(value, dict):
        for field, inner in value.items():
            yield from _texts(str(field), inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(label, inner)


def _names_key(options: Json) -> bool:
    return any(options.get(option) is not None for option in _KEY_SOURCES)


def _server(name: str, options: Json) -> tuple[object, ...]:
    """What decides which server is asked. Empty if nothing does yet."""
    url, variable = options.get("base_url"), options.get("base_url_env")
    if not url:
        preset = PRESETS.get(name, {})
        url, variable = preset.get("base_url"), variable or preset.get("base_url_env")
    try:
        origin = urlsplit(str(url).lower())[:2]
    except ValueError:
        origin = ("", str(url))
    return (origin, variable or None) if url or variable else ()
