"""A server on the official Python MCP SDK, which prints each tool that it runs. Usage: mcp_server.py PORT"""

import sys
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from pydantic import Field

server = MCPServer("python-sdk", log_level="ERROR")


@server.tool()
def echo(text: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Text"})] = "") -> str:
    """Returns the text, which clients mirror in a header."""
    print("ran echo", text, flush=True)
    return text


@server.tool()
def delete_file() -> str:
    """Deletes a file."""
    print("ran delete_file", flush=True)
    return "deleted"


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), stateless_http=True, json_response=True)
