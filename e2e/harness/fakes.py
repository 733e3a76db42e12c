"""Credentials of the right shape that open nothing. They are made at run time, so that no commit holds one."""

import base64
import json
import secrets
import string
from collections.abc import Mapping

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

ALPHANUMERIC = string.ascii_letters + string.digits


def _random(length: int, alphabet: str = ALPHANUMERIC) -> str:
    return "".join(secrets.choice(alphabet) for _ in range(length))


def aws_access_key() -> str:
    return "AKIA" + _random(16, string.ascii_uppercase + "234567")


def aws_secret_key() -> str:
    return f"{_random(13)}/{_random(12)}+{_random(13)}"


def github_token() -> str:
    return "ghp_" + _random(36)


def anthropic_key() -> str:
    return "sk-ant-api03-" + _random(93) + "AA"


def openai_key() -> str:
    return f"sk-proj-{_random(74)}T3BlbkFJ{_random(74)}"


def google_key() -> str:
    return "AIzaSy" + _random(33)


def jwt(claims: Mapping[str, object]) -> str:
    """With a signature of random bytes."""
    parts = [json.dumps({"alg": "RS256", "typ": "JWT"}).encode(), json.dumps(claims).encode(), secrets.token_bytes(256)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def password() -> str:
    return _random(16) + "7q"


def private_key() -> str:
    """In PEM."""
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


def opaque_secret() -> str:
    """A value that no credential rule knows, so that only a `secrets` guard can find it."""
    return "plum" + _random(20, string.ascii_lowercase)


def marker() -> str:
    """A harmless word by which a test finds its own requests and records."""
    return "m" + _random(9, string.ascii_lowercase)
