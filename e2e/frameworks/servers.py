"""The commands that start what the support agent talks to. They are the same on this machine and in a pod."""

import sys
from pathlib import Path
from typing import NamedTuple

from harness import fakes
from harness.programs import CACHE, Unavailable, tool

PORTS = {"model": 443, "crm": 8000, "mail": 25, "postgres": 5432, "redis": 6379}
#: The servers that note what they receive, each in a file of its name.
JOURNALS = ("model", "crm", "mail")


class Logins(NamedTuple):
    postgres: str
    redis: str
    openai: str
    anthropic: str

    @classmethod
    def made_up(cls) -> "Logins":
        return cls(fakes.opaque_secret(), fakes.opaque_secret(), fakes.opaque_secret(), fakes.anthropic_key())


def frameworks_python() -> str:
    python = CACHE / "frameworks/bin/python"
    if not python.exists():
        raise Unavailable("the frameworks are not installed: run `make test-tools`")
    return str(python)


def postgres_programs() -> Path:
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"), key=lambda path: float(path.parts[-3]))
    if not versions:
        raise Unavailable("Postgres is not installed: run `make test-tools`")
    return versions[-1].parent


def commands(journals: Path, tls: Path, database: Path, logins: Logins) -> dict[str, list[str]]:
    """By the names in `PORTS`. They need e2e/ on PYTHONPATH, and Postgres needs a user other than root."""
    host = "0.0.0.0"  # of a pod, or of a namespace that has only loopback
    model, crm, mail = (str(journals / name) for name in JOURNALS)
    programs = postgres_programs()
    postgres = f"""
        {programs}/initdb -D {database} -U support -E UTF8 --no-locale --no-sync --pwfile <(echo "$0") &&
        echo 'host all all all scram-sha-256' >{database}/pg_hba.conf &&
        exec {programs}/postgres -D {database} -h {host} -k '' -F
    """
    smtp = ["-m", "aiosmtpd", "--nosetuid", "--listen", f"{host}:{PORTS['mail']}", "--class", "frameworks.mail.Handler"]
    return {
        "model": [sys.executable, "-m", "frameworks.model", model, str(tls), host, str(PORTS["model"])],
        "crm": [sys.executable, "-m", "frameworks.crm", crm, host, str(PORTS["crm"])],
        "mail": [frameworks_python(), *smtp, mail],
        "postgres": ["bash", "-c", postgres, logins.postgres],
        "redis": [str(tool("redis-server")), "--bind", host, "--save", "", "--requirepass", logins.redis],
    }


def agent_env(logins: Logins, *, crm: str, mail: str, postgres: str, redis: str) -> dict[str, str]:
    """What an agent needs to use the servers at these addresses."""
    return {
        "OPENAI_API_KEY": logins.openai,
        "ANTHROPIC_API_KEY": logins.anthropic,
        "CRM_URL": f"http://{crm}/mcp",
        "SMTP_ADDRESS": mail,
        "DATABASE_URL": f"postgresql://support:{logins.postgres}@{postgres}/postgres",
        "TIKTOKEN_CACHE_DIR": str(CACHE / "frameworks/tiktoken"),
        "REDIS_URL": f"redis://:{logins.redis}@{redis}",
    }
