"""Describing arrays and frames by their contents, since their pickles show the memory's layout.

The libraries are taken from `sys.modules`. A value cannot belong to one that was never imported.
"""

import sys
from typing import Any

from kernel_ext.kernel.serialize.fingerprints.shape import Shape, of_bytes, of_mapping


def describe(value: Any) -> Shape | None:
    """Give None for a value that is no array, frame or index."""
    kind = type(value)
    if numpy := sys.modules.get("numpy"):
        if kind is numpy.ndarray:
            return Shape("ndarray", [_of_array(value)], mutable=True)
        if issubclass(kind, numpy.generic):
            return Shape("numpy scalar", [kind, _of_array(numpy.asarray(value))])
        if issubclass(kind, numpy.dtype):
            return Shape("dtype", [repr(value)])
    if pandas := sys.modules.get("pandas"):
        if issubclass(kind, pandas.DataFrame | pandas.Series):
            return _of_pandas_table(value)
        if issubclass(kind, pandas.Index):
            return _of_index(value)
        if issubclass(kind, pandas.api.extensions.ExtensionArray):
            return _of_extension_array(value)
    if polars := sys.modules.get("polars"):
        if kind is polars.DataFrame:
            return Shape("polars frame", [*value.shape, *value.get_columns()], mutable=True)
        if kind is polars.Series:
            return _of_polars_series(value)
    return None


def is_scalar(value: object) -> bool:
    """Tell one of pandas' timestamps, periods, intervals and offsets, which pickle plainly."""
    if not (pandas := sys.modules.get("pandas")):
        return False
    kinds = pandas.Timestamp, pandas.Timedelta, pandas.Period, pandas.Interval
    return value is pandas.NaT or isinstance(value, (*kinds, pandas.offsets.BaseOffset))


def _of_array(array: Any) -> Shape:
    numpy, dtype = sys.modules["numpy"], array.dtype
    if dtype.names:  # The padding between the fields holds arbitrary bytes.
        contents = Shape("fields", [_of_array(array[name]) for name in dtype.names])
    elif dtype.hasobject:
        contents = Shape("objects", array.ravel().tolist())
    elif dtype.char in "gG":  # A long double has padding too.
        contents = of_bytes("digits", array.astype(str).tobytes())
    elif dtype.kind == "f":  # The bits of a NaN depend on how it was computed.
        contents = of_bytes("floats", numpy.where(numpy.isnan(array), numpy.nan, array).tobytes())
    else:
        contents = of_bytes("bytes", array.tobytes())
    return Shape("array", [repr(dtype), array.shape, contents])


def _of_pandas_table(table: Any) -> Shape:
    columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
    # `_metadata` is where pandas has subclasses list their attributes. It has a series' name.
    extras = {name: getattr(table, name, None) for name in table._metadata}
    about = [of_mapping(extras), of_mapping(table.attrs), table.flags.allows_duplicate_labels]
    parts = [type(table), *about, *table.axes, *map(_of_column, columns)]
    return Shape("pandas table", parts, mutable=True)


def _of_index(index: Any) -> Shape:
    pandas = sys.modules["pandas"]
    contents: list[object]
    if isinstance(index, pandas.RangeIndex):
        contents = [index.start, index.stop, index.step]
    elif isinstance(index, pandas.MultiIndex):
        contents = [*index.levels, *map(_of_array, index.codes)]
    else:
        contents = [_of_column(index), getattr(index, "freq", None)]
    return Shape("index", [type(index), tuple(index.names), *contents])


def _of_column(column: Any) -> object:
    if isinstance(column.dtype, sys.modules["numpy"].dtype):
        return _of_array(column.to_numpy())
    return _of_extension_array(column.array) or column.array


def _of_extension_array(array: Any) -> Shape | None:
    pandas, dtype = sys.modules["pandas"], array.dtype
    if not type(array).__module__.startswith("pandas") or isinstance(dtype, pandas.SparseDtype):
        return None
    if isinstance(dtype, pandas.CategoricalDtype):
        return Shape("categorical", [dtype.categories, dtype.ordered, _of_array(array.codes)])
    if hasattr(array, "asi8"):  # It holds times, as integers.
        return Shape("times", [str(dtype), getattr(dtype, "tz", None), _of_array(array.asi8)])
    return Shape("extension array", [type(array), repr(dtype), *array.to_numpy(dtype=object)])


def _of_polars_series(series: Any) -> Shape:
    dtype = repr(series.dtype)
    # Python's times would lose nanoseconds, but a category's code depends on the kernel's past.
    values = series if "Categorical" in dtype else series.to_physical()
    return Shape("polars series", [series.name, dtype, *values.to_list()], mutable=True)
