"""Runs one session of the official Python MCP client, 1.x or 2.x. See `clients.programs.mcp_session`."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from typing import Any

import mcp
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

METHODS = {
    "tools/list": "list_tools",
    "tools/call": "call_tool",
    "resources/read": "read_resource",
    "prompts/get": "get_prompt",
}


def transport(server: str | list[str]) -> Any:
    if isinstance(server, list):
        return mcp.stdio_client(mcp.StdioServerParameters(command=server[0], args=server[1:]))
    return sse_client(server) if "/sse" in server else streamable_http_client(server)


async def connect(stack: AsyncExitStack, flavour: str, server: str | list[str]) -> Any:
    if flavour != "1":
        client = mcp.Client(transport(server), mode="auto" if flavour == "2026" else "legacy")
        await stack.enter_async_context(client)
        assert (client.protocol_version == "2026-07-28") == (flavour == "2026"), client.protocol_version
        return client
    read, write, *_ = await stack.enter_async_context(transport(server))
    session = await stack.enter_async_context(mcp.ClientSession(read, write))
    await session.initialize()
    return session


async def main() -> None:
    job = json.load(sys.stdin)
    outcomes = []
    async with AsyncExitStack() as stack:
        client = await connect(stack, job["flavour"], job["server"])
        for method, params in job["steps"]:
            try:
                result = await asyncio.wait_for(getattr(client, METHODS[method])(**params), 90)
                outcomes.append(result.model_dump(mode="json", by_alias=True, exclude_none=True))
            except Exception as failure:
                # The two major versions name this exception differently.
                if not hasattr(failure, "error"):
                    raise
                outcomes.append({"error": {"code": failure.error.code, "message": failure.error.message}})
    print(json.dumps(outcomes))


if __name__ == "__main__":
    asyncio.run(main())
