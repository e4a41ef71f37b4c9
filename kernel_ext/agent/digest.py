"""The text that stands in for compacted exchanges. It takes no model, so it cannot fail."""

from collections.abc import Iterable, Sequence

from kernel_ext.agent.history import History
from kernel_ext.values.state import Entry
from kernel_ext.values.text import count, cut_middle

_SHORTEST = 200


def digest(history: History, dropped: int, overview: str, room: int) -> str:
    """Give a summary if there is one, the user's own words, and the variables, in `room` bytes."""
    earlier = count(dropped, "earlier exchange was", "earlier exchanges were")
    heading, ending = f"[{earlier} compacted.]", "[The conversation goes on.]"
    budget = _Budget(room - len(heading) - len(ending) - 1)
    covered, summary = history.latest_summary()
    variables = budget.cut(overview, budget.left // 3)
    summary = budget.cut(summary and f"Your notes on them:\n{summary}", budget.left // 2)
    said = _said(history, history.past[:dropped], covered, budget)
    return "\n".join(filter(None, (heading, summary, *said, variables, ending)))


class _Budget:
    """Owns the bytes that are left. Each text is charged for a line break too."""

    def __init__(self, left: int) -> None:
        self.left = left

    def take(self, text: str) -> bool:
        size = len(text.encode()) + 1
        if fits := size <= self.left:
            self.left -= size
        return fits

    def cut(self, text: str, most: int) -> str:
        """Take the start of a text."""
        if len(data := text.encode()) > most:
            text = data[: max(most - 3, 0)].decode(errors="ignore") + "…"
        return text if text and self.take(text) else ""


def _said(history: History, dropped: Sequence[Entry], covered: int, budget: _Budget) -> list[str]:
    """Spend the budget on the user's rules, then on their prompts, then on unsummarized answers."""
    title = "What the user said in them, as far as it fits. Their instructions still hold:"
    if not budget.take(title):
        return []
    ranked = [dropped[0], *dropped[:0:-1]]  # the first prompt tends to set the terms
    for_rules = _Budget(budget.left // 2)
    budget.left -= for_rules.left
    rules = _fitting(((e.id, r) for e in ranked for r in history.gists[e.id].rules), for_rules)
    budget.left += for_rules.left
    longest = max(budget.left // 3, _SHORTEST)
    prompts = ((e.id, cut_middle(history.gists[e.id].words, longest)) for e in ranked)
    words = _fitting(prompts, budget)
    answers = {
        entry.id: line
        for entry in reversed(dropped[covered:])
        if entry.id in words and budget.take(line := f"  You: {_answer(entry)}")
    }
    lines = [title]
    for entry in dropped:
        shown = words.get(entry.id, [])
        missed = [rule for rule in rules.get(entry.id, ()) if rule not in "".join(shown)]
        lines += [*map(_quoted, shown + missed), answers.get(entry.id, "")]
    return lines


def _fitting(texts: Iterable[tuple[int, str]], budget: _Budget) -> dict[int, list[str]]:
    """Give the texts that fit, by their exchange. One that was said again counts once."""
    seen: set[str] = set()
    taken: dict[int, list[str]] = {}
    for exchange, text in texts:
        if text not in seen and budget.take(_quoted(text)):
            seen.add(text)
            taken.setdefault(exchange, []).append(text)
    return taken


def _quoted(words: str) -> str:
    return f"- User: {words}"


def _answer(entry: Entry) -> str:
    if entry.status == "cancelled":
        return "(The user stopped this.)"
    return entry.answer or "(no answer)"
