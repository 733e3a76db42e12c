"""A whole agent: it asks a model, runs the tools that the model calls on an MCP server, and reports back to it.

Usage: MODEL_URL MODEL MCP_URL. It prints the conversation as JSON.
"""

import asyncio
import json
import sys
from typing import Any

import anthropic
from mcp import Client


async def converse(model_url: str, model: str, mcp_url: str) -> list[Any]:
    assistant = anthropic.AsyncAnthropic(base_url=model_url, api_key="none", max_retries=0)
    messages: list[Any] = [{"role": "user", "content": "Tidy up the workspace."}]
    async with Client(mcp_url) as server:
        listed = (await server.list_tools()).tools
        tools: list[Any] = [{"name": tool.name, "input_schema": tool.input_schema} for tool in listed]
        for _ in range(10):
            async with assistant.messages.stream(model=model, max_tokens=99, messages=messages, tools=tools) as stream:
                reply = await stream.get_final_message()
            messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
            results = []
            for block in reply.content:
                if block.type == "tool_use":
                    outcome = await server.call_tool(block.name, block.input)
                    text = " ".join(part.text for part in outcome.content if part.type == "text")
                    results.append({"type": "tool_result", "tool_use_id": block.id, "content": text})
            if "Done" in json.dumps(messages[-1]):
                break
            messages.append({"role": "user", "content": results or "Go on."})
    return messages


if __name__ == "__main__":
    print(json.dumps(asyncio.run(converse(*sys.argv[1:]))))
