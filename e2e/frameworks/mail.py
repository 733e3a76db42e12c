"""A handler for aiosmtpd's server, which notes each mail that it accepts."""

import email
import email.policy
from pathlib import Path
from typing import Any

from .journal import Journal


class Handler:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @classmethod
    def from_cli(cls, _parser: object, journal: str) -> "Handler":
        return cls(Journal(Path(journal)))

    async def handle_DATA(self, _server: object, _session: object, envelope: Any) -> str:
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self._journal.add(to=envelope.rcpt_tos, body=message.get_content().strip())
        return "250 OK"
