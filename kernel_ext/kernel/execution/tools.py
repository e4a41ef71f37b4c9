"""What each tool does in the notebook's kernel, with its output going to a transcript."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import interrupts, user_tools
from kernel_ext.values.base import Json
from kernel_ext.values.tools import CELL_TOOLS, INSPECT, RUN_PYTHON

if TYPE_CHECKING:
    from kernel_ext.kernel.steps.runner import StepRunner
    from kernel_ext.outputs.transcript import Transcript


class KernelCall(NamedTuple):
    shell: InteractiveShell
    tool: str
    arguments: Json
    transcript: Transcript  # takes the call's outputs
    on_output: Callable[[], None]
    statements: int | None  # in a replay, how many top-level statements to run


def _run_python(call: KernelCall) -> None:
    run_code(call.shell, call.arguments["code"], call.transcript, call.on_output, call.statements)


def _inspect(call: KernelCall) -> None:
    from kernel_ext.kernel.context.describe import inspect_name

    text = interrupts.allowing(lambda: inspect_name(call.shell.user_ns, call.arguments["name"]))
    call.transcript.add("stream", {"name": "stdout", "text": text})


def _user_tool(call: KernelCall) -> None:
    function = user_tools.bind(call.tool, call.arguments)
    run_function(call.shell, function, call.transcript, call.on_output)


RUNNERS = {RUN_PYTHON.name: _run_python, INSPECT.name: _inspect}


def is_cell_tool(name: str) -> bool:
    """Whether this is one of the tools in `execution.cells`, and not the user's of that name."""
    own = (tool.spec.name for tool in user_tools.declared())
    return any(name == tool.name for tool in CELL_TOOLS) and name not in own


def run_tool(call: KernelCall) -> None:
    """Run a built-in tool, or else one of the user's. A mistake in the call is an `AgentError`."""
    RUNNERS.get(call.tool, _user_tool)(call)


def run_code(
    shell: InteractiveShell,
    code: str,
    transcript: Transcript,
    on_output: Callable[[], None],
    statements: int | None = None,
) -> None:
    """Run IPython code as a cell, or only its first so many top-level `statements`.

    Only an interrupt is raised. `on_output` is called often, from any thread, and must be quick.
    """
    _run(shell, lambda step: step.run_code(code, statements), transcript, on_output)


def run_function(
    shell: InteractiveShell,
    function: Callable[[], object],
    transcript: Transcript,
    on_output: Callable[[], None],
) -> None:
    """Call a function as `run_code` runs code. What it returns is its last output."""
    _run(shell, lambda step: step.run_function(function), transcript, on_output)


def top_level_statements(shell: InteractiveShell, code: str) -> list[ast.stmt]:
    """Give the statements that `run_code` counts, or none if the code cannot be parsed.

    Magics have become calls, and line numbers are those of `shell.transform_cell(code)`.
    """
    try:
        return list(shell.transform_ast(shell.compile.ast_parse(shell.transform_cell(code))).body)
    except Exception:  # a transformer may reject code with any error
        return []


def _run(
    shell: InteractiveShell,
    action: Callable[[StepRunner], None],
    transcript: Transcript,
    on_output: Callable[[], None],
) -> None:
    with interrupts.held():
        # Imported with the first step, to keep `%load_ext` quick.
        from kernel_ext.kernel.context.describe import glance
        from kernel_ext.kernel.steps.authors import as_user
        from kernel_ext.kernel.steps.runner import StepRunner

        def emit(msg_type: str, content: Json) -> None:
            transcript.add(msg_type, content)
            as_user(on_output)

        with StepRunner(shell, emit, glance) as step:
            interrupts.allowing(lambda: action(step))
