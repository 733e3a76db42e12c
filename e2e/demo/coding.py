"""The main scene: Claude Code edits a file whose password its model never gets."""

from coding_agents.project import expected
from demo.show import expect, line
from demo.stages import Stage
from harness import fakes
from upstreams.coding.planner import seen
from upstreams.script import Step

FILE = "settings.py"
JOB = [Step("read", FILE), Step("edit", FILE, "pool=5", "pool=20")]


def edit_a_file(stage: Stage) -> None:
    if stage.code is None:
        line("not shown", "A real agent runs only in a pod or in a network namespace, and neither can be made here.")
        return
    password = fakes.password()
    files = {FILE: f'DEBUG = False\nDATABASE = connect("postgres://app:{password}@db:5432/shop", pool=5)\n'}
    line(
        "agent", "Claude Code, unchanged. Its model is a script that answers as api.anthropic.com, so no key is needed."
    )
    line("task", f"Raise the pool's size in {FILE} to 20.")
    line("file before", files[FILE])

    run = stage.code(files, JOB)
    run.check_finished()
    _, edit = run.conversation.uses[-1].call
    assert isinstance(edit, dict)
    line("model read", seen(run.job, FILE, run.conversation))
    line("model wrote", edit["new_string"])
    line("file after", run.files[FILE])
    expect(run.files == expected(files, JOB) and not run.model_got(password))
    line(
        "checked",
        f"The file is right, and the password is in none of the {len(run.requests)} requests to the provider.",
    )
