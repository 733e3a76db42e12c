"""Gives a support agent a job, and gathers what came of it on every side."""

import json
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Json = dict[str, Any]


class Build(NamedTuple):
    """A framework, and how it talks to its model."""

    framework: str
    api: str
    stream: bool

    def __str__(self) -> str:
        return f"{self.framework}-{self.api}-{'streamed' if self.stream else 'whole'}"


#: These do every job.
MAIN_BUILDS = [
    Build("langgraph", "chat", stream=False),
    Build("openai_agents", "responses", stream=True),
    Build("pydantic_ai", "anthropic", stream=True),
]
#: These too do the jobs whose outcome depends on the form of a reply.
ALL_BUILDS = [
    *MAIN_BUILDS,
    Build("langgraph", "responses", stream=True),
    Build("openai_agents", "chat", stream=True),
    Build("pydantic_ai", "responses", stream=False),
]


@dataclass
class Outcome:
    #: What the run returned, or else the exception that ended it.
    output: Any
    error: str | None
    #: What the model's host, the MCP server and the mail server received.
    requests: list[Json]
    crm_calls: list[Json]
    mails: list[Json]

    @property
    def answer(self) -> Any:
        assert self.error is None, self.error
        return self.output

    def model_saw(self, *texts: str) -> list[str]:
        """Those of the texts that are in a request, as they are or escaped as JSON inside its JSON."""
        sent = json.dumps([request["body"] for request in self.requests], ensure_ascii=False)
        return [text for text in texts if text in sent or json.dumps(json.dumps(text)[1:-1])[1:-1] in sent]


@dataclass
class Agent:
    """One replica. Its methods are the entry points of `frameworks.support`."""

    #: A running `python -m frameworks.support`.
    worker: "subprocess.Popen[str]"
    build: Build
    #: Gives the new entries in the journal of the server with this name.
    take: Callable[[str], list[Json]]
    env: Mapping[str, str] = field(default_factory=dict)

    def chat(self, text: str, thread: str, **options: bool) -> Outcome:
        return self._run("chat", [text, thread], options)

    def triage(self, text: str) -> Outcome:
        return self._run("triage", [text], {})

    def route(self, text: str, **options: bool) -> Outcome:
        return self._run("route", [text], options)

    def _run(self, entry: str, arguments: list[str], options: Mapping[str, bool]) -> Outcome:
        assert self.worker.stdin and self.worker.stdout
        framework, api, stream = self.build
        job = {"framework": framework, "entry": entry, "arguments": arguments, "env": dict(self.env)}
        print(json.dumps(job | {"options": {"api": api, "stream": stream, **options}}), file=self.worker.stdin)
        self.worker.stdin.flush()
        line = self.worker.stdout.readline()
        assert line, f"the agent exited: {self.worker.stderr.read() if self.worker.stderr else 'see its stderr'}"
        ended = json.loads(line)
        return Outcome(ended.get("output"), ended.get("error"), self.take("model"), self.take("crm"), self.take("mail"))
