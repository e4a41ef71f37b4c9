"""Replacing secrets in text that is bound for a model, the journal or a screen."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

from msgspec import json

from kernel_ext.redaction.free_text import map_free_text
from kernel_ext.redaction.rules import is_secret, is_word, looks_like_key, may_name_secret
from kernel_ext.values.errors import AgentError

T = TypeVar("T")
_Pairs = tuple[tuple[str, str], ...]

# Masking a shorter value, such as "1" or "true", would garble ordinary text.
_SHORTEST = 8
_SHORTEST_KEY = 16  # a pickle may hold a shorter secret by chance

_MARKER = re.compile(r"\[masked: [^\]\s]{1,200}\]")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*+:)([^/@\s{]++)(?=@)")
_QUOTED = re.compile(r"""\b(\w++)["']?\]?(?: *: *str)? *[=:] *[rb]?["']([^"'\n]+)(?=["'])""")
_BARE = re.compile(r"^ *+(?:export |%env )?([A-Z][A-Z\d_]*+)[= ]([^\s\"'()\[=]++=*)$", re.M)
_LABELLED = re.compile(r"""\b(\w++)["']? *+[=:] *+["']?([\w+/.~-]{16,}+=*+)""")


def marker(name: str) -> str:
    """What stands in for the secret of this name."""
    return f"[masked: {'_'.join(name.replace(']', ' ').split())[:200]}]"


def find_marker(text: str) -> str | None:
    return found[0] if (found := _MARKER.search(text)) else None


class Mask:
    """Owns the known secrets, and replaces each in a text with the name of its variable.

    `variables` are environment variables, and `also` names more of them that hold a secret.
    `python` holds variables of the kernel's namespace.
    """

    def __init__(
        self, variables: Mapping[str, str], also: Iterable[str] = (), python: Mapping[str, str] = {}
    ) -> None:
        named = set(also)
        found: dict[str, str] = {}
        for name, value in (*python.items(), *variables.items()):
            if name in named or is_secret(name, value.strip()):
                found[value.strip()] = name
            if "@" in value and (password := _URL_PASSWORD.search(value)):
                found[password[2]] = name
            if ";" in value:  # a connection string
                found |= {match[2]: name for match in _LABELLED.finditer(value) if _is_key(match)}
        self._names = {
            secret: found[secret]
            for secret in sorted(found, key=len, reverse=True)
            if len(secret) >= _SHORTEST and not is_word(secret)
        }

    @staticmethod
    def of_kernel(namespace: Mapping[str, object] = {}) -> "Mask":
        """Mask the secrets of this process's environment, and of these Python variables."""
        return _mask_of(tuple(os.environ.items()), tuple(kernel_secrets(namespace).items()))

    def text(self, text: str) -> str:
        for secret, name in self._names.items():
            if secret not in text:
                continue
            if secret.isdecimal():  # but not as a part of a longer number
                text = marker(name).join(re.split(rf"(?<![\d.]){secret}(?!\d)", text))
            else:
                text = text.replace(secret, marker(name))
        return text

    def source(self, text: str) -> str:
        """Mask code or a configuration file, and in it what is given to a secret-looking name."""

        def hide(match: re.Match[str]) -> str:
            secret = is_secret(match[1], match[2]) and not match[2].startswith("[masked")
            return match[0].removesuffix(match[2]) + marker(match[1]) if secret else match[0]

        text = self.text(text)
        if may_name_secret(text):
            text = without_keys(_BARE.sub(hide, _QUOTED.sub(hide, text)))
        return _URL_PASSWORD.sub(rf"\1{marker('password')}", text)

    def value(self, value: T) -> T:
        """Mask the free text of a value, and leave its kinds, names and ids as they are."""
        return map_free_text(value, self.text) if self._may_be_in(value) else value

    def _may_be_in(self, value: object) -> bool:
        """A quick first look. JSON spells a secret the same way in every text that holds it."""
        if not self._names:
            return False
        try:
            whole = json.encode(value)
            return any(json.encode(secret)[1:-1] in whole for secret in self._names)
        except (TypeError, ValueError):  # it has no JSON form
            return True

    def refuse(self, pickled: bytes, what: str) -> None:
        """A pickle cannot be masked, so one that holds a key is not stored at all."""
        for secret, name in self._names.items():
            if len(secret) >= _SHORTEST_KEY and secret.encode() in pickled:
                raise AgentError(
                    f"{what} holds the value of {name}, and keys are never stored. "
                    "Read it from `os.environ` where it is needed.",
                    "secret",
                )

    def split(self, text: str) -> tuple[str, str]:
        """Divide streaming text into what can be shown, and an end that may begin a secret."""
        text = self.text(text)
        held = len(text)
        for secret in self._names:
            start = text.find(secret[0], max(0, len(text) - len(secret)))
            while start != -1 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            if start != -1:
                held = min(held, start)
        return text[:held], text[held:]


@lru_cache(maxsize=1)
def _mask_of(variables: _Pairs, python: _Pairs) -> Mask:
    return Mask(dict(variables), python=dict(python))


def kernel_secrets(namespace: Mapping[str, object]) -> dict[str, str]:
    """Give the Python variables that hold a secret."""
    return {
        name: value
        for name, value in list(namespace.items())
        if type(value) is str and type(name) is str and is_secret(name, value)
    }


def without_keys(text: str) -> str:
    """Mask what both looks like a key and is labelled as one, as in a configuration file."""

    def hide(match: re.Match[str]) -> str:
        return match[0].removesuffix(match[2]) + marker(match[1]) if _is_key(match) else match[0]

    return _LABELLED.sub(hide, text)


def _is_key(labelled: re.Match[str]) -> bool:
    return looks_like_key(labelled[2]) and is_secret(labelled[1], labelled[2])


def without_echoes(text: str, keys: Iterable[str]) -> str:
    """Hide each key, and each word that holds a part of one, as vendors echo a wrong key."""
    keys = [key for key in keys if len(key) >= 4 and not is_word(key)]
    for key in keys:
        text = text.replace(key, "[key]")
    parts = {key[at : at + 12] for key in keys for at in range(len(key) - 11)}

    def hide(word: re.Match[str]) -> str:
        echoed = "***" in word[0] or any(part in word[0] for part in parts)
        return "[key]" if echoed else word[0]

    return re.sub(r"[\w*+=-]{7,}", hide, text) if keys else text
