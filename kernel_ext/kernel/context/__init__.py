"""What the model is told about the notebook: its cells, variables, files and instructions."""

from kernel_ext.kernel.context.describe import inspect_name
from kernel_ext.kernel.context.instructions import instructions
from kernel_ext.kernel.context.mentions import Added, mentions
from kernel_ext.kernel.context.observer import Briefing, Observer

__all__ = ["Added", "Briefing", "Observer", "inspect_name", "instructions", "mentions"]
