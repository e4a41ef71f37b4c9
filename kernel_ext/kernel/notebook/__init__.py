"""What the model is told about the notebook: its cells, variables, files and instructions."""

from kernel_ext.kernel.notebook.describe import inspect_name
from kernel_ext.kernel.notebook.mentions import instructions, mentions
from kernel_ext.kernel.notebook.observer import Briefing, Observer
from kernel_ext.kernel.notebook.secrets import notebook_mask

__all__ = ["Briefing", "Observer", "inspect_name", "instructions", "mentions", "notebook_mask"]
