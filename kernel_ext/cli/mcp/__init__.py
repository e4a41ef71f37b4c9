"""`jupyter agent mcp`: an MCP server for a kernel that the user has shared."""

import os
from importlib.util import find_spec

from kernel_ext.ipc.protocol import Target
from kernel_ext.system import installation
from kernel_ext.values.environment import AGENT_VARIABLE
from kernel_ext.values.errors import AgentError


def mcp(session: str | None) -> None:
    """Serve a kernel to another agent over MCP, after `%session share` in its notebook."""
    if not find_spec("mcp"):
        raise AgentError(installation.advice("agents"))
    import anyio

    from kernel_ext.cli.mcp.server import serve

    agent = os.environ.get(AGENT_VARIABLE, "") if session is None else ""
    anyio.run(serve, Target(agent, conversation=session))
