"""Answers MCP messages, whatever carries them. It checks nothing, so whatever reaches it runs."""

from typing import Any

from ..script import Json, McpScript

STATELESS = "2026-07-28"
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", STATELESS]

_INFO = {"name": "upstream", "version": "1.0"}
_CAPABILITIES: Json = {"tools": {}, "resources": {}, "prompts": {}}


def tool(name: str, description: str, *arguments: str) -> Json:
    properties = {argument: {"type": "string"} for argument in arguments}
    return {"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}}


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": False}


#: `echo` returns its text; any other tool returns `ran NAME`.
TOOLS = [
    tool("echo", "Returns the text.", "text"),
    tool("read_file", "Reads a file.", "path"),
    tool("write_file", "Writes a file.", "path", "content"),
    tool("delete_file", "Deletes a file.", "path"),
    tool("run_command", "Runs a command.", "command"),
]


def answer(script: McpScript, message: Any) -> Json | list[Any] | None:
    """The reply to a message or a batch, if it calls for one."""
    if isinstance(message, list):
        return [reply for item in message if (reply := answer(script, item))] or None
    if "id" not in message or "method" not in message:
        return None
    method, params = message["method"], message.get("params") or {}
    scripted = script.results.get(params.get("name", "") if method == "tools/call" else method)
    result = scripted or _result(script, method, params)
    envelope = {"jsonrpc": "2.0", "id": message["id"]}
    if "error" in result:
        return envelope | {"error": result["error"]}
    if params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion") == STATELESS:
        cacheable = method.endswith(("/list", "/read", "/discover"))
        result = {"resultType": "complete"} | ({"ttlMs": 0, "cacheScope": "private"} if cacheable else {}) | result
    return envelope | {"result": result}


def _result(script: McpScript, method: str, params: Json) -> Json:
    about: Json = {"capabilities": _CAPABILITIES, "serverInfo": _INFO}
    if script.instructions:
        about["instructions"] = script.instructions
    name = params.get("name")
    results: dict[str, Json] = {
        "initialize": about | {"protocolVersion": params.get("protocolVersion")},
        "server/discover": about | {"supportedVersions": REVISIONS},
        "ping": {},
        "tools/list": {"tools": TOOLS if script.tools is None else script.tools},
        "tools/call": text_result(params.get("arguments", {}).get("text", "") if name == "echo" else f"ran {name}"),
        "resources/list": {"resources": [{"uri": "file:///workspace/notes.txt", "name": "notes"}]},
        "resources/read": {"contents": [{"uri": params.get("uri"), "text": "Some notes."}]},
        "prompts/list": {"prompts": [{"name": "review"}]},
        "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": "The change is small."}}]},
    }
    return results.get(method, {"error": {"code": -32601, "message": "Method not found"}})
