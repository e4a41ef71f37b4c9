"""Secrets that live in the notebook itself, such as `api_key = "…"`, not in the environment."""

import os
import re
from collections.abc import Mapping

from kernel_ext.redaction import Mask

HIDDEN = "[masked]"
LONGEST_SECRET = 8192  # so much is masked beyond a cut, lest the cut halve a secret

_HINT = re.compile("key|token|secret|pass|pwd|credential|auth")
_SURE_NAME = re.compile(
    r"(?:secret|passw(?:or)?d|passphrase|(?:^|_)(?:pass|pwd|auth)|credential|authorization"
    r"|(?:api|secret|access|private|auth)[_-]?(?:key|token))s?(?:$|[_\d-])"
)
_UNSURE_NAME = re.compile(r"(?:key|token)s?(?:$|[_\d-])")
_POINTER_NAME = re.compile(r"_(?:file|path|dir|url|env|name|col|column)$")
_WORDS = re.compile(r"[A-Za-z][a-z]{0,20}+(?:[A-Z][a-z]{2,20}+|[_ ](?:[A-Za-z]{1,20}+|\d++))*+")
_QUOTED = re.compile(r"""\b(\w++)["']?\]?(?: *: *str)? *[=:] *[rb]?["']([^"'\n]+)(?=["'])""")
_BARE = re.compile(r"^ *+(?:export |%env )?([A-Z][A-Z\d_]*+)[= ]([^\s\"'()\[=]++=*)$", re.M)
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*+:)[^/@\s{]++(?=@)")


def notebook_mask(namespace: Mapping[str, object]) -> Mask:
    """Mask the secrets of the environment, and those in the notebook's own string variables."""
    secrets = {
        name: value
        for name, value in list(namespace.items())
        if type(value) is str and type(name) is str and is_secret(name, value)
    }
    return Mask({**os.environ, **secrets}, also=secrets)


def is_secret(name: str, value: str) -> bool:
    """Tell `password = "…"` and `key = "sk-1f3…"` from the everyday `sort_key = "species"`."""
    name = name.lower()
    if not _HINT.search(name) or _POINTER_NAME.search(name) or (name, value[:1]) == ("pwd", "/"):
        return False
    if _SURE_NAME.search(name):
        return True
    return bool(_UNSURE_NAME.search(name)) and len(value) >= 12 and not _WORDS.fullmatch(value)


def hide_literals(text: str) -> str:
    """Mask what code or a configuration file gives to a secret-looking name, or puts in a URL."""

    def hide(match: re.Match[str]) -> str:
        secret = is_secret(match[1], match[2]) and not match[2].startswith("[masked")
        return match[0].removesuffix(match[2]) + HIDDEN if secret else match[0]

    if _HINT.search(text.lower()):
        text = _BARE.sub(hide, _QUOTED.sub(hide, text))
    return _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)
