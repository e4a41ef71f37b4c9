"""Scripting children, and finding their kernels."""

from kernel_ext.testing import run_python

STATUSES = "[(child.status, child.error and child.error.kind) for child in run.children]"


def each_runs(code):
    return lambda seen: "Done." if seen.results else run_python(code)


def child_kernels(world):
    return world.host().children()
