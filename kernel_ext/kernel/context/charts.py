"""A variable that holds a Plotly figure, read from its fields so that none of its code runs."""

from typing import Any

from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps import objects
from kernel_ext.kernel.steps.objects import attributes, kind_of, type_name
from kernel_ext.outputs.charts import plotly

_MOST_VALUES = 1_000_000  # in one array


def plotly_figure(value: object, preview: Preview, room: int) -> str:
    """Give nothing for any other of Plotly's objects."""
    fields = attributes(value)
    if type(fields.get("_data")) is not list:
        return ""
    figure = {"data": fields["_data"], "layout": fields.get("_layout")}
    return preview.cut(plotly.in_words(_plain(figure)), room)


def _plain(value: Any) -> Any:
    match kind_of(value):
        case "mapping":
            return {key: _plain(item) for key, item in value.items() if type(key) is str}
        case "collection":
            return list(map(_plain, value))
        case "array" if value.size > _MOST_VALUES:
            return [f"{value.size:,} values, not read"]
        case "array":
            return _plain((value.astype(str) if value.dtype.kind == "M" else value).tolist())
        case "number" | "text" | "missing":
            return value
        case "plain" | "moment":
            return objects.Preview()(value)
    return f"<{type_name(value)}>"
