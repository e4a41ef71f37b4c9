"""Secrets that live in the notebook itself, such as `api_key = "…"`, not in the environment."""

import re

HIDDEN = "[masked]"

_WORDS = r"key|token|secret|password|passwd|passphrase|pwd|credential"
_NAME = re.compile(rf"(?:{_WORDS})s?(?:$|[_\d-])|(?:^|_)(?:pass|pat|pw|auth)$|authorization", re.I)
_EVERYDAY_NAME = re.compile(r"(?<!api)(?<!api_)(?<!secret_)(?<!access_)(?:key|token)s?$", re.I)
_HINT = re.compile(rf"{_WORDS}|pass|pat\b|pw\b|auth")
_QUOTED = re.compile(r"""\b(\w++)["']?\]?(?: *: *str)? *[=:] *[rb]?["']([^"'\n]+)(?=["'])""")
_BARE = re.compile(r"^ *(?:export |%env )?([A-Z][A-Z\d_]*+)[= ]([^\s\"'()\[=]+)$", re.M)
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*+:)[^/@\s{]++(?=@)")


def is_secret_name(name: str) -> bool:
    return bool(_NAME.search(name))


def is_secret(name: str, value: str) -> bool:
    """Tell `api_key = "sk-1f3…"` from the everyday `sort_key = "species"`."""
    wordlike = not any(character.isdigit() for character in value[:200]) or len(value) < 12
    return is_secret_name(name) and not (wordlike and _EVERYDAY_NAME.search(name))


def hide_literals(text: str) -> str:
    """Mask what code or a configuration file gives to a secret-looking name, or puts in a URL."""

    def hide(match: re.Match[str]) -> str:
        secret = is_secret(match[1], match[2])
        return match[0].removesuffix(match[2]) + HIDDEN if secret else match[0]

    if _HINT.search(text.lower()):
        text = _BARE.sub(hide, _QUOTED.sub(hide, text))
    return _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)
