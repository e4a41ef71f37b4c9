"""Turning a MIME bundle, the form in which IPython displays an object, into text or strict JSON."""

from __future__ import annotations

import base64
import math
import re
from typing import TYPE_CHECKING, Any

from kernel_ext.values.text import well_formed

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

Json: TypeAlias = "dict[str, Any]"
Emit: TypeAlias = "Callable[[str, Json], None]"  # takes an iopub message's type and content

PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

_BARE_REPR = re.compile(r"(<[\w.]+( object)?( at 0x\w+)?>)?")
_MARKUP = re.compile(r"<(style|script)\b.*?(?:</\1>|\Z)|<[^<>]*>", re.S)


def words(data: Json) -> str:
    """Say what a bundle holds, as well as text can."""
    plain = str(data.get("text/plain", ""))
    if chart := _chart(data):
        return chart
    if any(kind.startswith("image/") for kind in data):
        return f"[The user sees this figure: {plain or 'an image'}]"
    if not _BARE_REPR.fullmatch(plain):
        return plain
    for kind in ("text/markdown", "text/latex", "application/json"):
        if kind in data:
            return str(data[kind])
    page = without_markup(str(data.get("text/html", "")))
    return page or plain or f"[The user sees {', '.join(data) or 'nothing'}]"


def _chart(data: Json) -> str:
    if not any(kind == "text/html" or kind.startswith("application/vnd.") for kind in data):
        return ""
    from kernel_ext.outputs.charts import plotly, vega

    try:
        return plotly.describe(data) or vega.describe(data)
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return ""  # a bundle may hold anything under any type


def without_markup(page: str) -> str:
    import html  # its table of entities takes half a megabyte

    return " ".join(html.unescape(_MARKUP.sub(" ", page)).split())


def as_json(value: Any) -> Any:
    """Give a copy that strict JSON can hold. Libraries put NaN, bytes and arrays in bundles."""
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, dict):
        return {well_formed(str(key)): as_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [as_json(item) for item in value]
    if isinstance(value, (bytes, bytearray, memoryview)):
        return base64.b64encode(value).decode()
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return as_json(value.tolist())
    return as_json(value.isoformat() if hasattr(value, "isoformat") else str(value))
