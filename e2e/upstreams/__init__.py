"""Test servers that stand where an agent's real upstreams would, on loopback or in a cluster.

`python -m upstreams` starts them all; `upstreams.control.Control` scripts them and reads what they received.

| Path or port | Serves |
| --- | --- |
| `/reply/NAME` | a scripted `Reply` |
| `.../chat/completions`, `.../responses`, `.../messages`, `.../models/M:generateContent` | a model's scripted `Turn`s |
| a model provider's own host name | the model of real coding agents, which does a `Job` |
| `/mcp[/NAME]`, `/sse[/NAME]` | an MCP server over Streamable HTTP, and over the 2024-11-05 transport |
| any WebSocket | echoes each message |
| `/git/project.git`, `/simple/` | a git repository and a Python package index |
| `/bytes/N` | N bytes of binary data, streamed |
| any other path | echoes the body with its Content-Type |
| the gRPC ports | `outrider.test.Echo`, with the methods `Unary`, `Stream` and `Fail` |
| the TCP port | greets as a mail server does, then echoes |

`upstreams.inline` is one more server, in the test's own process. The other APIs in `upstreams.models` answer there.
"""
