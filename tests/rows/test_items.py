"""Which text a row becomes, and which input is refused."""

import dataclasses
import datetime
import enum
import itertools
from collections import namedtuple
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.kernel.rows.items import ITEM_CHARACTERS, sheet_of
from kernel_ext.settings.rows import Rows
from kernel_ext.values.errors import AgentError

Point = dataclasses.make_dataclass("Point", ["x", "y"])
Colour = enum.Enum("Colour", {"RED": "red"})


def texts(source, **limits):
    sheet = sheet_of(source, Rows(**limits))
    rows = [None] * sheet.rows
    for item in itertools.chain(*sheet.parts()):
        for row in item.rows:
            rows[row] = item.text
    assert sheet.missing == rows.count(None)
    return rows


@pytest.mark.parametrize(
    "gap",
    [
        None,
        np.nan,
        np.float32("nan"),
        pd.NA,
        pd.NaT,
        np.datetime64("NaT"),
        Decimal("NaN"),
        {"a": None},
    ],
)
def test_every_kind_of_gap_is_missing(gap):
    assert texts([gap]) == [None]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("", ""),
        (0, "0"),
        (False, "false"),
        (np.int8(3), "3"),
        (np.float64(0.5), "0.5"),
        (np.str_("é"), "é"),
        (float("inf"), "inf"),
        ("half \ud83d", "half ?"),
        (Path("a.csv"), "a.csv"),
        (Colour.RED, "red"),
        (datetime.date(2020, 1, 2), "2020-01-02"),
        (pd.Timestamp("2020-01-02 03:04"), "2020-01-02 03:04:00"),
        (Point(np.int64(1), np.nan), '{"x":1,"y":null}'),
        (namedtuple("Row", "a b")(1, "x"), '{"a":1,"b":"x"}'),
        ({"b", "a"}, '["a","b"]'),
        (np.array([1, 2]), "[1,2]"),
        (pd.Series({"a": 1}), '{"a":1}'),
        (pl.Series([1, None]), "[1,null]"),
        (pd.Period("2020-01"), "2020-01"),
    ],
)
def test_a_value_becomes_its_text(value, text):
    assert texts([value]) == [text]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["a", None, "b"], dtype="category"),
        pd.Series(["a", None, "b"], dtype="string"),
        pd.Index(["a", None, "b"]),
        pl.Series(["a", None, "b"]),
        np.array(["a", None, "b"]),
        (each for each in ["a", None, "b"]),
    ],
)
def test_any_column_gives_the_same(column):
    assert texts(column) == ["a", None, "b"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("one text", "a request for each character"),
        (5, "not a int"),
        (pl.LazyFrame({"a": [1]}), ""),
        (["a", object()], "Row 1 cannot be sent as text: it holds a object"),
        ([b"raw"], "must be decoded"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
        (iter([]), "only once"),
        ((1 / 0 for _ in "a"), "ZeroDivisionError"),
        (itertools.repeat("a"), "more than 100 rows, or they are endless"),
        (range(10**12), "more than 100 rows"),
        (["x" * (ITEM_CHARACTERS + 1)], "Row 0 has 1,000,001 characters"),
        (["x" * 600, "y" * 600], "more than 1,000 characters together"),
    ],
)
def test_bad_input_is_refused_with_its_cause(source, said):
    with pytest.raises(AgentError, match=said or "collect"):
        texts(source, max_rows=100, max_characters=1000)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.none() | st.text(max_size=2)), st.integers(1, 60))
def test_parts_hold_each_row_once_and_each_text_once(values, times):
    values = [value and f"{value}{n % 40}" for n in range(times) for value in values]
    assert texts(values) == values
    assert len(sheet_of(values, Rows()).items) == len(set(values) - {None})
