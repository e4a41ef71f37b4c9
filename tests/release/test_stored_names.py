"""The names in the journal and on the socket, which stay as they are when code is renamed."""

from pathlib import Path

import msgspec

from kernel_ext.ipc import protocol as p
from kernel_ext.values.events import Record

PINNED = Path(__file__).with_name("stored_names.txt")


def described(*types):
    """One line for each value in these types: its tag, if it has one, and its fields in JSON."""
    parts = list(msgspec.inspect.multi_type_info(types))
    while parts:
        if isinstance(part := parts.pop(), msgspec.inspect.StructType):
            yield " ".join([part.tag or "-", *sorted(field.encode_name for field in part.fields)])
        if isinstance(part, msgspec.Struct):
            parts += msgspec.structs.astuple(part) if "inspect" in part.__module__ else ()
        elif isinstance(part, tuple):
            parts += part


def present():
    answers = [request.response_type() for request in p.REQUESTS]
    journal = set(described(Record))
    socket = set(described(p.Hello, p.FromHost, *p.REQUESTS, *answers)) - journal
    return {f"journal {line}" for line in journal} | {f"socket {line}" for line in socket}


def test_the_tags_and_fields_are_the_pinned_ones():
    changed = present() ^ set(PINNED.read_text().splitlines())
    assert sorted(changed) == [], f"see docs/protocol.md, and then update {PINNED.name}"
