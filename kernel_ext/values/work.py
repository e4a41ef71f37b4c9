"""The path by which release 0.1.0 pickled the parts of an `Outcome`. Only `pickle` imports this."""

from kernel_ext.values.task import Draft, Note, Step
from kernel_ext.values.task import Task as Work

__all__ = ["Draft", "Note", "Step", "Work"]
