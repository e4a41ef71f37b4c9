"""Copying `--map` and `--share` values, and telling one run's inputs from another's."""

import itertools
import pickle
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pytest

from kernel_ext.kernel.serialize import parcels
from kernel_ext.settings.delegation import Delegation
from kernel_ext.values.errors import AgentError
from tests.support.children import each_runs

LIMITS = Delegation(max_items=100, max_bytes=10_000)


def test_values_are_copied_as_they_were_and_keep_their_references():
    rows = [1]
    shared = parcels.pack_shared({"rows": rows, "table": {"rows": rows}}, LIMITS)
    rows.append(2)
    copy = pickle.loads(shared.data)
    assert copy["rows"] == [1]
    assert copy["table"]["rows"] is copy["rows"]


def test_a_value_that_contains_itself_is_copied():
    loop = []
    loop.append(loop)
    [parcel] = parcels.pack_items([loop], LIMITS)
    copy = pickle.loads(parcel.data)
    assert copy[0] is copy


@pytest.mark.parametrize(
    ("items", "said"),
    [
        (itertools.count(), "or is endless"),
        (range(10**30), "more than 100 items"),
        (iter([]), "can be read only once"),
        ("abc", "a child for each character"),
        (7, "needs a list"),
        ((1 / n for n in (1, 0)), "ZeroDivisionError"),
        ([1, (n for n in [])], r"Item 1 of `--map` \(generator\) cannot be pickled"),
        ([bytes(6000)] * 2, "more than 10,000 bytes"),
    ],
)
def test_items_that_cannot_be_mapped_are_refused_with_the_cause(items, said):
    with pytest.raises(AgentError, match=said):
        parcels.pack_items(items, LIMITS)


def digest_of(value):
    return parcels.pack_shared({"value": value}, Delegation()).fingerprint


@pytest.mark.parametrize("shape", [lambda frame: frame, lambda frame: frame.groupby("site")])
def test_looking_at_a_frame_does_not_make_it_another_input(shape):
    def measured(last):
        days = pd.date_range("2020", periods=3)
        return shape(pd.DataFrame({"site": list("aab"), "mass": [1.0, 2.0, last]}, index=days))

    used = measured(3.0)
    repr(used), used.sum(), used.resample("2D").first()
    assert digest_of(used) == digest_of(measured(3.0)) != digest_of(measured(4.0))


@pytest.mark.parametrize("source", ["def scale(x): return x * {}", "def scale(x={}): return x"])
def test_editing_a_shared_function_of_a_module_makes_it_another_input(monkeypatch, source):
    monkeypatch.setitem(sys.modules, "helpers", module := types.ModuleType("helpers"))

    def loaded(factor):
        exec(source.format(factor), vars(module))
        return digest_of(module.scale)

    assert loaded(10) == loaded(10) != loaded(1000)


def test_the_shared_values_are_exact_only_if_all_are():
    assert parcels.pack_shared({"a": 1, "b": Path()}, LIMITS).exact
    assert not parcels.pack_shared({"a": 1, "b": LIMITS}, Delegation()).exact


def test_a_value_that_cannot_be_described_is_still_copied():
    class Once:
        def __reduce__(self):
            del self.unused
            return int, (7,)

    item = Once()
    item.unused = True
    [parcel] = parcels.pack_items([item], LIMITS)
    assert (pickle.loads(parcel.data), parcel.exact) == (7, False)
    assert parcel.fingerprint


def label_of(item):
    [parcel] = parcels.pack_items([item], Delegation())
    return parcel.label


@pytest.mark.parametrize("form", [str, Path, lambda path: (1, path), lambda path: {"at": path}])
def test_the_label_of_a_long_path_keeps_both_ends(form):
    label = label_of(form("/data/" + "folder/" * 200 + "part-17.csv"))
    assert len(label) <= 500
    assert "/data/" in label
    assert "part-17.csv" in label


def test_a_long_field_does_not_hide_the_others_in_the_label_of_a_row():
    [row] = pd.DataFrame({"title": ["a" * 900], "year": [1999], "text": ["b" * 900]}).itertuples()
    assert "year=1999" in label_of(row)


def test_a_label_shows_only_the_top_of_a_record_and_nothing_that_its_repr_hides():
    @dataclass
    class Pair:
        left: object
        right: object
        note: str = field(default="hidden", repr=False)

    @dataclass
    class Login:
        password: str

        def __repr__(self):
            return "<login>"

    tower = None
    for _ in range(20):
        tower = Pair(tower, tower)
    assert label_of(tower).startswith("Pair(left=Pair(left=Pair(left=Pair(...), right=")
    assert label_of(Pair(1, Login("hidden"))) == "Pair(left=1, right=<login>)"


def test_the_rows_of_a_frame_reach_the_children(kernel, model):
    model.add(each_runs("result = item.Index, item.site, item.mass"))
    kernel.run("import pandas as pd\ndf = pd.DataFrame({'site': ['a', 'b'], 'mass': [1.5, 2.5]})")
    kernel.run("%consent mode allow\nrows = list(df.itertuples())")
    kernel.run("%%delegate --map rows --var run\nWeigh it.")
    assert kernel.value("run.value") == [(0, "a", 1.5), (1, "b", 2.5)]
    shown = "item = Pandas(Index=1, site='b', mass=2.5)"
    assert any(shown in seen.prompt for seen in model.requests)
