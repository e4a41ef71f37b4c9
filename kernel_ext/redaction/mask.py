"""Keeping the values of secret-looking environment variables out of everything."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from kernel_ext.values.errors import AgentError

T = TypeVar("T")

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(_|$)|(^|_)(PASS|PAT|AUTH)$", re.I
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_NOT_SECRET_NAME = re.compile(r"_(FILE|PATH|DIR|URL|ENV)$", re.I)
# Masking a shorter value, such as "1" or "true", would garble ordinary text.
_SHORTEST = 8
_SHORTEST_KEY = 16  # a shorter secret may be a word that data holds by chance


class Mask:
    """Replaces each secret with the name of its variable."""

    def __init__(self, variables: Mapping[str, str], also: Iterable[str] = ()) -> None:
        named = set(also)
        found: dict[str, str] = {}
        for name, value in variables.items():
            if name in named or (_SECRET_NAME.search(name) and not _NOT_SECRET_NAME.search(name)):
                found[value.strip()] = name
            if "@" in value and (password := _URL_PASSWORD.search(value)):
                found[password[1]] = name
        longest_first = sorted(found, key=len, reverse=True)
        self._names = {
            secret: found[secret] for secret in longest_first if len(secret) >= _SHORTEST
        }

    def text(self, text: str) -> str:
        for secret, name in self._names.items():
            text = text.replace(secret, f"[masked: {name}]")
        return text

    def value(self, value: T) -> T:
        """Mask every string inside a value, a list or a dict."""
        masked: T = self._walk(value) if self._names else value
        return masked

    def refuse(self, pickled: bytes, what: str) -> None:
        """A pickle cannot be masked, so one that holds a key is not stored at all."""
        for secret, name in self._names.items():
            if len(secret) >= _SHORTEST_KEY and secret.encode(errors="replace") in pickled:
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

    def _walk(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case dict():
                return {key: self._walk(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(self._walk(item) for item in value)
            case msgspec.Struct():
                return type(value)(*self._walk(msgspec.structs.astuple(value)))
        return value
