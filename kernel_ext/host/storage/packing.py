r"""Taking the long strings out of a record's JSON, to be stored as blobs, and putting them back.

Each leaves a mark, such as `"\/base64 DIGEST"`. That is valid JSON, but no text can be mistaken for
it, since our encoder never escapes a slash.
"""

import base64
import re
from collections.abc import Callable
from contextlib import suppress

from kernel_ext.host.storage.blobs import digest_of

LONG = 4096
_STRING = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)"')
_MARK = re.compile(r'"\\/(base64|text) ([0-9a-f]{64})')


def pack(record: str) -> tuple[str, dict[str, bytes]]:
    """Give the record with marks, and what they stand for, by digest."""
    blobs: dict[str, bytes] = {}

    def mark(match: re.Match[str]) -> str:
        if len(string := match[1]) < LONG:
            return match[0]
        form, data, rest = _split(string)
        blobs[digest := digest_of(data)] = data
        return rf'"\/{form} {digest}{rest}"'

    return (_STRING.sub(mark, record) if len(record) > LONG else record), blobs


def unpack(packed: str, blob: Callable[[str], bytes]) -> str:
    def restore(match: re.Match[str]) -> str:
        data = blob(match[2])
        return '"' + (base64.b64encode(data) if match[1] == "base64" else data).decode()

    return _MARK.sub(restore, packed)


def _split(string: str) -> tuple[str, bytes, str]:
    """Give a string's form, the bytes to store, and the rest, which stays in the record."""
    body = string.removesuffix(r"\n")  # some libraries end their base64 with a line break
    with suppress(ValueError):
        data = base64.b64decode(body, validate=True)
        if base64.b64encode(data).decode() == body:
            return "base64", data, string[len(body) :]
    return "text", string.encode(), ""
