"""Claude Code, Codex, Gemini CLI and opencode, run headless against the scripted model of `upstreams.coding`."""
