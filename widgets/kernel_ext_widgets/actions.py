"""The callbacks through which a view acts on the kernel and the host."""

from collections.abc import Callable
from dataclasses import dataclass

from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.undo import Forecast


@dataclass(frozen=True)
class Actions:
    """Callbacks that change something run with no view's lock held, and may raise `AgentError`."""

    answer: Callable[[str, Answer], None]  # takes the card's id
    cancel: Callable[[int], None]  # takes the id of a turn, run or child
    forecast: Callable[[Card, str], Forecast | None]  # None if the card runs no code here
    edit: Callable[[str, str | None], None]  # takes the card's id, and what is typed over it
    tell: Callable[[int, str, str], None]  # takes the turn's id, a message, and its ticket
    stops_running_code: bool  # whether a click on Stop arrives while the kernel runs code
    page_interrupts: bool = False  # if not, whether the page can interrupt the kernel for it
