"""What a view may ask of whoever shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernel_ext.values.cards import Answer


@dataclass(frozen=True)
class Actions:
    """`answer` and `cancel` are called with no view's lock held, and may raise `AgentError`."""

    answer: Callable[[str, Answer], None]  # takes the card's id
    cancel: Callable[[int], None]  # takes the id of a turn, run or child
    rebinds: Callable[[str], Sequence[str]]  # the existing names that some code would rebind
