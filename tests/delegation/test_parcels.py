"""Copying `--map` and `--share` values, and telling one run's inputs from another's."""

import itertools
import os
import pickle
import subprocess
import sys
import types

import pandas as pd
import pytest

from kernel_ext.kernel import parcels
from kernel_ext.settings.delegation import Delegation
from kernel_ext.values.errors import AgentError

LIMITS = Delegation(max_items=100, max_bytes=10_000)
DIGEST = """
from dataclasses import dataclass
from kernel_ext.kernel import parcels
from kernel_ext.settings.delegation import Delegation
@dataclass
class Site:
    tags: set
def scale(x): return x * {factor}
items = parcels.pack_items({{"Biscoe", "Dream", "Torgersen"}}, Delegation())
shared = parcels.pack_shared(dict(scale=scale, site=Site({{"a", "b", "c"}})), Delegation())
print(parcels.digest(items, shared))
"""


def test_values_are_copied_as_they_were_and_keep_their_references():
    rows = [1]
    shared = parcels.pack_shared({"rows": rows, "table": {"rows": rows}}, LIMITS)
    rows.append(2)
    copy = pickle.loads(shared.data)
    assert copy["rows"] == [1]
    assert copy["table"]["rows"] is copy["rows"]


def test_equal_inputs_are_known_again_in_another_process():
    def digest(seed, factor):
        command = [sys.executable, "-c", DIGEST.format(factor=factor)]
        return subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed})

    assert digest("1", 10) == digest("2", 10) != digest("2", 11)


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
    return parcels.digest(None, parcels.pack_shared({"value": value}, Delegation()))


@pytest.mark.parametrize("shape", [lambda frame: frame, lambda frame: frame.groupby("site")])
def test_looking_at_a_frame_does_not_make_it_another_input(shape):
    def measured(last):
        days = pd.date_range("2020", periods=3)
        return shape(pd.DataFrame({"site": list("aab"), "mass": [1.0, 2.0, last]}, index=days))

    used = measured(3.0)
    repr(used), used.sum(), used.resample("2D").first()
    assert digest_of(used) == digest_of(measured(3.0)) != digest_of(measured(4.0))


def test_editing_a_shared_function_of_a_module_makes_it_another_input(monkeypatch):
    monkeypatch.setitem(sys.modules, "helpers", module := types.ModuleType("helpers"))

    def loaded(factor):
        exec(f"def scale(x): return x * {factor}", vars(module))
        return digest_of(module.scale)

    assert loaded(10) == loaded(10) != loaded(1000)
