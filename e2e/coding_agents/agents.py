"""How to start each agent with no provider: its command, variables and settings."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from harness import fakes


@dataclass(frozen=True)
class Agent:
    name: str
    #: Its key in `upstreams.coding.toolsets.TOOLSETS`.
    toolset: str
    host: str
    #: The command, to which the prompt is added.
    start: tuple[str, ...]
    #: The same, to go on with the last conversation.
    resume: tuple[str, ...]
    env: Mapping[str, str]
    #: Files by their path in HOME.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: The file in which a project instructs it.
    instructions: str = "AGENTS.md"
    websocket: bool = False


_CLAUDE = ("claude", "--allowedTools", "Bash,Read,Edit,Write,Grep,Glob", "--permission-mode", "acceptEdits")
_CLAUDE_OFF = (
    "DISABLE_AUTOUPDATER",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
)
CLAUDE_CODE = Agent(
    name="claude-code",
    toolset="claude-code",
    host="api.anthropic.com",
    start=(*_CLAUDE, "-p"),
    resume=(*_CLAUDE, "--continue", "-p"),
    # It would retry a failed request for three minutes.
    env={"ANTHROPIC_API_KEY": fakes.anthropic_key(), "CLAUDE_CODE_MAX_RETRIES": "1"} | dict.fromkeys(_CLAUDE_OFF, "1"),
    instructions="CLAUDE.md",
)

_GEMINI = ("gemini", "--yolo", "-m", "gemini-3-pro-preview")
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
GEMINI_CLI = Agent(
    name="gemini-cli",
    toolset="gemini-cli",
    host="generativelanguage.googleapis.com",
    start=(*_GEMINI, "-p"),
    resume=(*_GEMINI, "--resume", "latest", "-p"),
    env={"GEMINI_API_KEY": fakes.google_key(), "GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"},
    settings={".gemini/settings.json": json.dumps(_GEMINI_SETTINGS)},
    instructions="GEMINI.md",
)

_OPENCODE = ("opencode", "run", "-m", "anthropic/claude-sonnet-4-5")
_OPENCODE_OFF = [f"OPENCODE_DISABLE_{it}" for it in ("AUTOUPDATE", "LSP_DOWNLOAD", "MODELS_FETCH", "DEFAULT_PLUGINS")]
OPENCODE = Agent(
    name="opencode",
    toolset="opencode",
    host="api.anthropic.com",
    start=_OPENCODE,
    resume=(*_OPENCODE, "--continue"),
    # It installs a package at start, and would wait between attempts.
    env={"ANTHROPIC_API_KEY": fakes.anthropic_key(), "npm_config_fetch_retries": "0"}
    | dict.fromkeys(_OPENCODE_OFF, "1"),
    settings={".config/opencode/opencode.json": json.dumps({"permission": "allow", "share": "disabled"})},
)

_CODEX_SETTINGS = """
check_for_update_on_startup = false
approval_policy = "never"
sandbox_mode = "danger-full-access"
analytics.enabled = false
feedback.enabled = false
"""


def _chatgpt_login() -> str:
    now, account = datetime.now(UTC), str(uuid.uuid4())
    plan = {"chatgpt_plan_type": "plus", "chatgpt_account_id": account}
    token = fakes.jwt({"exp": int(now.timestamp()) + 86400, "https://api.openai.com/auth": plan})
    tokens = {"id_token": token, "access_token": token, "refresh_token": fakes.password(), "account_id": account}
    return json.dumps({"tokens": tokens, "last_refresh": now.isoformat()})


def _codex(model: str | None, *, websocket: bool) -> Agent:
    """Over the WebSocket it has an API key. Over HTTP it has a ChatGPT login, with which alone it sends zstd."""
    settings = {".codex/config.toml": (f'model = "{model}"' if model else "") + _CODEX_SETTINGS}
    return Agent(
        name=f"codex-{model or 'default'}-{'websocket' if websocket else 'http'}",
        toolset="codex" if model else "codex-scripts",
        host="api.openai.com" if websocket else "chatgpt.com",
        start=("codex", "exec"),
        resume=("codex", "exec", "resume", "--last"),
        env={"CODEX_API_KEY": fakes.openai_key()} if websocket else {},
        settings=settings if websocket else settings | {".codex/auth.json": _chatgpt_login()},
        websocket=websocket,
    )


AGENTS = [
    CLAUDE_CODE,
    *(_codex(model, websocket=websocket) for model in (None, "gpt-5.5") for websocket in (True, False)),
    GEMINI_CLI,
    OPENCODE,
]
