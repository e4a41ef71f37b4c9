"""Subclasses of frames, and frames that are not computed yet."""

import os
import threading

import pandas as pd
import polars as pl
import pytest

from kernel_ext.kernel.context import lazy
from kernel_ext.kernel.context.describe import inspect_name, summary
from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps.objects import learn
from kernel_ext.redaction import Mask
from tests.support.kernels import until


def view(value):
    return inspect_name({"x": value}, "x")


def line(value):
    learn()
    return summary("x", value, Preview(Mask({})), 1000)


@pytest.mark.parametrize(
    ("base", "data", "listed"),
    [
        (pd.DataFrame, {"a": [1, 3]}, "(a pandas DataFrame), 2 rows, 1 column: a (int64)"),
        (pd.Series, [1, 3], "(a pandas Series), shape (2,), dtype int64"),
        (pl.DataFrame, {"a": [1, 3]}, "(a polars DataFrame), 2 rows, 1 column: a (Int64)"),
        (pl.Series, [1, 3], "(a polars Series), shape (2,), dtype Int64"),
    ],
)
def test_a_subclass_is_described_without_running_its_code(base, data, listed):
    calls = []

    class Mine(base):
        __module__ = "__main__"

        def __getattribute__(self, name):
            calls.append(name)
            return super().__getattribute__(name)

        def __len__(self):
            calls.append("len")
            return super().__len__()

    value = Mine(data)
    calls.clear()
    assert line(value) == f"x: Mine {listed}"
    assert "min 1, max 3, mean 2; first [1, 3]" in view(value)
    assert calls == []


@pytest.mark.parametrize("base", [pd.DataFrame, pl.DataFrame])
def test_a_half_built_subclass_is_only_named(base):
    assert line(object.__new__(type("Mine", (base,), {"__module__": "__main__"}))) == "x: Mine"


def test_a_lazy_frame_shows_its_columns_only_on_request(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,x\n")
    query = pl.scan_csv(tmp_path / "a.csv").with_columns(
        c=pl.col("b").cast(pl.Enum(["x"])),
        d=pl.col("a").cast(pl.Datetime("ms", "UTC")),
        e=pl.struct("a"),
        f=pl.col("b").cast(pl.Categorical),
        g=pl.col("a").cast(pl.Decimal(9, 2)),
    )
    assert line(query) == "x: polars LazyFrame, not computed yet"
    assert view(query).endswith(
        "7 columns: a (Int64), b (String), c (Enum), d (Datetime), e (Struct), f (Categorical), "
        "g (Decimal)\nIts rows and values take run_python."
    )
    assert "FileNotFoundError" in view(pl.scan_csv(tmp_path / "gone.csv"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "step",
    [
        lambda query, spy: query.select(pl.col("a").map_elements(spy)),
        lambda query, spy: query.select(pl.col("a").map_batches(spy)),
        lambda query, spy: query.select(pl.all().name.map(spy)),
        lambda query, spy: query.join(query.select(pl.col("a").map_batches(spy)), on="a"),
        lambda query, spy: query.pipe_with_schema(spy),
        lambda query, spy: pl.concat([query.select(pl.col("a").map_batches(spy))] * 4),
    ],
)
def test_no_function_in_a_lazy_query_runs(step, capfd):
    calls = []
    query = step(pl.LazyFrame({"a": [1]}), lambda first, *_: calls.append(1) or first)
    assert "they depend on a Python function" in view(query)
    assert calls == []
    assert capfd.readouterr() == ("", "")
    assert query.collect().columns == ["a"]


def test_a_source_that_does_not_answer_holds_nothing_up(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "_SECONDS", 0.1)
    os.mkfifo(pipe := tmp_path / "slow.csv")
    assert "did not answer" in view(pl.scan_csv(pipe))

    def has_ended():
        os.close(os.open(pipe, os.O_RDWR))
        return all(thread.name != "kernel-ext schema" for thread in threading.enumerate())

    until(has_ended)


def test_a_dask_frame_shows_its_columns_without_computing():
    dask = pytest.importorskip("dask.dataframe")
    calls, source = [], pd.DataFrame({"a": [1], "b": [0.5]})
    frame = dask.from_pandas(source).map_partitions(calls.append, meta=source[:0])
    assert line(frame) == "x: dask DataFrame, not computed yet, 2 columns: a (int64), b (float64)"
    assert view(frame.b) == "x: dask Series, not computed yet, dtype float64"
    assert calls == []
