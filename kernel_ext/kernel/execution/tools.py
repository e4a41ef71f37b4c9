"""What each tool does in the notebook's kernel."""

from collections.abc import Callable
from typing import NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import interrupts, user_tools
from kernel_ext.kernel.context import inspect_name
from kernel_ext.kernel.execution.capture import run_code, run_function
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.values.base import Json
from kernel_ext.values.tools import INSPECT, RUN_PYTHON


class KernelCall(NamedTuple):
    shell: InteractiveShell
    tool: str
    arguments: Json
    transcript: Transcript  # takes the call's outputs
    on_output: Callable[[], None]
    statements: int | None  # a replay may run only so many


def _run_python(call: KernelCall) -> None:
    run_code(call.shell, call.arguments["code"], call.transcript, call.on_output, call.statements)


def _inspect(call: KernelCall) -> None:
    text = interrupts.allowing(lambda: inspect_name(call.shell.user_ns, call.arguments["name"]))
    call.transcript.add("stream", {"name": "stdout", "text": text})


def _user_tool(call: KernelCall) -> None:
    function = user_tools.bind(call.tool, call.arguments)
    run_function(call.shell, function, call.transcript, call.on_output)


RUNNERS = {RUN_PYTHON.name: _run_python, INSPECT.name: _inspect}


def run_tool(call: KernelCall) -> None:
    """Run a built-in tool, or else one of the user's. A mistake in the call is an `AgentError`."""
    RUNNERS.get(call.tool, _user_tool)(call)
