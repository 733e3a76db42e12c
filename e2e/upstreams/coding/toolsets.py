"""How to ask each agent to run, read, write and edit, and how to find a file's text in its answer."""

import json
import re
import shlex
from abc import ABC, abstractmethod

from ..script import Call


class Toolset(ABC):
    @abstractmethod
    def shell(self, command: str) -> Call: ...

    @abstractmethod
    def write(self, path: str, content: str) -> Call: ...

    @abstractmethod
    def edit(self, path: str, old_line: str, new_line: str) -> Call: ...

    def read(self, path: str) -> Call:
        return self.shell(f"cat {shlex.quote(path)}")

    def read_numbered(self, path: str) -> Call:
        return self.shell(f"cat -n {shlex.quote(path)}")

    def content(self, result: str) -> str:
        """The file in the result of `read`."""
        return result

    def numbered_content(self, result: str) -> str:
        """The file in the result of `read_numbered`."""
        return _without_numbers(result, "\t")


class ClaudeCode(Toolset):
    def shell(self, command: str) -> Call:
        return "Bash", {"command": command}

    def write(self, path: str, content: str) -> Call:
        return "Write", {"file_path": path, "content": content}

    def edit(self, path: str, old_line: str, new_line: str) -> Call:
        return "Edit", {"file_path": path, "old_string": old_line, "new_string": new_line}

    def read(self, path: str) -> Call:
        return "Read", {"file_path": path}

    def content(self, result: str) -> str:
        return _without_numbers(result, "\t")

    read_numbered = read


class GeminiCli(Toolset):
    def shell(self, command: str) -> Call:
        return "run_shell_command", {"command": command}

    def write(self, path: str, content: str) -> Call:
        return "write_file", {"file_path": path, "content": content}

    def edit(self, path: str, old_line: str, new_line: str) -> Call:
        change = {"old_string": old_line, "new_string": new_line, "instruction": "Change this line."}
        return "replace", {"file_path": path, **change}

    def read(self, path: str) -> Call:
        return "read_file", {"file_path": path}

    def numbered_content(self, result: str) -> str:
        return super().numbered_content(result.replace("Output: ", "", 1))


class Opencode(Toolset):
    def shell(self, command: str) -> Call:
        return "bash", {"command": command, "description": "Runs a command"}

    def write(self, path: str, content: str) -> Call:
        return "write", {"filePath": path, "content": content}

    def edit(self, path: str, old_line: str, new_line: str) -> Call:
        return "edit", {"filePath": path, "oldString": old_line, "newString": new_line}

    def read(self, path: str) -> Call:
        return "read", {"filePath": path}

    def content(self, result: str) -> str:
        return _without_numbers(result, ": ")

    read_numbered = read
    numbered_content = content


class Codex(Toolset):
    def shell(self, command: str) -> Call:
        return "exec_command", {"cmd": command}

    def patch(self, lines: list[str]) -> Call:
        return "apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch"])

    def write(self, path: str, content: str) -> Call:
        return self.patch([f"*** Add File: {path}", *(f"+{line}" for line in content.splitlines())])

    def edit(self, path: str, old_line: str, new_line: str) -> Call:
        return self.patch([f"*** Update File: {path}", "@@", f"-{old_line}", f"+{new_line}"])

    def content(self, result: str) -> str:
        return result.partition("Output:\n")[2]

    def numbered_content(self, result: str) -> str:
        return super().numbered_content(self.content(result))


class CodexScripts(Codex):
    """Codex's default model has one tool, whose JavaScript calls the others."""

    def shell(self, command: str) -> Call:
        return _script(super().shell(command))

    def patch(self, lines: list[str]) -> Call:
        return _script(super().patch(lines))

    def content(self, result: str) -> str:
        return str(json.loads(super().content(result))["output"])


TOOLSETS: dict[str, Toolset] = {
    "claude-code": ClaudeCode(),
    "codex": Codex(),
    "codex-scripts": CodexScripts(),
    "gemini-cli": GeminiCli(),
    "opencode": Opencode(),
}


def _script(call: Call) -> Call:
    name, arguments = call
    return "exec", f"text(await tools.{name}({json.dumps(arguments)}));"


def _without_numbers(result: str, separator: str) -> str:
    lines = re.findall(rf"^ *\d+{separator}(.*)$", result, re.MULTILINE)
    return "\n".join(lines).rstrip("\n") + "\n"
