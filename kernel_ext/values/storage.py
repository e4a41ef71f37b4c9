"""How much room the journal takes, and what a deletion has given back."""

from kernel_ext.values.base import Value
from kernel_ext.values.conversations import Summary
from kernel_ext.values.text import size_of

_NOTABLE_BYTES = 2**20


class Footprint(Value, frozen=True):
    """One conversation's part of the journal, in bytes."""

    summary: Summary
    size: int
    figures: int  # of that, in the figures of ended tasks
    used_at: float
    has_kernel: bool = False


class Storage(Value, frozen=True):
    size: int  # of the file
    slack: int  # of that, what is unused and could not be given back yet
    conversations: tuple[Footprint, ...] = ()

    @property
    def total(self) -> str:
        said = f"The journal takes {size_of(self.size)}."
        if self.slack < _NOTABLE_BYTES:
            return said
        return (
            f"{said} {size_of(self.slack)} of that is unused. `jupyter agent prune` gives it back, "
            f"once the disk has {size_of(2 * (self.size - self.slack))} free for a copy."
        )


class Removal(Value, frozen=True):
    left: Storage
    spared: tuple[str, ...] = ()  # the conversations that were used after they had been shown
    problem: str = ""  # why their bytes are still in the file

    @property
    def aftermath(self) -> str:
        return f"{self.problem} {self.left.total}".strip()
