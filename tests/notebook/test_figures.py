"""The figures that `@name` and `inspect` give for a column."""

import datetime
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kernel_ext.kernel.context.describe import inspect_name

MONTHS = [f"the month that is number {number}" for number in range(12)]


def view(value):
    return inspect_name({"x": value}, "x")


def number(pattern, text):
    return int(re.search(pattern, text)[1].replace(",", ""))


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, lambda data: pd.DataFrame(data, dtype=object)]
)
def test_the_figures_of_a_large_frame_are_exact(make):
    delay = [1.0] * 38_884 + [-43.0, 1301.0] + [None] * 1114
    origin = ["EWR"] * 30_001 + ["JFK"] * 9_997 + [None, "LGA"]
    text = view(make({"delay": delay, "origin": origin, "id": list(map(str, range(40_000)))}))
    assert "1,114 missing; min -43.0, max 1301.0, mean 1.0323;" in text
    assert "1 missing; 3 distinct ('EWR' ×30,001, 'JFK' ×9,997, 'LGA' ×1);" in text
    assert ": 40,000 distinct; first" in text
    assert "about" not in text


@pytest.mark.parametrize(
    ("column", "part"),
    [
        (pd.Series([1.5, None], dtype="Float32"), "1 missing; min 1.5, max 1.5, mean 1.5"),
        (pd.Series([True, None, True], dtype="boolean"), "1 missing; 1 distinct (True ×2)"),
        (pd.Series([True, False, False]), "2 distinct (False ×2, True ×1)"),
        (pd.Series(["a", None, "a"], dtype="string"), "1 missing; 1 distinct ('a' ×2)"),
        (pd.Series(pd.Categorical([2, 2, None], [1, 2])), "1 missing; 1 distinct (2 ×2)"),
        (pd.Series(pd.arrays.SparseArray([1.0, np.nan])), "1 missing; min 1.0"),
        (pd.Series(pd.to_timedelta([1, None, 3], "D")), "1 missing; min 1 days"),
        (pd.Series(pd.PeriodIndex(["2024-01", None], freq="M")), "1 missing; first"),
        (pd.Series([[1], None, "a", pd.NA, np.nan]), "3 missing; first"),
        (pd.Series([10**400, 1], dtype=object), "no figures; first"),
        (pd.Series([np.inf, -np.inf]), "min -inf, max inf, mean nan"),
        (pd.MultiIndex.from_tuples([(1, 2)]), "\nfirst [(1, 2)]"),
        (pd.RangeIndex(1, 9, 2), "min 1, max 7, mean 4"),
        (pd.RangeIndex(10**12), "mean about"),
        (np.full(5000, 60000, "float16"), "mean 60000"),
        (np.array([2**63 - 1, 1]), "max 9223372036854775807"),
        (np.array(["a", "a"]), "'a' ×2"),
        (pl.Series([1.0, float("nan"), None]), "2 missing; min 1.0"),
        (pl.Series("count", ["b", "a", "a", "b"]), "('a' ×2, 'b' ×2)"),
        (pl.Series([True, None, True]), "1 missing; 1 distinct (True ×2)"),
        (pl.Series([[1], None]), "1 missing; first"),
        (pl.Series([None, None]), "2 missing; first"),
        (pl.Series([datetime.date(2024, 1, 2)]), "min 2024-01-02, max 2024-01-02; first"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_each_dtype_has_its_figures(column, part):
    assert part in view(column)


@pytest.mark.parametrize(
    "make",
    [
        pd.Series,
        pl.Series,
        lambda values: pd.Series(values, dtype="category"),
        lambda values: pl.Series(values, dtype=pl.Categorical),
    ],
)
def test_a_small_set_of_values_is_listed_whole(make):
    listed = view(make(MONTHS * 2)).partition("; first")[0]
    assert all(f"'{month}' ×2" in listed for month in MONTHS)
    assert re.search(r"13 distinct \(.*… \d+ more\)", view(make([*MONTHS, "none"] * 2)))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_beyond_the_limit_each_figure_is_an_estimate_for_the_whole(make):
    rows = 1_200_000
    kinds, ids = ["a", "a", "b", None] * (rows // 4), list(map(str, range(rows)))
    *_, kind, unique, exact = view(make({"k": kinds, "id": ids, "n": np.arange(rows)})).split("\n")
    assert number(r"about ([\d,]+) missing", kind) == pytest.approx(rows / 4, rel=0.03)
    assert number(r"at least 2 distinct \('a' × about ([\d,]+)", kind) == pytest.approx(
        rows / 2, rel=0.03
    )
    assert "none missing in the sample; about 1,200,000 distinct" in unique
    assert "min 0, max 1199999, mean 600000" in exact


def test_an_array_of_any_size_is_sampled():
    text = view(np.broadcast_to(np.array([1.0, 3.0, np.nan]), (10**10, 3)))
    assert "from a sample of 100,000" in text
    assert re.search(r"about [\d,]+ missing; min at most 1.0, max at least 3.0, mean about", text)


def test_no_code_runs_of_an_object_far_down_a_column():
    calls = []

    def spy(*_):
        calls.append(1)
        return 1

    methods = dict.fromkeys(("__hash__", "__eq__", "__ne__", "__lt__", "__repr__"), spy)
    word = type("Word", (str,), methods)("w")
    cells = np.array(["a"] * 50 + [None], object)
    cells[40] = word
    categories = pd.Series(pd.Categorical.from_codes([0, 0], pd.Index([word], dtype=object)))
    values = [cells, pd.Series(cells, dtype=object), pl.Series(cells.tolist(), dtype=pl.Object)]
    calls.clear()
    assert all("1 missing; first" in view(value) for value in values)
    assert "<Word> ×2" in view(categories)
    assert calls == []


def test_a_secret_column_shows_no_value_even_if_it_begins_with_none():
    text = view(pd.DataFrame({"password": [None] * 5 + ["zq9-0123456789abcdef"] * 2}))
    assert "zq9" not in text
    assert "[masked: password] ×2" in text
