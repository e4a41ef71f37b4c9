"""A deliberate alias: release 0.1.0 pickled an `Outcome`'s parts by this path. Only for pickle."""

from kernel_ext.values.task import Draft, Note, Step
from kernel_ext.values.task import Task as Work

__all__ = ["Draft", "Note", "Step", "Work"]
