"""Which tools a model is offered, and in which words."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kernel_ext.agent.tools.base import Tool
from kernel_ext.agent.tools.builtin import Inspect, RunPython
from kernel_ext.agent.tools.cells import EditCells, ReadCells, RunCells
from kernel_ext.providers.provider import Room
from kernel_ext.settings.context import Context
from kernel_ext.values.messages import ToolSpec
from kernel_ext.values.tools import BUILT_IN

# What a shared kernel offers.
LENT: dict[str, Tool] = {
    tool.spec.name: tool for tool in (RunPython(), Inspect(), ReadCells(), EditCells(), RunCells())
}
_FULL_TIER_ONLY = {tool.name for tool in BUILT_IN.values() if not tool.in_small_tier}


def offer(tools: Iterable[Tool], room: Room, limits: Context, *, child: bool) -> Iterator[ToolSpec]:
    for tool in tools if room.tools else ():
        if room.tier == "small":
            if tool.spec.name not in _FULL_TIER_ONLY:
                yield tool.spec
        elif isinstance(tool, RunPython):
            yield replace(tool.spec, description=tool.in_full(limits, child=child))
        else:
            yield tool.spec


def in_full(tools: Iterable[Tool], limits: Context, *, child: bool = False) -> tuple[ToolSpec, ...]:
    """Give them all, as for an outside agent, whose model is not ours to know."""
    return tuple(offer(tools, Room(0), limits, child=child))
