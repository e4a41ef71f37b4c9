"""Running the agent's code in the notebook's kernel, with its output going to a transcript.

`kernel.steps` does the work. It is imported with the first step, to keep `%load_ext` quick.
"""

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.context.describe import glance
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.values.base import Json

if TYPE_CHECKING:
    from kernel_ext.kernel.steps.runner import StepRunner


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
    action: "Callable[[StepRunner], None]",
    transcript: Transcript,
    on_output: Callable[[], None],
) -> None:
    with interrupts.held():
        from kernel_ext.kernel.steps.authors import as_user
        from kernel_ext.kernel.steps.runner import StepRunner

        def emit(msg_type: str, content: Json) -> None:
            transcript.add(msg_type, content)
            as_user(on_output)

        with StepRunner(shell, emit, glance) as step:
            interrupts.allowing(lambda: action(step))
