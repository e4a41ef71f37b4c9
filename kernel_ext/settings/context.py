"""Settings for what the model is told."""

from traitlets import Bool, Int

from kernel_ext.settings.base import Section


class Context(Section):
    """What the model learns about the notebook, and how much of it."""

    automatic = Bool(
        True, help="Send the cells that ran, the variables and the last error with each prompt."
    ).tag(config=True)
    output_characters = Int(
        8000, min=100, help="How much of a tool's output the model gets. The middle is cut."
    ).tag(config=True)
    max_exchanges = Int(
        100, min=2, help="Earlier exchanges after which the oldest are compacted, whatever fits."
    ).tag(config=True)
