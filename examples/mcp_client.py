"""Calls an MCP server, whose invocations then appear below this run in `sfa-log tree last`.

It needs `pip install mcp`. With the argument `serve`, this file is the server.
"""

import asyncio
import sys

import mcp
from mcp.server import MCPServer

import sfa_logging


def serve():
    sfa_logging.configure(agent="calculator")
    server = MCPServer("calculator")

    @server.tool()
    def add(a: int, b: int) -> int:
        with sfa_logging.invocation({"a": a, "b": b}) as call:
            call.set_output(a + b)
            return a + b

    server.run()


async def ask():
    sfa_logging.configure(agent="accountant")
    # MCP's client starts a server with almost no variables, so pass ours on.
    environment = sfa_logging.current_run().child_env()
    ours = {name: value for name, value in environment.items() if name.startswith("SFA_")}
    command = mcp.StdioServerParameters(command=sys.executable, args=[__file__, "serve"], env=ours)
    async with mcp.Client(command) as calculator:
        await calculator.call_tool("add", {"a": 1, "b": 2})


if sys.argv[1:] == ["serve"]:
    serve()
else:
    asyncio.run(ask())
