"""A server on the official Python SDK that knows nothing of events. Usage: python upstream.py [PORT] [mounted]"""

import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.applications import Starlette
from starlette.routing import Mount

server = MCPServer("upstream")
cancelled = anyio.Semaphore(0)


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
async def count(to: int, ctx: Context) -> str:
    """Counts, and reports each step as progress."""
    for step in range(1, to + 1):
        await ctx.report_progress(step, to)
    return "done"


@server.tool()
def whoami(ctx: Context) -> str:
    """Says what the gateway told this server of the caller."""
    headers = ctx.headers or {}
    return f"{headers.get('x-forwarded-user')}, {headers.get('authorization', 'no token')}"


@server.tool()
async def hang(ctx: Context) -> None:
    """Reports progress once, and then waits to be cancelled."""
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        cancelled.release()


@server.tool()
async def await_cancellation() -> str:
    """Returns once a call of `hang` has been cancelled."""
    await cancelled.acquire()
    return "cancelled"


@server.resource("status://current")
def current_status() -> str:
    """The text of the file that STATUS names."""
    return Path(os.environ["STATUS"]).read_text()


def mounted() -> Starlette:
    """As part of a larger app. Starlette then redirects /mcp to /mcp/."""
    routes = [Mount("/mcp", server.streamable_http_app(streamable_http_path="/"))]
    return Starlette(routes=routes, lifespan=lambda _: server.session_manager.run())


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 0
    if "mounted" in sys.argv:
        uvicorn.run(mounted(), port=port)
    else:
        server.run("streamable-http", port=port)
