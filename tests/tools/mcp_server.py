"""A real MCP server whose tools misbehave on request. Arguments: [TRANSPORT PORT_FILE [PORT]]."""

import os
import socket
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from starlette.responses import Response

KEY = "Bearer let-me-in-please"
server = MCPServer("sample")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
def crash(tally: str) -> None:
    with Path(tally).open("a") as file:
        file.write("called\n")
    print("out of memory", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
def stall(marker: str) -> None:
    Path(marker).touch()
    time.sleep(600)


@server.tool()
def effect(permit: str) -> None:
    time.sleep(0.005)
    with Path("effects").open("a") as file:
        print(permit, Path(permit).exists(), file=file)
    time.sleep(0.01)


def serve_http(transport, port_file, port=0):
    app = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        welcome = scope["type"] != "http" or (b"authorization", KEY.encode()) in scope["headers"]
        await (app if welcome else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", int(port)))
    Path(port_file).write_text(str(listener.getsockname()[1]))
    uvicorn.Server(uvicorn.Config(guarded, log_level="warning")).run([listener])


if sys.argv[1:]:
    serve_http(*sys.argv[1:])
else:
    server.run()
