"""The MCP side of `jupyter agent mcp`."""

import itertools
from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from kernel_ext.agent.prompts import KERNEL_SERVER
from kernel_ext.cli.mcp.borrower import Borrower
from kernel_ext.ipc.protocol import Target
from kernel_ext.values.messages import Result, ToolSpec
from kernel_ext.values.release import RELEASE
from kernel_ext.values.tools import READ_ONLY

Context = ServerRequestContext[Any]

_PROGRESS_SECONDS = 10  # some clients wait for as long as they hear of progress


async def serve(target: Target) -> None:
    borrower = Borrower(target)

    async def list_tools(context: Context, parameters: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(spec) for spec in await borrower.tools()])

    async def call_tool(
        context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        hello = context.session.client_params
        client = hello.client_info.name if hello else "An MCP client"
        async with anyio.create_task_group() as group:
            group.start_soon(_keep_client_waiting, context)
            result = await borrower.use(call.name, call.arguments or {}, client)
            group.cancel_scope.cancel()
        return _result(result)

    server: Server[Any] = Server(
        "kernel-ext",
        version=RELEASE,
        instructions=KERNEL_SERVER,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    await borrower.tools()  # the kernel that is shared by now is the one that is meant
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _keep_client_waiting(context: Context) -> None:
    for beat in itertools.count(1):
        await anyio.sleep(_PROGRESS_SECONDS)
        await context.session.report_progress(beat, message="Waiting for the notebook")


def _tool(spec: ToolSpec) -> types.Tool:
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=spec.parameters,
        annotations=types.ToolAnnotations(read_only_hint=spec.name in READ_ONLY),
        _meta={"anthropic/alwaysLoad": True},  # or Claude has to search for it first
    )


def _result(result: Result) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=result.text or "[No output.]")]
    content += (types.ImageContent(data=i.data, mime_type=i.media_type) for i in result.images)
    return types.CallToolResult(content=content, is_error=result.is_error)
