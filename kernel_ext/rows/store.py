"""What a map needs from the host, beyond its `Job`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from kernel_ext.values.rows import Item, KeptAnswer, Part, Tally, Verdict


class Settled(NamedTuple):
    """An item with what came of it, on its way into the journal."""

    item: Item
    verdict: Verdict
    answer: KeptAnswer | None = None
    was_rejected: bool = False  # so it has counted as failed until now


class RowStore(Protocol):
    def part(self, key: str) -> Part: ...

    def answers(self, keys: Collection[str]) -> list[KeptAnswer]:
        """The answers of any conversation under these keys. The one to prefer comes last."""

    def keep(self, settled: Sequence[Settled], tally: Tally) -> None:
        """Journal these together with the map's new tally, all or none."""

    def is_followed(self) -> bool:
        """Whether some kernel follows the map."""
