"""Which tools a turn is offered."""

from collections.abc import Callable

from kernel_ext.agent.tools.base import Tool
from kernel_ext.agent.tools.builtin import FromKernel, GiveUp
from kernel_ext.host.plugins.registry import Registry
from kernel_ext.values.environment import Environment


async def gather_tools(
    registry: Registry,
    environment: Environment,
    note: Callable[[str], None],
    *,
    child: bool = False,
) -> dict[str, Tool]:
    """A child cannot delegate, and needs no notebook, so it gets none of the user's functions."""
    offered = [tool for tool in registry.tools if not (child and tool.nature == "delegation")]
    if child:
        offered.append(GiveUp())
    for toolbox in registry.toolboxes:
        offered += await toolbox(environment, note)
    if not child:
        offered += map(FromKernel, environment.tools)
    tools: dict[str, Tool] = {}
    for tool in offered:
        if tools.setdefault(tool.spec.name, tool) is not tool:
            note(f"Two tools are named `{tool.spec.name}`. The later one is left out.")
    return tools
