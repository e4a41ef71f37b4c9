"""A plain frame that stands in for a subclass's or for Dask's, found without running their code.

The private names of pandas, polars and Dask that this takes are all here. If a release changes
one, there is no stand-in, and the object is described like any other.
"""

from __future__ import annotations

import sys
from typing import Any

from kernel_ext.kernel.steps.objects import attributes, known_base, library

_POLARS_DATA = ("_df", "_s", "_ldf")


def as_base(value: Any) -> Any:
    """Give the library's own frame or series over a subclass's data. Any other value is kept.

    The data is shared, so the result is only for reading.
    """
    base = known_base(value, ("frame", "series", "lazy"))
    if base is None or base is type(value):
        return value
    fields = attributes(value)
    plain: Any = object.__new__(base)
    if library(plain) == "polars":
        data = {name: fields[name] for name in _POLARS_DATA if name in fields}
        vars(plain).update(data)
        return plain if data else value
    if library(fields.get("_mgr")) != "pandas":
        return value
    sys.modules["pandas.core.generic"].NDFrame.__init__(plain, fields["_mgr"])
    vars(plain)["_name"] = fields.get("_name")
    return plain


def dask_meta(value: object) -> Any:
    """Give the empty frame or series in which Dask has noted the columns, or None."""
    if library(value) not in ("dask", "dask_expr", "dask_geopandas"):
        return None
    fields = attributes(value)
    return as_base(fields.get("_meta", attributes(fields.get("_expr")).get("_meta")))


def unresolved_plan(query: Any) -> Any:
    """Give a copy of a LazyFrame's plan, on which `collect_schema` is native code throughout."""
    return query._ldf.clone()
