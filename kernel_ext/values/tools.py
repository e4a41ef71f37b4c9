"""The table of built-in tools: what the host, the kernel and the views all need to know of each.

The model's side of a tool is in `agent.tools`. A kernel's side is in `kernel.execution.tools`.
"""

from typing import NamedTuple

from kernel_ext.values.base import Json


class BuiltIn(NamedTuple):
    name: str
    read_only: bool = False  # such a call is not replayed, and cannot mend a failed step
    subject: str = ""  # the argument by which one line can describe a call
    in_small_tier: bool = False  # a tiny model calls the wrong tool when it is offered several


RUN_PYTHON = BuiltIn("run_python", in_small_tier=True)
INSPECT = BuiltIn("inspect", read_only=True, subject="name")
ASK_USER = BuiltIn("ask_user", read_only=True)
READ_FILE = BuiltIn("read_file", read_only=True, subject="path")
WRITE_FILE = BuiltIn("write_file", subject="path")
EDIT_FILE = BuiltIn("edit_file", subject="path")
DELEGATE = BuiltIn("delegate")
READ_CELLS = BuiltIn("read_cells", read_only=True)
EDIT_CELLS = BuiltIn("edit_cells")
RUN_CELLS = BuiltIn("run_cells")

# A user's tool may have one of these names, and then takes the place of ours.
CELL_TOOLS = READ_CELLS, EDIT_CELLS, RUN_CELLS
_ALL = RUN_PYTHON, INSPECT, ASK_USER, READ_FILE, WRITE_FILE, EDIT_FILE, DELEGATE, *CELL_TOOLS
BUILT_IN = {tool.name: tool for tool in _ALL}
READ_ONLY = {tool.name for tool in _ALL if tool.read_only}


def code_of(tool: str, arguments: Json) -> str | None:
    """Give the Python code that a call runs, if it runs any."""
    code = arguments.get("code") if tool == RUN_PYTHON.name else None
    return code if isinstance(code, str) else None
