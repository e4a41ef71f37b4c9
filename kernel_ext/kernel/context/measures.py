"""Measuring one column of numpy, pandas or polars, without running any code of its values."""

import sys
from collections import Counter
from typing import Any, NamedTuple

from kernel_ext.kernel.steps.objects import kind_of, library, type_name

MOST_LISTED = 12


class Tally(NamedTuple):
    distinct: int
    singles: int  # how many of those occur once
    commonest: list[tuple[Any, int]]  # up to `MOST_LISTED`


class Measures(NamedTuple):
    missing: int
    bounds: tuple[Any, Any] | None = None
    mean: float | None = None
    tally: Tally | None = None


def is_slow(dtype: Any) -> bool:
    """Whether this is text or Python objects, which take far longer to measure than numbers."""
    match library(dtype):
        case "numpy" | "pandas":
            return dtype.kind in "OSTU" and dtype.name != "category"
        case "polars":
            return str(dtype.base_type()) in ("String", "Object")
    return False


def measure(column: Any, rows: list[int] | None) -> Measures:
    """Measure these rows of a series, an index or an array, or else all of them."""
    if library(column) == "polars":
        return _of_polars(column if rows is None else column.gather(rows))
    if library(column) == "numpy":
        return _of_numpy(column.ravel() if rows is None else column.flat[rows])
    # Asking either of these for its values would build them all, and keep them.
    if type_name(column) == "MultiIndex":
        return Measures(0)
    if type_name(column) == "RangeIndex":
        numpy = sys.modules["numpy"]
        places = numpy.arange(len(column)) if rows is None else numpy.array(rows)
        return _of_numpy(column.start + column.step * places)
    if column.dtype.name == "object":
        return measure(column.values, rows)
    return _of_pandas(column.array if rows is None else column.array.take(rows))


def _of_objects(values: list[Any]) -> Measures:
    """A library would hash and compare the values, which runs their code. So look at types."""
    present = [
        value
        for value in values
        if (value == value if type(value) is float else kind_of(value) != "missing")
    ]
    missing, types = len(values) - len(present), set(map(id, map(type, present)))
    if present and types <= {id(int), id(float)}:
        return Measures(missing, (min(present), max(present)), sum(present) / len(present))
    if present and types <= {id(str), id(bool)}:
        counts = Counter(present)
        singles = list(counts.values()).count(1)
        return Measures(missing, tally=Tally(len(counts), singles, counts.most_common(MOST_LISTED)))
    return Measures(missing)


def _of_numpy(values: Any, missing: int = 0) -> Measures:
    numpy, kind = sys.modules["numpy"], values.dtype.kind
    if kind in "OTU":
        return _of_objects(values.tolist())
    if kind == "b":
        true = int(numpy.count_nonzero(values))
        counts = numpy.array([true, len(values) - true])
        return Measures(missing, tally=_tally([True, False], counts))
    if kind in "fcmM" and (absent := numpy.isnan(values)).any():
        values, missing = values[~absent], missing + int(absent.sum())
    if kind not in "iufmM" or not len(values):
        return Measures(missing)
    if kind in "mM":
        return Measures(missing, (values.min(), values.max()))
    with numpy.errstate(all="ignore"):  # infinities of both signs have no mean
        mean = float(values.mean(dtype="float64"))
    return Measures(missing, (values.min().item(), values.max().item()), mean)


def _of_pandas(values: Any) -> Measures:
    dtype = values.dtype
    if dtype.name.startswith("Sparse"):
        return _of_numpy(values.to_dense())
    absent = values.isna()
    missing = int(absent.sum())
    present = values[~absent] if missing else values
    if not len(present):
        return Measures(missing)
    if dtype.name == "category":  # by code, since a category may be any object
        counts = sys.modules["numpy"].bincount(present.codes)
        return Measures(missing, tally=_tally(present.categories, counts))
    if dtype.kind in "biuf":
        return _of_numpy(present.to_numpy(dtype.numpy_dtype), missing)
    if dtype.type is str:
        counts = present.value_counts()
        return Measures(missing, tally=_tally(counts.index, counts.to_numpy("int64")))
    if dtype.kind in "mM":
        series = sys.modules["pandas"].Series(present)
        return Measures(missing, (series.min(), series.max()))
    return Measures(missing)


def _tally(labels: Any, counts: Any) -> Tally:
    """`counts` is a numpy array, with an entry for each label."""
    places = (-counts).argsort(kind="stable")[:MOST_LISTED].tolist()
    commonest = [(labels[place], int(counts[place])) for place in places if counts[place]]
    return Tally(int((counts > 0).sum()), int((counts == 1).sum()), commonest)


def _of_polars(column: Any) -> Measures:
    dtype = column.dtype
    name = str(dtype.base_type())
    if name == "Object":
        return _of_objects(column.to_list())
    present = column.drop_nulls().drop_nans() if dtype.is_float() else column.drop_nulls()
    missing = len(column) - len(present)
    if not len(present):
        return Measures(missing)
    if name in ("String", "Boolean", "Categorical", "Enum"):
        counts = present.alias("value").value_counts()
        order = {"by": ["count", "value"], "descending": [True, False]}
        commonest = counts.top_k(MOST_LISTED, by=order["by"], reverse=[False, True]).sort(**order)
        singles = int((counts["count"] == 1).sum())
        return Measures(missing, tally=Tally(len(counts), singles, commonest.rows()))
    if dtype.is_numeric():
        return Measures(missing, (present.min(), present.max()), present.cast(float).mean())
    return Measures(missing, (present.min(), present.max()) if dtype.is_temporal() else None)
