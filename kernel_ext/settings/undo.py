"""Settings for undo."""

from traitlets import Int

from kernel_ext.settings.base import Section


class Undo(Section):
    """What the kernel keeps of your variables, so that a turn can be taken back."""

    max_bytes = Int(
        2**31,
        min=0,
        help="The most that is kept for all turns together, and the most that one step may copy. "
        "It is never more than a third of the free memory.",
    )
    turns = Int(
        10,
        min=0,
        help="How many of the latest turns that changed variables can be undone. "
        "With 0, changes to variables are neither shown nor kept.",
    )
