"""A toy outside agent for the tutorial. It has no model: it runs what stands between backticks.

With no arguments it speaks the Agent Client Protocol. Given code, it plays an agent in a
terminal, and runs that in a shared kernel.
"""

import asyncio
import os
import re
import sys

import acp
from acp.schema import AgentMessageChunk, TextContentBlock
from mcp import Client, StdioServerParameters, types


async def run_in_kernel(code, command, arguments, variables):
    server = StdioServerParameters(command=command, args=arguments, env=variables)
    async with Client(server, client_info=types.Implementation(name="toy", version="1")) as kernel:
        return (await kernel.call_tool("run_python", {"code": code})).content[0].text


class ToyAgent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, mcp_servers, **_):
        (self.server,) = mcp_servers
        return acp.NewSessionResponse(session_id="toy")

    async def prompt(self, prompt, session_id, **_):
        request = prompt[0].text.splitlines()[-1]
        if not (code := re.search("`(.+)`", request)):
            raise acp.RequestError(-32603, "You have reached your usage limit.")
        variables = {each.name: each.value for each in self.server.env}
        result = await run_in_kernel(code[1], self.server.command, self.server.args, variables)
        text = TextContentBlock(type="text", text=f"The kernel says {result}.")
        answer = AgentMessageChunk(session_update="agent_message_chunk", content=text)
        await self.client.session_update(session_id=session_id, update=answer)
        return acp.PromptResponse(stop_reason="end_turn")


if sys.argv[1:]:
    server = sys.executable, ["-m", "kernel_ext.cli", "mcp"], dict(os.environ)
    print(asyncio.run(run_in_kernel(sys.argv[1], *server)))
else:
    asyncio.run(acp.run_agent(ToyAgent()))
