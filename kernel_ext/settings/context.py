"""Settings for what the model is told."""

from traitlets import Bool, Int

from kernel_ext.outputs.images import PIXELS
from kernel_ext.settings.base import Section


class Context(Section):
    """What the model learns about the notebook, and how much of it."""

    automatic = Bool(
        True,
        help="Send the notebook's outline, the cells that ran, the variables and the last error "
        "with each prompt.",
    )
    cell_outputs = Bool(
        True,
        help="Let the model read the outputs, tracebacks and images of your cells. "
        "With False it gets their source, and the name of any exception.",
    )
    outline_characters = Int(
        6000, min=0, help="How much of the notebook's outline comes with a prompt. 0 is none."
    )
    output_characters = Int(
        8000, min=100, help="How much of a tool's output the model gets. The middle is cut."
    )
    max_exchanges = Int(
        100,
        min=2,
        help="Past this many earlier turns, the oldest are condensed, even if all would fit.",
    )
    summaries = Bool(
        True,
        help="Have the model summarize the turns that are condensed. It takes one request.",
    )
    category_values = Int(
        12,
        min=0,
        help="A text column with at most this many different values has them sent with the "
        "variables. With 0, or with `cell_outputs` off, none are.",
    )
    briefing_characters = Int(
        6000, min=600, help="How much is said about cells, variables and the last error together."
    )
    max_variables = Int(
        30, min=1, help="How many variables are listed. Tables and recent ones come first."
    )
    mention_characters = Int(
        12000, min=1000, help="How much the `@` mentions of one prompt may add together."
    )
    instruction_characters = Int(
        8000, min=0, help="How much of the project's AGENTS.md files is sent. With 0 none is read."
    )
    image_pixels = Int(
        PIXELS, min=16, help="The longer side of an image as the model gets it, in pixels."
    )
