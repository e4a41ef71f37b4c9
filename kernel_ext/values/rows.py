"""A map: one request for each of many items. What it is asked, what came of it, and its tally."""

from typing import NamedTuple

from kernel_ext.values.base import Free, Value
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Answerer, Usage

ASK_MANY = "ask_many"  # stands for the tool on a map's card, and in a grant


class Item(Value, frozen=True, array_like=True):
    """The text that the model is sent for some equal rows."""

    text: Free[str]
    rows: list[int]  # their positions in the input, in order

    @property
    def row(self) -> int:
        """An item goes by its first row."""
        return self.rows[0]


class MapPlan(Value, frozen=True):
    parts: tuple[str, ...]  # keys of blobs, each a JSON list of items, in the order of their rows
    rows: int
    missing: int  # the rows that have no item
    digest: str  # of the rows and their index
    layout: str = ""  # the key of the pickled type and index, which only kernels read
    parallel: int | None = None
    fresh: bool = False
    since: int = 0  # if it is fresh, the oldest map whose answers it uses


class KeptAnswer(NamedTuple):
    """An answer as the journal keeps it for later maps."""

    id: int | None  # None until it is stored in the present conversation
    task: int  # the map that paid for it
    key: str  # a digest of the prompt, the type and the item
    chosen: str  # this and `author` are digests of a model and its options
    author: str
    address: str  # a digest of where the chosen model was
    provider: str
    model: str
    text: str  # JSON, if a type was asked for


class Verdict(Value, frozen=True, array_like=True):
    """What came of one item. With both an answer and an error, a kernel has rejected the answer."""

    row: int
    text: str | None = None
    provider: str = ""
    model: str = ""
    cached: bool = False
    tokens: int = 0
    error: Failure | None = None

    @property
    def is_rejected(self) -> bool:
        return self.error is not None and self.text is not None


class Part(Value, frozen=True):
    """Some of a map's items, with the verdicts that they have so far."""

    items: list[Item]
    verdicts: list[Verdict]

    def paired(self) -> list[tuple[Item, Verdict | None]]:
        verdicts = {verdict.row: verdict for verdict in self.verdicts}
        return [(item, verdicts.get(item.row)) for item in self.items]


class Sample(Value, frozen=True):
    """The start of an item, and of its answer or its error."""

    row: int
    item: Free[str]
    said: Free[str]


class Tally(Value, frozen=True):
    """A map's progress, in rows. Its size does not depend on their number."""

    answered: int = 0
    failed: int = 0
    cached: int = 0  # those of the answered that needed no request
    requests: int = 0
    usage: Usage = Usage()
    commonest: Free[tuple[tuple[str, int], ...]] = ()
    answerers: tuple[tuple[Answerer, int], ...] = ()  # the commonest first
    samples: tuple[Sample, ...] = ()  # this and the next are the first few, in input order
    failures: tuple[Sample, ...] = ()


class Pulse(Value, frozen=True):
    """How fast a map is going just now."""

    in_flight: int = 0
    rows_a_second: float = 0


def what_is_kept(task: int, *, asks_all: bool = False) -> str:
    """Say how to go on from a map that has rows with no answer."""
    which = "them all" if asks_all else "only those with no answer"
    return f"`kernel_ext.outcome({task})` has every row. Running this again asks {which}."
