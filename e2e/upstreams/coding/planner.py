"""Chooses the model's next turn from a job and the conversation."""

import uuid
from collections.abc import Mapping
from pathlib import PurePosixPath

from ..script import DONE, LINE, Call, Job, Step, Turn
from .history import History, ToolUse
from .toolsets import TOOLSETS


class _NotSeenError(Exception):
    """The conversation lacks what a step needs."""


def next_turn(jobs: Mapping[str, Job], history: History) -> Turn:
    """The job is the one that the user named last. Requests with no tools, such as for a title, use up no step."""
    turn = Turn(id=uuid.uuid4().hex[:12], split=24)
    job, taken = None, 0
    for entry in history.entries:
        if isinstance(entry, ToolUse):
            taken += 1
        elif named := next((job for name, job in jobs.items() if name in entry), None):
            job, taken = named, (taken if named is job else 0)
    if job is None or not history.tools:
        turn.text = "A small change"
    elif taken >= len(job.steps):
        turn.text = DONE
    else:
        try:
            turn.calls = [call_for(job, job.steps[taken], history)]
            turn.thinking = "On to the next step."
        except _NotSeenError as missing:
            turn.text = f"I gave up at step {taken + 1}: {missing}"
    return turn


def call_for(job: Job, step: Step, history: History) -> Call:
    tools = TOOLSETS[job.toolset]
    path = str(PurePosixPath(job.folder, step.path))
    match step.action:
        case "read":
            return tools.read(path)
        case "read numbered":
            return tools.read_numbered(path)
        case "write":
            content = seen(job, step.source or step.path, history)
            _line_with(step.old, content)
            return tools.write(path, content.replace(step.old, step.new))
        case "edit":
            line = _line_with(step.old, seen(job, step.path, history))
            return tools.edit(path, line, line.replace(step.old, step.new))
        case "quote":
            return tools.write(path, _line_with(step.old, "\n".join(history.texts)) + "\n")
        case "create":
            return tools.write(path, step.new)
        case "run":
            line = _line_with(step.old, seen(job, step.source, history)) if step.source else ""
            return tools.shell(step.new.replace(LINE, line))


def seen(job: Job, name: str, history: History) -> str:
    """A file as the model last read it."""
    tools = TOOLSETS[job.toolset]
    path = str(PurePosixPath(job.folder, name))
    for use in reversed(history.uses):
        try:
            if use.call == tools.read(path):
                return tools.content(use.result)
            if use.call == tools.read_numbered(path):
                return tools.numbered_content(use.result)
        except (ValueError, KeyError) as error:
            raise _NotSeenError(f"reading {name} gave {use.result!r}") from error
    raise _NotSeenError(f"I have not read {name}")


def _line_with(part: str, text: str) -> str:
    for line in text.splitlines():
        if part in line:
            return line
    raise _NotSeenError(f"{part!r} is not in {text[-500:]!r}")
