"""Telling a secret from an everyday value, by its name and by its looks."""

import re

_HINT = re.compile("key|token|secret|pass|pwd|credential|auth|pat$", re.I)
_SURE_NAME = re.compile(
    r"""
      (?i: secret | passw(?:or)?d | passphrase | credential | authorization
         | (?:api|access|private|auth)[_-]?(?:key|token) ) [sS]? (?:$|[_\d-])
    | (?:^|_) (?: (?i:pass|pwd|auth)\d* | PAT | TOKEN ) $
    """,
    re.VERBOSE,
)
_UNSURE_NAME = re.compile(r"(?:key|token|(?:^|_)(?:pass|pwd|auth))s?(?:$|[_\d-])", re.I)
_POINTER_NAME = re.compile(r"_(?:file|path|dir|url|env|name|col|column|sock)$", re.I)

_LONGEST_WORDS = 15  # a longer run of words may be a passphrase
_NO_WORD = re.compile(r"secret|^sk-|[b-df-hj-np-tv-xz]{5}", re.I)
_NAMES_ITSELF = re.compile(r".password|password.|[-_ .](?:key|token|pass)$", re.I)
_SPECIAL_TOKEN = re.compile(r"<[^<>\s]{1,40}>|\[[A-Z_]{1,20}\]")
_FILE = re.compile(r"(?:[\w .~:=-]*+[/\\])++[\w -]*+(?:\.[a-z][a-z\d]{1,7}+)++")
_IDENTIFIER = re.compile(
    r"[A-Za-z][a-z]{0,20}+\d?(?:[A-Z][a-z]{2,20}+|[_ .](?:[A-Za-z][a-z]{0,20}+|ID|\d{1,4}+))*+"
)
_DATE = re.compile(r"(?:19|20)\d\d-?\d\d-?\d\d")


def may_name_secret(text: str) -> bool:
    """A quick first look, which rules out most names and most texts."""
    return bool(_HINT.search(text))


def is_secret(name: str, value: str) -> bool:
    """Tell `password = "…"` and `key = "sk-1f3…"` from the everyday `sort_key = "species"`."""
    if not may_name_secret(name) or _POINTER_NAME.search(name):
        return False
    if "token" in name.lower() and _SPECIAL_TOKEN.fullmatch(value):  # a tokenizer's
        return False
    if _SURE_NAME.search(name):
        is_path = value.startswith(("/", "~/")) and (
            name.lower() == "pwd" or _FILE.fullmatch(value)
        )
        return not is_path
    # Such a name is more often a table's in Python than it is in the environment.
    long_enough = len(value) >= (8 if name.isupper() else 12)
    return long_enough and bool(_UNSURE_NAME.search(name)) and not _names_data(value)


def is_word(value: str) -> bool:
    """Whether this is a word or two, such as `postgres` or `lm-studio`.

    Code and data hold such words by chance. Masking them there would change the meaning, and
    would give the password away besides.
    """
    if len(value) > _LONGEST_WORDS or _NO_WORD.search(value) or _NAMES_ITSELF.search(value):
        return False
    words = re.split("[-_ .]", value)
    return len(words) <= 2 and all(
        word.isalpha() and word in (word.lower(), word.title(), word.upper()) for word in words
    )


def _names_data(value: str) -> bool:
    """Whether this reads as the key of a column, a partition or a stored file."""
    is_identifier = _IDENTIFIER.fullmatch(value) and not _NO_WORD.search(value)
    return bool(is_identifier or is_word(value) or _DATE.fullmatch(value) or _FILE.fullmatch(value))
