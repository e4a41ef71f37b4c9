"""What the card before a large map says: its first answers, and what the rest will take."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernel_ext.rows.asker import Bill
from kernel_ext.rows.question import Question
from kernel_ext.rows.store import Settled
from kernel_ext.values import sizes
from kernel_ext.values.messages import Usage
from kernel_ext.values.task import Step
from kernel_ext.values.text import count, headline


class Left(NamedTuple):
    """The items that still need a request."""

    items: int = 0
    size: int = 0  # of their text, in bytes

    def plus(self, text: str) -> "Left":
        return Left(self.items + 1, self.size + len(text.encode()))


def describe(
    question: Question, tried: Sequence[tuple[Settled, Bill]], left: Left, parallel: int
) -> str:
    lines = [_line(each, question.shown) for each, _ in sorted(tried, key=lambda t: t[0].item.row)]
    paid = [(each, bill) for each, bill in tried if bill.usage.tokens]
    if not paid:
        return "\n".join([*lines, "", "These give no estimate of cost or time."])
    usage = sum((bill.usage for _, bill in paid), Usage())
    # The first items may be shorter than the rest, so the input is scaled by size.
    shared = sizes.of_request(question.request(""))
    sent = sum(shared + len(each.item.text.encode()) for each, _ in paid)
    tokens = usage.input_tokens * (shared * left.items + left.size) / sent
    tokens += usage.output_tokens * left.items / len(paid)
    warm = [bill.seconds for _, bill in paid[1:] or paid]  # the first has waited for any start-up
    seconds = sum(warm) / len(warm) * math.ceil(left.items / parallel)
    return "\n".join(
        [
            *lines,
            "",
            f"Left: {count(left.items, 'request')}, about {_rounded(tokens):,.0f} tokens",
            f"Cost: {_cost(usage, tokens)}",
            f"Time: about {_duration(seconds)} at {parallel} at a time, if the provider keeps up",
        ]
    )


def denial(step: Step) -> str:
    """A model reads this too, if its code began the map. So it speaks to nobody as "you"."""
    if step.decided_by == "mode":
        return "Consent mode is `deny`."
    return f"Asking about the rest was denied. {step.answer.text if step.answer else ''}".rstrip()


def _line(settled: Settled, shown: Callable[[str], str]) -> str:
    item, verdict = settled.item, settled.verdict
    said = f"FAILED. {verdict.error.message}" if verdict.error else shown(verdict.text or "")
    return f"{headline(item.text)}\n  → {headline(said, 200)}"


def _cost(usage: Usage, tokens: float) -> str:
    if usage.cost is None:
        return "unknown, since the model has no known price"
    if not usage.cost:
        return "none"
    dollars = _rounded(usage.cost * tokens / usage.tokens)
    return f"about ${dollars:,.2f}" if dollars >= 0.01 else "under $0.01"


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
