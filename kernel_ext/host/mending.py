"""Reading the records in which release 0.1.0 masked a word of the format as a secret.

Only a word of eight characters or more could be taken for one, and the format has two that a
reader checks. The file stays as it is.
"""

import msgspec

from kernel_ext.redaction import find_marker


def mended(record: str) -> bytes:
    plain = msgspec.json.decode(record)
    match plain:
        case {"event": {"card": {"kind": str(word)} as card}} if find_marker(word):
            card["kind"] = "question"
        case {"event": {"reply": {"stop": str(word)} as reply}} if find_marker(word):
            reply["stop"] = "tool_calls"
    return msgspec.json.encode(plain)
