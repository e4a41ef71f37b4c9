"""Which values share a fingerprint, from one real kernel to the next.

Each case is a cell that leaves `value`. `«a¦b»` marks a place where it has two versions.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.kernel.serialize.fingerprints import fingerprint
from tests.support.kernels import Kernel

PRELUDE = """
import abc, collections, dataclasses, datetime, decimal, enum, functools, pathlib, random, re
import time, types, typing, uuid, xml
import numpy as np, pandas as pd, polars as pl
from dataclasses import dataclass, field
from kernel_ext.kernel.serialize import parcels
from kernel_ext.settings.delegation import Delegation

WORDS = {"ash", "birch", "cedar", "elm", "fir", "oak", "pine", "yew"}

def birds(mass=3.5):
    columns = {"site": list("aab"), "n": [1, 2, 3], "mass": [1.5, None, mass]}
    return pd.DataFrame(columns, index=pd.date_range("2020", periods=3, tz="Europe/Oslo"))

class Node:
    def __init__(self, name, parent=None):
        self.name, self.parent, self.children = name, parent, set()
        if parent:
            parent.children.add(self)
"""

# The two versions are different values, and the fingerprints are sure of it.
PLAIN = [
    "value = «1¦1.0»",
    "value = «1¦True»",
    "value = «0.0¦-0.0»",
    "value = «'a'¦b'a'»",
    "value = «[1]¦(1,)»",
    "value = «{1}¦frozenset({1})»",
    "value = «[[1], 2]¦[[1, 2]]»",
    "value = 10**5000 + «0¦1», float('nan')",
    "value = '\\ud800' * 500 + «'a'¦'b'»",
    "row = [1]; value = [row, «row¦[1]»]",
    "value = [WORDS, {frozenset(WORDS), frozenset({(«1¦2», 'a'), 'b'})}]",
    "value = {word: len(word) + «0¦1» for word in WORDS}",
    "value = dict.fromkeys([*WORDS, «1¦2»]).keys()",
    "value = {(word, 1): [«word¦1»] for word in WORDS}",
    "value = «{'a': 1, 'b': 2}¦{'a': 2, 'b': 1}»",
    "value = collections.Counter([*WORDS, «'ash'¦'elm'»])",
    "value = collections.defaultdict(«list¦set», {word: 1 for word in WORDS})",
    "value = collections.OrderedDict.fromkeys(«'ab'¦'ba'»)",
    "value = collections.deque([1], «2¦3»), range(3), bytearray(b'a'), re.compile('a')",
    "value = pathlib.«Path¦PurePosixPath»('a/b')",
    "value = datetime.datetime(2020, 1, 1, tzinfo=«datetime.UTC¦None»)",
    "value = decimal.Decimal(«'1.0'¦'1.00'»), decimal.Decimal('NaN')",
    "value = [WORDS, «1¦2»]; value.append(value)",
    "value = collections.namedtuple('Row', «'a b'¦'a c'»)(1, WORDS)",
    "class Row(typing.NamedTuple):\n a: int\n b: int = «1¦2»\nvalue = Row(1, 5)",
    "@dataclass\nclass Row:\n a: set = field(default_factory=«set¦list»)\nvalue = Row(WORDS)",
    "@dataclass\nclass Row:\n «a: int; b: int¦b: int; a: int»\nvalue = Row(1, 1)",
    "@dataclass(frozen=True, slots=True)\nclass Row:\n a: str\n b: object = frozenset(WORDS)\n"
    " c: object = lambda: «1¦2»\nvalue = {Row(word) for word in WORDS}",
    "value = dataclasses.make_dataclass('Row', [«'a'¦'b'»])(1)",
    "@dataclass(frozen=True)\nclass Row:\n name: str\n peers: set = field(hash=False)\n"
    "value = set(); value.update(Row(word + «''¦'s'», value) for word in WORDS)",
    "value = types.SimpleNamespace(words=WORDS, n=«1¦2»)",
    "T = typing.TypeVar('T', bound=«int¦str»)\n@dataclass\nclass Box(typing.Generic[T]):\n"
    " a: typing.Optional[T]\n b: list[int] | None = None\nvalue = Box(1)",
    "class Row(typing.TypedDict):\n a: «int¦str»\nvalue = Row",
    "class Kind(enum.Enum):\n A = 1\n B = «2¦3»\nvalue = {Kind.A}",
    "value = enum.Enum('Kind', «dict(A=1, B=2)¦dict(B=2, A=1)»).A",
    "class Base(abc.ABC):\n @abc.abstractmethod\n def f(self): ...\n"
    "class Shape(Base):\n @property\n def f(self): return «1¦2»\nvalue = Shape",
    "class Tool:\n limits = {'a': «1¦2»}\n @classmethod\n def f(cls): return cls\nvalue = Tool",
    "class Tool:\n @staticmethod\n def f(): return «1¦2»\nvalue = Tool",
    "value = lambda x: x in {'ash', 'birch', 'cedar', «'elm'¦'fir'»}",
    "value = lambda «x¦y»: 1",
    "def value(x, *, k=«1¦2»): return x",
    "def make(k): return lambda x: x * k\nvalue = make(«1¦2»)",
    "value = functools.partial(lambda x, k: x, k=«1¦2»)",
    "K = «1¦2»\ndef inner(): return K, WORDS, value\ndef value(): return inner() + np.pi",
    "value = np.zeros(4, «'i8'¦'f8'»)",
    "value = np.arange(6).reshape(«2, 3¦3, 2»)",
    "value = np.array([WORDS, «1¦1.0»], dtype=object)",
    "value = np.«float32¦float64»(1), np.datetime64('2020'), np.str_('a')",
    "value = np.ones(2, [(«'a'¦'b'», 'i1'), ('c', 'g')])",
    "value = birds(«3.5¦4.5»)",
    "value = birds()[«['n', 'mass']¦['mass', 'n']»]",
    "value = birds().tz_convert(«'UTC'¦'Asia/Tokyo'»)",
    "value = birds(); value.attrs['unit'] = «'g'¦'kg'»",
    "value = birds().n.rename(«'a'¦'b'»)",
    "value = birds().rename_axis(«'a'¦'b'»)",
    "value = birds(«3.5¦4.5»).convert_dtypes().set_index(['site', 'n'])",
    "value = list(birds(«3.5¦4.5»).itertuples())",
    "value = list(birds(«3.5¦4.5»).iterrows())",
    "value = list(birds(«3.5¦4.5»).groupby('site'))",
    "value = birds(«3.5¦4.5»).reset_index().to_dict('records'), pd.NA, pd.NaT",
    "value = pd.Series(pd.Categorical(['a'], «['a', 'b']¦['a', 'c']»))",
    "value = pd.cut(birds().n, «2¦3»), pd.period_range('2020', periods=2, freq='M')",
    "value = pl.DataFrame({'a': [1, None], 'b': [['x'], [«'y'¦'z'»]]})",
    "value = pl.Series([«1¦2»]).cast(pl.Datetime('ns'))",
    "value = pl.Series([«'a'¦'b'»], dtype=pl.Categorical)",
]

# The two versions are different values, but the objects might have differed by themselves.
OPAQUE = [
    "value = Node('root')\nfor word in WORDS: Node(«'a'¦'b'», Node(word, value))",
    "value = Node('root')\nfor word in WORDS: Node(word + «''¦'s'», Node('twig', value))",
    "ring = [Node(word) for word in sorted(WORDS)]\n"
    "for i, node in enumerate(ring): node.children = {ring[i - 1], ring[i - «2¦3»]}\n"
    "value = set(ring)",
    "first = Node('a'); value = [first, Node('a')]; first.parent = value[«0¦1»]",
    "class Point:\n __slots__ = 'x', 'y'\nvalue = Point(); value.x = WORDS; value.y = «1¦2»",
    "class Tags(set): pass\nvalue = Tags(WORDS); value.owner = «1¦2»",
    "value = type('Made', (), {'f': lambda self: «1¦2»})()",
    "value = birds(«3.5¦4.5»).groupby('site')",
    "value = np.ma.array([1, 2], mask=[0, «0¦1»])",
    "value = np.random.default_rng(«1¦2»)",
    "import pydantic\nclass Row(pydantic.BaseModel):\n a: set\n b: int = pydantic.Field(gt=«0¦1»)\n"
    "value = Row(a=WORDS, b=5)",
]

# The two versions are the same value.
ALIKE = [
    "text = 'ab' * 200; value = [text, «text¦'ab' * int('200')»]",
    "pair = (1, [2]); value = [pair, «pair¦(1, pair[1])»]",
    "path = pathlib.Path('a/b'); value = [path, «path¦pathlib.Path('a') / 'b'»]",
    "day = datetime.date(2020, 1, 1); value = [day, «day¦day.replace()»]",
    "value = «float('nan')¦-float('nan')», np.array([«np.nan¦-np.nan»])",
    "«¦\n\n# A comment.\n»class Tool:\n def f(self): return 1\nvalue = Tool",
    "class Tool: pass\nvalue = Tool()\n«¦Tool.__annotations__»",
    "class Mode(enum.Flag):\n R = 1\n W = 2\nvalue = Mode.R\n«¦Mode.R | Mode.W, ~Mode.R»",
    "def value(): return xml.dom\n«¦import xml.dom»",
    "value = «np.array([0, 2, 4])¦np.arange(6)[::2]»",
    "value = np.arange(6.0).reshape(2, 3).copy(«'C'¦'F'»)",
    "kind = np.dtype('i1, i8', align=True); value = np.full(16, «0¦7», 'u1').view(kind)\n"
    "value['f0'] = value['f1'] = 1",
    "value = pd.DataFrame(«{'a': [1], 'b': [2]}¦{'a': [1]}»); «¦value['b'] = 2»",
    "value = birds()\n«¦repr(value), value.index.is_unique, value.loc['2020-01-02'], value.n»",
    "value = pd.Series([1, «2¦3»], dtype='Int64'); value[1] = None",
    "value = «pl.DataFrame({'a': [1, 2]})¦"
    "pl.concat([pl.DataFrame({'a': [n]}) for n in (1, 2)], rechunk=False)»",
]

# These differ each time that they are made.
RESTLESS = [
    "value = [uuid.uuid4()]",
    "value = Node(time.time())",
    "value = {'generator': random.Random()}",
    "generator = np.random.default_rng()\ndef value(): return generator.random()",
    "@dataclass\nclass Row:\n made: float = field(default_factory=time.time)\nvalue = Row()",
    "@dataclass\nclass Row:\n def __post_init__(self): self.made = time.time()\nvalue = Row()",
    "@dataclass\nclass Row:\n def __getstate__(self): return {'at': time.time()}\nvalue = Row()",
    "value = pd.DataFrame({'a': [Node(time.time())]})",
]


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """Two kernels that differ in their hash seed and in their execution count."""
    folder, started = tmp_path_factory.mktemp("kernels"), []
    try:
        for seed in (1, 2):
            variables = {"PYTHONHASHSEED": str(seed), "IPYTHONDIR": str(folder)}
            started.append(Kernel(folder, os.environ | variables))
            for _ in range(seed):
                started[-1].run(PRELUDE)
        yield started
    finally:
        for kernel in started:
            kernel.close()


def measure(kernel, case, version=1):
    kernel.run(re.sub("«(.*?)¦(.*?)»", rf"\{version}", case, flags=re.DOTALL))
    kernel.run('parcel = parcels.pack_shared({"value": value}, Delegation())')
    return kernel.value("parcel.fingerprint, parcel.exact")


@pytest.mark.parametrize(("case", "plain"), [(case, case in PLAIN) for case in PLAIN + OPAQUE])
def test_a_value_is_known_again_in_another_kernel_and_an_edit_is_noticed(kernels, case, plain):
    first, second = (measure(kernel, case) for kernel in kernels)
    edited, _ = measure(kernels[1], case, version=2)
    assert first == second
    digest, exact = first
    assert digest != edited
    assert exact == plain


@pytest.mark.parametrize("case", ALIKE)
def test_how_a_value_was_made_or_used_does_not_count(kernels, case):
    assert measure(kernels[0], case) == measure(kernels[1], case, version=2)


@pytest.mark.parametrize("case", RESTLESS)
def test_a_value_that_varies_by_itself_is_not_exact(kernels, case):
    (first, exact), (second, _) = (measure(kernel, case) for kernel in kernels)
    assert first != second
    assert not exact


@dataclass(frozen=True)
class Link:
    left: object
    right: object = None


@pytest.mark.parametrize("join", [lambda a, b: (a, b), lambda a, b: [a, b], Link])
def test_neither_depth_nor_sharing_makes_the_walk_fail(join):
    def tower(base):
        for _ in range(5 * sys.getrecursionlimit()):
            base = join(base, base)
        return fingerprint(base)

    assert tower(1) == tower(1) != tower(2)


def test_a_set_whose_members_cannot_be_put_in_order_is_not_exact():
    def buried(value):
        for _ in range(50):
            value = (value,)
        return value

    assert fingerprint({buried(1)}).exact
    assert not fingerprint({buried(1), buried(2)}).exact


def test_no_library_is_imported_for_a_value_that_is_not_its_own():
    code = (
        "import decimal, sys; from kernel_ext.kernel.serialize.fingerprints import fingerprint\n"
        "fingerprint(decimal.Decimal(1)); print({'numpy', 'pandas', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


LEAVES = st.sampled_from([None, True, False, 0, 1, 0.0, 1.0, "", "1", "a\n'a'", b"", b"1"])
KEYS = st.recursive(LEAVES, lambda keys: st.tuples(keys, keys) | st.frozensets(keys), max_leaves=4)
VALUES = st.recursive(
    KEYS,
    lambda values: st.lists(values) | st.dictionaries(KEYS, values) | st.builds(Link, values),
    max_leaves=8,
)


def backwards(value):
    """Make an equal value whose sets and dicts were filled in the opposite order."""
    match value:
        case dict():
            return {backwards(key): backwards(value[key]) for key in reversed(value)}
        case frozenset():
            return frozenset(map(backwards, reversed(list(value))))
        case list() | tuple():
            return type(value)(map(backwards, value))
        case Link():
            return Link(backwards(value.left))
    return value


def spelled(value):
    """Write a value so that two texts are equal only if the values and all their types are."""
    match value:
        case dict():
            return f"dict{sorted(map(spelled, value.items()))}"
        case frozenset():
            return f"set{sorted(map(spelled, value))}"
        case list() | tuple():
            return f"{type(value).__name__}{list(map(spelled, value))}"
        case Link():
            return f"Link({spelled(value.left)})"
    return repr(value)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(VALUES, min_size=2, max_size=6))
def test_plain_values_share_a_fingerprint_exactly_when_they_are_the_same(values):
    values += map(backwards, values.copy())
    pairs = {(spelled(value), fingerprint(value)) for value in values}
    texts, prints = map(set, zip(*pairs, strict=True))
    assert len(texts) == len(prints) == len(pairs)
    assert all(exact for _, exact in prints)
