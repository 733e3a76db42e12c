"""Credentials of the right shape that open nothing. They are made at run time, so that no commit holds one."""

import secrets
import string

ALPHANUMERIC = string.ascii_letters + string.digits


def _random(length: int, alphabet: str = ALPHANUMERIC) -> str:
    return "".join(secrets.choice(alphabet) for _ in range(length))


def aws_access_key() -> str:
    return "AKIA" + _random(16, string.ascii_uppercase + "234567")


def github_token() -> str:
    return "ghp_" + _random(36)


def anthropic_key() -> str:
    return "sk-ant-api03-" + _random(93) + "AA"


def opaque_secret() -> str:
    """A value that no credential rule knows, so that only a `secrets` guard can find it."""
    return "plum" + _random(20, string.ascii_lowercase)


def marker() -> str:
    """A harmless word by which a test finds its own requests and records."""
    return "m" + _random(9, string.ascii_lowercase)
