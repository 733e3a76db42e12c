"""Gives an agent a job, on this machine or in a pod, and collects what the model got."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from coding_agents.agents import Agent
from harness.isolation import PUBLIC_ADDRESS, Isolation, isolated
from harness.programs import CACHE, Result, Unavailable
from upstreams.coding import history
from upstreams.control import Control, LocalUpstreams, on_loopback
from upstreams.script import DONE, PROVIDERS, Job, Received, Step

#: All lead to the model's server. Its certificate is for the providers alone, so the agents give up on the others at
#: once, where a lookup with no answer would take them seconds.
HOSTS = (*PROVIDERS, "github.com", "api.github.com", "registry.npmjs.org")
#: The same for `outrider proxy`.
RESOLVE = [f"--resolve={host}={PUBLIC_ADDRESS}" for host in HOSTS]
_COMMANDS = CACHE / "agents/node_modules/.bin"
_TRUST_VARIABLES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")

Files = dict[str, str]


@dataclass
class Run:
    """One start of an agent."""

    job: Job
    result: Result
    #: All that reached the provider.
    requests: list[Received]
    #: The project afterwards.
    files: Files

    @cached_property
    def conversation(self) -> history.History:
        """What the model knew at its last turn."""
        histories = [history.read(request.json()) for request in self.requests if request.body]
        return next((each for each in reversed(histories) if each.tools), history.History())

    def model_got(self, text: str) -> bool:
        return any(request.holds(text) for request in self.requests)

    def check_finished(self) -> None:
        results = "\n".join(f"{use.call}\n  -> {use.result!r}" for use in self.conversation.uses[-3:])
        printed = f"{self.result.stdout[-1500:]}{self.result.stderr[-1500:]}"
        finished = self.result.returncode == 0 and DONE in self.result.stdout
        assert finished, f"the agent stopped with {self.result.returncode}:\n{printed}\nIts last calls:\n{results}"


def give_job(
    model: Control,
    job: Job,
    command: Sequence[str],
    execute: Callable[[Sequence[str]], Result],
    files: Callable[[], Files],
) -> Run:
    def received() -> list[Received]:
        return [request for request in model.received() if request.headers.get("host") in PROVIDERS]

    earlier = len(received())
    result = execute([*command, f"Please do ticket {model.job(job)}."])
    return Run(job, result, received()[earlier:], files())


@dataclass
class Workbench:
    """A project folder and the model, in a namespace that has only loopback."""

    isolation: Isolation
    model: LocalUpstreams
    project: Path

    def reset(self, agent: Agent, files: Files) -> None:
        """Starts afresh under the same paths, so that the prompts of two runs can be compared."""
        if not (_COMMANDS / agent.start[0]).exists():
            raise Unavailable(f"{agent.start[0]} is not installed: run `e2e/tools agents`")
        for folder, content in ((self.isolation.home, agent.settings), (self.project, files)):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            _write(folder, content)
        (self.isolation.home / "tmp").mkdir()
        self.isolation.run(["git", "init", "--quiet"], cwd=self.project)

    def run(self, agent: Agent, steps: Sequence[Step], env: Mapping[str, str], *, resume: bool = False) -> Run:
        """`env` is `direct()` or `through(...)`."""

        def execute(command: Sequence[str]) -> Result:
            program, *arguments = command
            variables = {**agent.env, **env, "TMPDIR": str(self.isolation.home / "tmp")}
            return self.isolation.run(
                [_COMMANDS / program, *arguments], env=variables, cwd=self.project, check=False, timeout=120
            )

        job = Job(agent.toolset, str(self.project), list(steps), agent.websocket)
        with self.isolation.entered():
            self.model.forget()
            return give_job(self.model, job, agent.resume if resume else agent.start, execute, self._files)

    def direct(self) -> dict[str, str]:
        return dict.fromkeys(_TRUST_VARIABLES, str(self.model.ca))

    @staticmethod
    def through(proxy_url: str, ca: Path) -> dict[str, str]:
        """The agent trusts the proxy alone, so it can reach the model by no other way."""
        return {"HTTPS_PROXY": proxy_url, "HTTP_PROXY": proxy_url} | dict.fromkeys(_TRUST_VARIABLES, str(ca))

    def _files(self) -> Files:
        found = (path.relative_to(self.project) for path in self.project.rglob("*") if path.is_file())
        return {str(path): (self.project / path).read_bytes().decode() for path in found if path.parts[0] != ".git"}


@contextmanager
def workbench(folder: Path) -> Iterator[Workbench]:
    with isolated(folder / "home", hosts=HOSTS) as isolation, ExitStack() as stack:
        with isolation.entered():
            model = stack.enter_context(on_loopback(folder / "model", as_providers=True))
        yield Workbench(isolation, model, folder / "project")


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
