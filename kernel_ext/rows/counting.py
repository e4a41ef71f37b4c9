"""Adding up a map's rows as they are settled."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import nsmallest

from kernel_ext.rows.store import Settled
from kernel_ext.values.messages import Answerer, Usage
from kernel_ext.values.rows import Sample, Tally
from kernel_ext.values.text import headline

SAMPLES = 5
_FAILURES = 10
_FAILURES_ALIKE = 2
_COMMONEST = 8
_MOST_COUNTED = 10_000  # different values; any that first comes after those is not counted


class Counting:
    """Owns a tally, and the count of each value behind it."""

    def __init__(self, shown: Callable[[str], str], spent: Tally) -> None:
        """It begins with no rows, and with the requests and usage of `spent`."""
        self._shown = shown
        self._values: Counter[str] = Counter()
        self.tally = Tally(requests=spent.requests, usage=spent.usage)

    def add(
        self,
        settled: Sequence[Settled],
        keep: Callable[[Tally], None] = lambda tally: None,
        requests: int = 0,
        usage: Usage = Usage(),
    ) -> None:
        """Count these, but only once `keep` has taken the new tally without an error."""
        old, values, who = self.tally, Counter[str](), Counter(dict(self.tally.answerers))
        answers, failures, failed, cached = [], [], 0, 0
        redone = {each.item.row for each in settled if each.was_rejected}
        for item, verdict, _, was_rejected in settled:
            rows = len(item.rows)
            failed -= rows * was_rejected
            if verdict.error:
                failed += rows
                failures.append((item.row, item.text, _cause(verdict.error.message)))
                continue
            shown = self._shown(verdict.text or "")
            values[shown] += rows
            who[Answerer(verdict.provider, verdict.model)] += rows
            cached += rows * verdict.cached
            answers.append((item.row, item.text, shown))
        still_failed = [each for each in old.failures if each.row not in redone]
        counts = self._counts_after(values)
        tally = Tally(
            old.answered + values.total(),
            old.failed + failed,
            old.cached + cached,
            old.requests + requests,
            old.usage + usage,
            tuple(nsmallest(_COMMONEST, (dict(old.commonest) | counts).items(), _by_count)),
            tuple(sorted(who.items(), key=lambda pair: (-pair[1], pair[0].provider))),
            _first(SAMPLES, [*old.samples, *_samples(nsmallest(SAMPLES, answers))]),
            _first(_FAILURES, _varied([*still_failed, *_samples(failures)])),
        )
        keep(tally)
        self.tally = tally
        for value, count in counts.items():
            self._values[value] = count

    def _counts_after(self, values: Mapping[str, int]) -> dict[str, int]:
        known, has_room = self._values, len(self._values) < _MOST_COUNTED
        return {
            value: known[value] + n for value, n in values.items() if has_room or value in known
        }


def _cause(message: str) -> str:
    """Leave out any advice to run a magic, which need not be given again for each row."""
    first, *rest = message.split("\n")
    return "\n".join([first, *(line for line in rest if "`%" not in line)])


def _by_count(pair: tuple[str, int]) -> tuple[int, str]:
    return -pair[1], pair[0]


def _samples(found: Iterable[tuple[int, str, str]]) -> list[Sample]:
    return [Sample(row, headline(item), headline(said, 300)) for row, item, said in found]


def _first(most: int, samples: Iterable[Sample]) -> tuple[Sample, ...]:
    return tuple(nsmallest(most, samples, key=lambda sample: sample.row))


def _varied(failures: Sequence[Sample]) -> Iterator[Sample]:
    """One cause that fails many rows must not hide the others."""
    seen: Counter[str] = Counter()
    for failure in _first(len(failures), failures):
        seen[failure.said] += 1
        if seen[failure.said] <= _FAILURES_ALIKE:
            yield failure
