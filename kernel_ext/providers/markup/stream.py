"""Keeping thoughts and calls out of a reply's text while it streams."""

from collections.abc import Callable, Iterable

from kernel_ext.providers.dialects.reader import Streamed
from kernel_ext.providers.markup import calls, thoughts


class Sifter:
    """Owns the end of a streaming text, for as long as it may be the start of a tag.

    It serves only the live view. The whole reply is read afresh, and replaces what was shown.
    """

    def __init__(self, streamed: Streamed) -> None:
        self._streamed = streamed
        self._stage: Callable[[], None] = self._begin
        self._held = self._closer = ""
        self._backticks = 0  # while this is odd, the text is inside a code span or a fence

    def take(self, text: str, reasoning: str) -> None:
        if reasoning:
            self._streamed("", reasoning)
        if text:
            self._held += text
            self._stage()

    def finish(self) -> None:
        """Pass on an ending that only looked like the start of a tag."""
        if self._stage in (self._begin, self._answer):
            self._say(len(self._held))

    def _begin(self) -> None:
        start = self._held.lstrip()
        for opener, closer in thoughts.CLOSERS.items():
            if start.startswith(opener):
                self._held, self._closer = start.removeprefix(opener), closer
                self._enter(self._think)
                return
        if not any(opener.startswith(start) for opener in thoughts.CLOSERS):
            self._enter(self._answer)

    def _think(self) -> None:
        thought, closed, rest = self._held.partition(self._closer)
        certain = len(thought) if closed else _certain(thought, [self._closer])
        if certain:
            self._streamed("", thought[:certain])
        self._held = rest if closed else thought[certain:]
        if closed:
            self._enter(self._after_thoughts)

    def _after_thoughts(self) -> None:
        self._held = self._held.lstrip()
        if self._held:
            self._enter(self._answer)

    def _answer(self) -> None:
        while found := calls.OPENER.search(self._held):
            self._say(found.start())
            if self._backticks % 2 == 0:
                self._enter(self._call)
                return
            self._say(len(found[0]))
        self._say(_certain(self._held, calls.CLOSERS))

    def _call(self) -> None:
        self._held = ""

    def _enter(self, stage: Callable[[], None]) -> None:
        self._stage = stage
        stage()

    def _say(self, length: int) -> None:
        text, self._held = self._held[:length], self._held[length:]
        self._backticks += text.count("`")
        if text:
            self._streamed(text, "")


def _certain(text: str, tags: Iterable[str]) -> int:
    """Give the length of a text without the ending that may yet become one of these tags."""
    for tag in tags:
        start = text.rfind(tag[0], -len(tag))
        if start >= 0 and tag.startswith(text[start:]):
            return start
    return len(text)
