"""What a test tells the servers to say, and what they tell it they heard. Plain data that travels as JSON."""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Any, Literal

Json = dict[str, Any]
#: A tool's name and its arguments. Those of a free-text tool, which only Responses has, are a string.
Call = tuple[str, Json | str]

#: The hosts under which the model of the coding agents answers.
PROVIDERS = ("api.anthropic.com", "api.openai.com", "chatgpt.com", "generativelanguage.googleapis.com")
#: That model's last words when it has taken every step of a job.
DONE = "The ticket is done."
#: In a step's command, stands for a line of a file.
LINE = "{line}"

#: In a turn's text and tool arguments, stands for the last text that the user sent, as the model received it.
INPUT = "{input}"


@dataclass
class Reply:
    """An HTTP reply. A body given as a list is streamed, one write for each item."""

    body: str | bytes | list[str | bytes] = ""
    status: int = 200
    content_type: str | None = "text/plain"
    headers: dict[str, str] = field(default_factory=dict)
    #: Compress with this Content-Encoding.
    coding: str | None = None
    #: Send the last item only once the gate of this name is opened.
    gate: str | None = None
    #: Seconds between items.
    pause: float = 0.0
    #: Break the connection after the last item instead of ending the body.
    abort: bool = False


@dataclass
class Turn:
    """One answer of a scripted model, rendered in whichever API it is asked through."""

    text: str = ""
    calls: Sequence[Call] = field(default_factory=list)
    thinking: str = ""
    signature: str = "c2lnbmF0dXJl"
    #: Characters in each streamed delta, or the offsets at which to cut.
    split: int | list[int] = 8
    #: Bytes in each write, regardless of where events end. By default, each event is one write.
    chunk: int | None = None
    #: Hold the stream after its first text delta until the gate of this name is opened.
    gate: str | None = None
    #: Goes into the ids of the message and its calls. Agents merge or drop those whose ids repeat.
    id: str = ""


@dataclass
class Step:
    """One call of a coding agent's model. All that it knows of a file is what it last read in the conversation.

    | `action` | The call |
    | --- | --- |
    | `read`, `read numbered` | reads `path`; the second with a number before each line |
    | `write` | writes all of `source`, or else of `path`, to `path`, with `new` for `old` |
    | `edit` | replaces the whole line of `path` that holds `old`, with `new` for `old` |
    | `quote` | writes the line of the prompt that holds `old` to `path` |
    | `create` | writes `new` to `path` |
    | `run` | runs the command `new`, in which `LINE` is the line of `source` that holds `old` |
    """

    action: Literal["read", "read numbered", "write", "edit", "quote", "create", "run"]
    path: str = ""
    old: str = ""
    new: str = ""
    source: str = ""


@dataclass
class Job:
    """What a coding agent's model does once the user names the job."""

    toolset: str
    folder: str
    steps: list[Step]
    #: Accept Codex's WebSocket while this is the newest job. Without one it uses HTTP.
    websocket: bool = False


@dataclass
class McpScript:
    """What an MCP server offers. Left empty, it has the tools of `upstreams.mcp.server.TOOLS`."""

    tools: list[Json] | None = None
    instructions: str | None = None
    #: Results by tool name or by method. One with the key `error` is sent as a JSON-RPC error.
    results: dict[str, Json] = field(default_factory=dict)
    #: Answer a POST with an event stream instead of JSON.
    sse: bool = False


@dataclass
class Received:
    """A request, WebSocket message, gRPC message or TCP read, as it arrived."""

    method: str
    path: str
    headers: dict[str, str] = field(default_factory=dict)
    #: The body with its Content-Encoding undone.
    body: bytes = b""
    #: The body as it was on the wire, if that differs.
    encoded: bytes | None = None
    http_version: str = ""
    tls: bool = False
    client_port: int = 0
    #: The peer went away before the reply was complete.
    abandoned: bool = False

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def holds(self, text: str) -> bool:
        """Whether the text is in the path, a header or the body."""
        return text in f"{self.path} {self.headers} {self.text}"

    def json(self) -> Any:
        return json.loads(self.body)


def dumps(value: object) -> bytes:
    return json.dumps(value, default=_encode).encode()


def loads(data: bytes) -> Any:
    return json.loads(data, object_hook=lambda o: base64.b64decode(o["$bytes"]) if "$bytes" in o else o)


def _encode(value: object) -> object:
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    raise TypeError(f"cannot send a {type(value).__name__}")
