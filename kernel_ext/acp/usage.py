"""Reading what an agent says that a prompt has used."""

from kernel_ext.settings.agents import OPENCODE
from kernel_ext.values.base import dig
from kernel_ext.values.messages import Usage


def usage_of(agent: str, counts: object, cost: float, tool_calls: int) -> Usage:
    """A cost of 0 is taken as unknown, since agents give it for a model that has no price."""

    def count(name: str) -> int:
        return max(number, 0) if isinstance(number := dig(counts, f"{name}Tokens"), int) else 0

    read = count("input") + count("cachedRead") + count("cachedWrite")
    written = max(count("output"), count("total") - read)  # some count thoughts apart
    is_partial = agent == OPENCODE and tool_calls > 0  # it counts only its last request
    return Usage(read, written, count("cachedRead"), cost or None, estimated=is_partial)
