"""A bounded `repr` that withholds secrets."""

from typing import Any

from kernel_ext.kernel.steps import objects
from kernel_ext.kernel.steps.objects import kind_of
from kernel_ext.redaction import Mask, is_secret, marker
from kernel_ext.values.text import LONGEST_SECRET


class Preview(objects.Preview):
    margin = LONGEST_SECRET

    def __init__(self, mask: Mask) -> None:
        self._mask = mask

    def __call__(self, value: Any, room: int = 60, *, name: str = "", depth: int = 0) -> str:
        """Show a value in about `room` characters, unless its name is that of a secret."""
        if name and _withheld(name, value):
            return marker(name)
        return super().__call__(value, room, name=name, depth=depth)

    def cut(self, text: str, room: int) -> str:
        safe = self._mask.source(text[: room + LONGEST_SECRET])
        return (
            safe if len(safe) <= room and len(text) <= room + LONGEST_SECRET else safe[:room] + "…"
        )


def _withheld(name: str, value: Any) -> bool:
    if kind_of(value) != "text":
        return False
    start = value[:200]
    return is_secret(name, start if isinstance(start, str) else start.decode("latin-1"))
