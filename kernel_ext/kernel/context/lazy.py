"""The columns of a polars LazyFrame, found without computing it.

polars works them out from the query. That may read the start of the files that it scans, or try
out a Python function in it. So it is done only on request, against a deadline, and with every
such function refused.
"""

import gc
import sys
import threading
from types import FrameType
from typing import Any

from kernel_ext.kernel.context import tables
from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps.frames import unresolved_plan
from kernel_ext.kernel.steps.objects import type_name

_SECONDS = 3
_BUILDS_DTYPES = ("polars.datatypes.", "polars._utils.wrap", "polars.series.")


def columns(name: str, query: Any, preview: Preview, room: int) -> str:
    lookup = _Lookup(unresolved_plan(query))
    collects = gc.isenabled()
    gc.disable()  # or a finalizer of the user's could fall due on that thread, and be refused
    try:
        lookup.start()
        lookup.join(_SECONDS)
    finally:
        if collects:
            gc.enable()
    if (schema := lookup.schema) is not None and not lookup.refused:
        typed = tables.typed_columns(schema.items(), len(schema), preview, room)
        return f"{typed}\nIts rows and values take run_python."
    why = "they depend on a Python function in the query" if lookup.refused else lookup.failure
    return (
        f"Its columns are not known, as {preview.cut(why, 300)}. "
        f"Use run_python: `{name}.collect_schema()`."
    )


class _Lookup(threading.Thread):
    """Asks polars for a schema, and lets it call no Python but that which builds its dtypes."""

    def __init__(self, plan: Any) -> None:
        super().__init__(name="kernel-ext schema", daemon=True)
        self._plan = plan
        self.schema: dict[str, Any] | None = None
        self.refused = False
        self.failure = f"its sources did not answer in {_SECONDS} seconds"

    def run(self) -> None:
        try:
            self.schema = self._resolve()
        except BaseException as error:  # a panic in polars is no `Exception`
            reason = str(error).partition("\n")[0].rstrip(".")
            self.failure = f"polars raised {type_name(error)}: {reason}"

    def _resolve(self) -> Any:
        sys.settrace(self._guard)
        try:
            return self._plan.collect_schema()
        finally:
            sys.setprofile(None)
            sys.settrace(None)

    def _guard(self, frame: FrameType, event: str, _: object) -> None:
        caller = frame.f_back
        if event != "call" or caller is None or caller.f_code is not _Lookup._resolve.__code__:
            return
        if not str(frame.f_globals.get("__name__")).startswith(_BUILDS_DTYPES):
            # Python removes a hook that raises, and polars may try again. So there are two hooks,
            # and each puts the other back.
            sys.settrace(self._guard)
            sys.setprofile(self._guard)
            self.refused = True
            raise RuntimeError("A query's functions are not run to describe it.")
