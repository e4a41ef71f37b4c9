"""Server-sent events, read from bytes that arrive in pieces of any size."""

from codecs import BOM_UTF8
from collections.abc import Iterator

from kernel_ext.providers.faults import Fault

_IGNORED = (b":", b"event:", b"id:", b"retry:")


class EventReader:
    """Owns a stream's unfinished event, and gives each whole event's data.

    Event names are dropped, since every dialect repeats them in the data. A JSON object outside any
    event counts as one: Gemini's mid-stream errors and servers that cannot stream send those.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._data: list[bytes] = []
        self._bare: list[bytes] = []
        self._held = 0
        self._first = True
        self._after_return = False

    def feed(self, piece: bytes) -> Iterator[str]:
        # Lines are split as bytes, because `str.splitlines` also splits at U+2028 inside JSON.
        for part in piece.splitlines(keepends=True):
            second_half = self._after_return and part == b"\n"
            self._after_return = part.endswith(b"\r")
            if second_half:
                continue
            self._line += part.rstrip(b"\r\n")
            if self._held + len(self._line) > self._limit:
                raise Fault(
                    "too_large",
                    f"An event passed {self._limit:,} bytes (`Providers.max_event_bytes`).",
                )
            if part.endswith((b"\n", b"\r")):
                yield from self._end_line()

    def close(self) -> Iterator[str]:
        """Give what is left at the end of the body. If that was cut, it will not parse."""
        last = bytes(self._line)
        yield from self._end_line()
        yield from self._end_event()
        if last and b"data: ".startswith(last):
            yield last.decode()

    def _end_line(self) -> Iterator[str]:
        line = bytes(self._line)
        self._line.clear()
        if self._first:
            line, self._first = line.removeprefix(BOM_UTF8), False
        if not line:
            yield from self._end_event()
        elif line.startswith(b"data:"):
            self._data.append(line[5:].removeprefix(b" "))
            self._held += len(line)
        elif line.startswith(b"{") or (self._bare and not line.startswith(_IGNORED)):
            self._bare.append(line)
            self._held += len(line)

    def _end_event(self) -> Iterator[str]:
        events = [b"\n".join(self._bare), b"\n".join(self._data)]
        self._bare, self._data, self._held = [], [], 0
        return (event.decode(errors="replace") for event in events if event.strip())
