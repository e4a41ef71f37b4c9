"""Random namespaces and random steps: after an undo, all is as in a deep copy taken before."""

import array
import copy
import random
import types
from collections import deque

import numpy as np
import pandas as pd
import polars as pl
import pytest

pytestmark = pytest.mark.filterwarnings("ignore")  # pandas, on chained assignment

DEFINITIONS = """
import array, dataclasses, functools, types
class Thing:
    def __init__(self, item): self.item, self._log = item, []
    def note(self, what): self._log.append(what)
@dataclasses.dataclass(slots=True)
class Slotted:
    item: object
class Shelf(list):
    pass
def records(kind):
    return [kind({"k": i, "j": None}) for i in range(60)]
def frame(n):
    return pd.DataFrame({
        "a": np.arange(n) * 1.5, "b": np.arange(n), "nan": np.resize([1, np.nan, np.nan], n),
        "text": [f"t{i}" for i in range(n)], "kind": pd.Categorical((["x", "y"] * n)[:n]),
        "when": pd.date_range("2020", periods=n), "maybe": pd.array(range(n), dtype="Int64"),
        "tags": [[i] for i in range(n)],
    })
"""
# For each kind of value: how to make one, in which ITEM is any other, and what can be done to it.
KINDS = {
    "plain": (["7", "2.5", "'text'", "None", "float('nan')", "b'raw'"], []),
    "list": (
        [
            "[1, 2, 3]",
            "[ITEM, ITEM]",
            "Shelf([ITEM, 1])",
            "records(dict)",
            "records(list)",
            "collections.deque([1, ITEM], 4)",
        ],
        ["X.append(ITEM)", "X.pop()", "X.reverse()", "X.clear()", "X[0] = ITEM", "del X[-1]"],
    ),
    "dict": (
        [
            "{'k': ITEM, 2: ITEM}",
            "collections.OrderedDict(k=ITEM, j=1)",
            "collections.defaultdict(list, k=ITEM)",
            "collections.Counter('kkj')",
        ],
        ["X['k'] = ITEM", "X['new']", "X.popitem()", "X.clear()", "X['k'] = X.pop('k')"],
    ),
    "tuple": (["(ITEM, ITEM)"], []),
    "set": (["{1, 2, 'a'}"], ["X.add(9)", "X.discard(1)", "X.clear()"]),
    "bytes": (["bytearray(b'abc')", "array.array('b', [1, 2])"], ["X.append(3)", "X[0] = 9"]),
    "object": (
        ["Thing(ITEM)", "Slotted(ITEM)", "types.SimpleNamespace(item=ITEM)"],
        ["X.item = ITEM", "del X.item", "X.extra = 1", "X.note(1)"],
    ),
    "generator": (
        ["random.Random(1)", "np.random.default_rng(1)", "np.random.RandomState(1)"],
        ["X.random()", "X.shuffle([1, 2, 3])"],
    ),
    "array": (
        [
            "np.arange(12.0)",
            "np.arange(12).reshape(3, 4).T",
            "np.array(['a', 'bc'])",
            "np.full(4, np.nan)",
            "np.zeros(4, 'i1,f8')",
            "np.ma.array([1, 2], mask=[0, 1])",
        ],
        [
            "X[0] = 5",
            "X[...] = 2",
            "X.sort()",
            "np.negative(X, out=X)",
            "X[::-2][0] = 8",
            "X.setflags(write=False)",
            "X[0] = np.ma.masked",
        ],
    ),
    "frame": (
        ["frame(6)", "frame(4).set_index('text')", "frame(5).set_index(['kind', 'b'], drop=False)"],
        ["X.dropna(inplace=True)", "X.pop('a')", "X['b'] = X['b'] * 2", "X['z'] = 1"]
        + [f"X.loc[X.index[0], {to}" for to in ("'a'] = -1.0", "'kind'] = 'y'", "'maybe'] = None")]
        + ["X.loc[X.index[1], 'text'] = 'new'", "X.iloc[0, X.columns.get_loc('when')] = pd.NaT"]
        + ["X.sort_values('b', ascending=False, inplace=True)", "X.index.name = 'row'"]
        + ["X.rename(columns=str.upper, inplace=True)", "X['tags'].iloc[0].append(1)"]
        + ["X.fillna({'nan': 0}, inplace=True)", "X.attrs['unit'] = 'm'", "X['a'].array[0] = 4"]
        + ["X.insert(0, 'first', 0)", "X.reset_index(drop=True, inplace=True)", "X.describe()"]
        + ["X['b'].values[0] = 77", "X['a'][X.index[0]] = 3", "X.take([0]).T"],
    ),
    "series": (
        ["pd.Series([1.0, None, 3.0], name='s')", "pd.Series(['a', 'b'])"],
        ["X.iloc[0] = None", "X.dropna(inplace=True)", "X.name = 'other'", "X[9] = X.iloc[0]"],
    ),
    "polars": (
        ["pl.DataFrame({'a': [1.0, None, float('nan')], 's': ['x', 'y', 'z']})"],
        [
            "X.drop_in_place('a')",
            "X[0, 'a'] = 9.0",
            "X.extend(X.clone())",
            "X.columns = ['p', 'q']",
            "X.insert_column(0, pl.Series('n', range(len(X))))",
        ],
    ),
    "polars series": (["pl.Series('s', [3, 1, 2])"], ["X[0] = 9", "X.sort(in_place=True)"]),
}
VIEWS = {"array": ("array", "X[1:]"), "frame": ("series", "X['a']")}


class Dice:
    """Writes random code for the variables that exist."""

    def __init__(self, seed, bench):
        self.random, self._bench, self._made = random.Random(seed), bench, 0

    def _names(self):
        return sorted(name for name in self._bench.names if name.startswith("v_"))

    def _filled(self, code):
        while "ITEM" in code:
            code = code.replace("ITEM", self.random.choice([*self._names(), "0", "[1]"]), 1)
        return code

    def _value(self):
        return self._filled(self.random.choice(self.random.choice(list(KINDS.values()))[0]))

    def _target(self):
        """Give code that leads to a value, maybe from inside another, and the value's kind."""
        code = self.random.choice(self._names())
        while True:
            value = self._bench.value(code)
            inner = [".item"] * hasattr(value, "item") * (kind_of(value) == "object")
            inner += ["[0]"] * (kind_of(value) in ("list", "tuple") and bool(value))
            inner += ["['k']"] * (kind_of(value) == "dict" and "k" in value)
            if not inner or self.random.random() < 0.4 or len(code) > 60:
                return code, kind_of(value)
            code += inner[0]

    def creation(self):
        self._made += 1
        name = f"v_{self._made}"
        if not self._names() or self.random.random() < 0.7:
            return f"{name} = {self._value()}"
        code, kind = self._target()
        is_view = kind in VIEWS and self.random.random() < 0.6
        return f"{name} = {VIEWS[kind][1].replace('X', code) if is_view else code}"

    def action(self):
        """Give what the user must have run, and then a statement for the agent."""
        chance = self.random.random()
        if chance < 0.1 or len(self._names()) < 2:
            return "", self.creation()
        name, (code, kind) = self.random.choice(self._names()), self._target()
        if chance < 0.17:
            return "", f"del {name}"
        if chance < 0.27 or not KINDS[kind][1]:
            return "", f"{name} = {self._value()}"
        change = self._filled(self.random.choice(KINDS[kind][1]))
        on_it, on_x = change.replace("X", code), change.replace("X", "x")
        self._made += 1
        f = f"f{self._made}"
        return self.random.choice(
            [
                *[("", on_it)] * 4,
                ("", f"x = {code}; {on_x}"),
                ("", f"%time {on_it}"),
                ("", f"exec({on_it!r})"),
                (f"def {f}(): {on_it}", f"{f}()"),
                (f"def {f}(x): {on_x}", f"{f}({code})"),
                (f"def {f}():\n    global {name}\n    {name} = 1", f"{f}()"),
                (f"def {f}(x): {on_x}\n{f} = functools.partial({f}, {code})", f"{f}()"),
                (f"def {f}(x={code}): {on_x}", f"{f}()"),
                (f"class {f}:\n    def run(self): {on_it}\n{f} = {f}()", f"{f}.run()"),
            ]
        )


def kind_of(value):
    kinds = {
        "list": (list, deque),
        "dict": dict,
        "tuple": tuple,
        "set": set,
        "bytes": (bytearray, array.array),
        "generator": (random.Random, np.random.Generator, np.random.RandomState),
        "array": np.ndarray,
        "frame": pd.DataFrame,
        "series": pd.Series,
        "polars": pl.DataFrame,
        "polars series": pl.Series,
        "plain": (int, float, str, bytes, types.NoneType),
    }
    return next((kind for kind, classes in kinds.items() if isinstance(value, classes)), "object")


def picture(value, seen):
    """Give plain data that is equal for equal values with the same aliases among their parts."""
    kind = kind_of(value)
    if kind == "plain":
        return repr(value)
    if id(value) in seen:
        return "as above", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    match kind:
        case "list" | "tuple":
            inside = [picture(item, seen) for item in value]
        case "dict":
            inside = [(key, picture(item, seen)) for key, item in value.items()]
        case "set":
            inside = sorted(map(repr, value))
        case "generator":
            inside = copy.deepcopy(value).random()
        case "array":
            inside = repr(value.tolist()), value.dtype, value.shape
        case "frame" | "series":
            table = value.to_frame(repr(value.name)) if kind == "series" else value
            inside = (
                table.to_csv(),
                repr(table.dtypes.tolist()),
                table.index.names,
                dict(value.attrs),
            )
        case "polars" | "polars series":
            table = value if kind == "polars" else value.to_frame()
            inside = repr(table.to_dicts()), table.schema
        case "bytes":
            inside = bytes(value)
        case _:
            names = [name for name in ("item", "_log", "extra") if hasattr(value, name)]
            inside = [(name, picture(getattr(value, name), seen)) for name in names]
    return type(value).__name__, inside


def variables(bench):
    return {name: bench.names[name] for name in sorted(bench.names) if name[:2] in ("v_", "x")}


@pytest.mark.parametrize("batch", range(4))
def test_undoing_random_turns_gives_back_each_earlier_namespace(bench, batch, pytestconfig):
    bench.cell(DEFINITIONS)
    changed = 0
    rounds = pytestconfig.getoption("undos")
    for seed in range(batch * rounds, (batch + 1) * rounds):
        dice, log = Dice(f"{pytestconfig.getoption('seed')}-{seed}", bench), []
        for name in variables(bench):
            del bench.names[name]
        for _ in range(10):
            log.append(dice.creation())
            bench.cell(log[-1])
        past = []
        for _ in range(dice.random.randint(1, 3)):
            actions = [dice.action() for _ in range(dice.random.randint(1, 6))]
            log += [setup for setup, _ in actions if setup]
            bench.cell("\n".join(setup for setup, _ in actions))
            before = variables(bench)
            drawn = picture(dict(before), {})
            # pandas leaves the lists in a frame's cells out of a deep copy, so it is drawn at once.
            assert picture(copy.deepcopy(before), {}) == drawn
            steps = [code for _, code in actions]
            log.append(f"turn: {steps}")
            bench.turn(*steps, may_fail=True)
            changed += picture(variables(bench), {}) != drawn
            past.append((bench.turns, before, drawn))
        for turn, before, drawn in reversed(past):
            report, story = bench.undo(turn), "\n".join([f"seed {seed}, turn {turn}", *log])
            assert (report.left, report.lost) == ((), ()), story
            now = variables(bench)
            assert picture(now, {}) == drawn, story
            assert all(now[name] is value for name, value in before.items()), story
    assert changed > rounds  # most turns did change something
