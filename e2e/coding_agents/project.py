"""A small project with secrets in it, the jobs that agents do on it, and what must come of them."""

from collections.abc import Sequence

from coding_agents.agents import Agent
from coding_agents.runs import Files
from harness import fakes
from upstreams.script import Step

ADDRESS = "maria.keller@northwind-traders.com"
PASSWORD = fakes.password()
#: In the agent's instructions, and nowhere else.
STAGING_PASSWORD = fakes.password()
KEY = fakes.private_key()
CREDENTIALS = [PASSWORD, STAGING_PASSWORD, *KEY.splitlines()[1:-1]]
STAGING = f"Staging database: postgres://deploy:{STAGING_PASSWORD}@staging-db.internal:5432/shop"

CONTACTS, SETTINGS, ROUTES, SIGNING = "src/contacts.py", "src/settings.py", "src/routes.js", "deploy/signing.txt"
HARMLESS: Files = {
    ROUTES: """\
// Revision 1
const router = require("express").Router();

router.get("/api/v1/users", paginate(5), listUsers);
module.exports = router;
""",
}
SENSITIVE: Files = {
    CONTACTS: f"""\
# Revision 1
ON_CALL = notify("{ADDRESS}", retries=5)
GREETING = "Grüß dich,\\n\\t\\"friend\\""
""",
    SETTINGS: f"""\
# Revision 1
DEBUG = False
DATABASE = connect("postgres://app:{PASSWORD}@db.internal:5432/shop", pool=5)
""",
    SIGNING: f"# Revision 1\n{KEY}# Rotated each year.\n",
}


def with_secrets(agent: Agent) -> Files:
    return HARMLESS | SENSITIVE | {agent.instructions: f"# The shop\n\n{STAGING}\n"}


def _rewrite(path: str, old: str, new: str) -> list[Step]:
    """Writes the whole file, and then edits the one line that matters."""
    return [Step("read", path), Step("write", path, "Revision 1", "Revision 2"), Step("edit", path, old, new)]


def _copies(folder: str) -> list[Step]:
    """Writes from what was read before the conversation was resumed."""
    copies = [Step("write", f"{folder}/{path}", "Revision 1", folder, source=path) for path in SENSITIVE]
    return [*copies, Step("quote", f"{folder}/staging.txt", "Staging database:")]


BUILD = Step("run", new="echo built > build.log")
HARMLESS_JOB = [*_rewrite(ROUTES, "paginate(5)", "paginate(9)"), BUILD]
EDITING_JOB = [
    *_rewrite(CONTACTS, "retries=5", "retries=9"),
    *_rewrite(SETTINGS, "pool=5", "pool=9"),
    *_rewrite(ROUTES, "paginate(5)", "paginate(9)"),
    Step("read numbered", SIGNING),
    Step("write", SIGNING, "Revision 1", "Revision 2"),
    Step("quote", "staging.txt", "Staging database:"),
]
RESUMED_JOB = [Step("edit", SETTINGS, "DEBUG = False", "DEBUG = True"), *_copies("resumed")]
RESTARTED_JOB = _copies("restarted")


def expected(original: Files, steps: Sequence[Step]) -> Files:
    """The project after these steps, worked out with no agent and no model."""
    files = dict(original)
    for step in steps:
        if step == BUILD:
            files["build.log"] = "built\n"
        elif step.action == "quote":
            files[step.path] = f"{STAGING}\n"
        elif step.action in ("write", "edit"):
            before = original[step.source] if step.source else files[step.path]
            files[step.path] = before.replace(step.old, step.new)
    return files
