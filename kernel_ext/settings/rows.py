"""Settings for `ask_many` and `%%agent --map`."""

from traitlets import Int

from kernel_ext.settings.base import Section


class Rows(Section):
    """Limits on a map: one request for each of many rows."""

    parallel = Int(64, min=1, help="The most requests at a time, unless you pass `parallel=`.")
    self_hosted_parallel = Int(
        4, min=1, help="`parallel` for the local model and other self-hosted ones."
    )
    preview_above = Int(
        200, min=0, help="A map that needs more requests than this first asks on a card."
    )
    max_rows = Int(1_000_000, min=1, help="The most rows that one map may have.")
    max_characters = Int(
        200_000_000, min=1, help="The most text that a map's different items may have together."
    )
