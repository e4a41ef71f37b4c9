"""Telling a secret from an everyday value, by its name and by its looks."""

import re

_HINT = re.compile("key|token|secret|pass|pwd|credential|auth|pat$", re.I)
_TOKEN = re.compile(r"eyJ[\w-]{8,2000}\.eyJ|ya29\.[\w.-]{20}|bedrock-api-key-\w{20}")

# Few names get past the hint, so the rest are compiled on first use, and not at `%load_ext`.

# Whatever has such a name is a secret, unless it is the path of one.
_SURE_NAME = r"""(?x)
      (?i: secret | passw(?:or)?d | passphrase | credential | authorization
         | (?:api|access|private|auth)[_-]?(?:key|token) ) [sS]? (?:$|[_\d-])
    | (?:^|_) (?: (?i:pass|pwd|auth)\d* | PAT | TOKEN ) $
"""
# Such a name usually holds a secret. "KEY" counts only in capitals, as in the environment.
_LIKELY_NAME = r"[A-Z\d_]*KEYS?(?:_\d+)?|(?:\w*_)?token"
_DATA_NAME = r"(?:SORT|PARTITION|PRIMARY|JOIN|GROUP|LABEL|TEXT|ID|S3|OBJECT|CACHE)_KEY"
_UNSURE_NAME = r"(?i)(?:key|token|(?:^|_)(?:pass|pwd|auth))s?(?:$|[_\d-])"
_POINTER_NAME = r"(?i)_(?:file|path|dir|url|env|name|col|column|sock)$"

_LONGEST_WORDS = 15  # a longer run of words may be a passphrase
_NO_WORD = r"(?i)secret|^sk-|[b-df-hj-np-tv-xz]{5}"
_NAMES_ITSELF = r"(?i).password|password.|[-_ .](?:key|token|pass)$"
_SPECIAL_TOKEN = r"<[^<>\s]{1,40}>|\[[A-Z_]{1,20}\]"  # a tokenizer's, such as <eos>
_FILE = r"[\w .~:=/\\-]*\.(?:json|pem|key|p12|ya?ml|txt|csv|parquet)|~/[\w./-]*"
_IDENTIFIER = (
    r"[A-Za-z][a-z]{0,20}+\d?(?:[A-Z][a-z]{2,20}+|[_ .](?:[A-Za-z][a-z]{0,20}+|ID|\d{1,4}+))*+"
)
_KEY_CHARACTERS = r"(?a)[\w+/=.:~-]{12,}"
_LONG_RUN = r"[A-Za-z\d]{12,}"
_CHANGE_OF_KIND = r"(?=[a-z][A-Z\d]|[A-Z]\d|\d[A-Za-z])"


def may_name_secret(text: str) -> bool:
    """A quick first look, which rules out most names and most texts."""
    return bool(_HINT.search(text))


def is_secret(name: str, value: str) -> bool:
    """Tell `password = "…"` and `key = "sk-1f3…"` from the everyday `sort_key = "species"`."""
    if is_token(value):
        return True
    if not may_name_secret(name) or re.search(_POINTER_NAME, name) or re.fullmatch(_FILE, value):
        return False
    if "token" in name.lower() and re.fullmatch(_SPECIAL_TOKEN, value):
        return False
    if re.search(_SURE_NAME, name):
        return (name.lower(), value[:1]) != ("pwd", "/")
    if re.fullmatch(_LIKELY_NAME, name) and not re.search(_DATA_NAME, name):
        is_identifier = re.fullmatch(_IDENTIFIER, value) and not re.search(_NO_WORD, value)
        return len(value) >= 8 and not is_identifier and not is_word(value)
    return bool(re.search(_UNSURE_NAME, name)) and looks_like_key(value)


def is_token(value: str) -> bool:
    """Whether it is what a cloud's sign-in gives, which is a secret under any name."""
    return bool(_TOKEN.match(value))


def looks_like_key(value: str) -> bool:
    """Whether a value looks randomly generated, rather than like words and numbers."""
    if not re.fullmatch(_KEY_CHARACTERS, value):
        return False
    return value.startswith("sk-") or any(map(_is_jumble, re.findall(_LONG_RUN, value)))


def _is_jumble(run: str) -> bool:
    is_long_mix = len(run) >= 16 and not (run.isalpha() or run.isdigit())
    return is_long_mix or len(re.findall(_CHANGE_OF_KIND, run)) > 3


def is_word(value: str) -> bool:
    """Whether this is a word or two, such as `postgres` or `lm-studio`.

    Code and data hold such words by chance. Masking them there would change the meaning, and
    would give the password away besides.
    """
    if len(value) > _LONGEST_WORDS or re.search(_NO_WORD, value) or re.search(_NAMES_ITSELF, value):
        return False
    words = re.split("[-_ .]", value)
    return len(words) <= 2 and all(
        word.isalpha() and word in (word.lower(), word.title(), word.upper()) for word in words
    )
