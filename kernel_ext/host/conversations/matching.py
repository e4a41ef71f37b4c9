"""Which conversation a kernel belongs to."""

from collections.abc import Callable, Sequence, Set
from functools import cache
from pathlib import Path

import msgspec

from kernel_ext.host.storage.journal import Binding
from kernel_ext.values.conversations import Identity, is_untitled


def match(
    identity: Identity, bindings: Sequence[Binding], asked_from: Callable[[int], Set[str]]
) -> int | None:
    """Find it by kernel id, then by path, then by the cells of a notebook that was renamed.

    `asked_from` gives the ids of the cells that have asked in a conversation.
    """
    for binding in bindings:
        if binding.key == identity.key:
            return binding.conversation
    if not identity.path:
        return None
    cells = cache(lambda: ({identity.cell} | _saved_cells(Path(identity.path))) - {""})
    for binding in bindings:
        if binding.path == identity.path and (
            not is_untitled(binding.path)
            or cells() & {binding.cell, *asked_from(binding.conversation)}
        ):
            return binding.conversation
    for binding in reversed(bindings):
        # A copy has the same cells as its original, but the original still has them too.
        if binding.cell in cells() and binding.cell not in _saved_cells(Path(binding.path)):
            renamed = is_untitled(binding.path) or not Path(binding.path).exists()
            if binding.path and renamed:
                return binding.conversation
    return None


class _Cell(msgspec.Struct):
    id: str = ""


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def _saved_cells(path: Path) -> set[str]:
    try:
        return {cell.id for cell in msgspec.json.decode(path.read_bytes(), type=_Notebook).cells}
    except (OSError, msgspec.DecodeError):
        return set()
