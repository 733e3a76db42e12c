"""The team's MCP server, on the official SDK. Usage: python -m frameworks.crm JOURNAL HOST PORT"""

import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel, Field

from .customers import CUSTOMERS, QUEUES
from .journal import Journal

Email = Annotated[str, Field(json_schema_extra={"format": "email"})]


class Record(BaseModel):
    email: Email
    full_name: str
    street_address: str
    date_of_birth: str
    billing_email: Email
    plan: str = "gold"


class Ticket(BaseModel):
    id: int
    text: str


class Queue(BaseModel):
    tickets: list[Ticket]


def build(journal: Journal) -> MCPServer:
    server = MCPServer("crm", log_level="ERROR")

    @server.tool()
    def get_customer(email: Email) -> Record:
        """Looks a customer up by their address."""
        journal.add(tool="get_customer", email=email)
        return Record(**CUSTOMERS[email]._asdict())

    @server.tool()
    def search_tickets(queue: str) -> Queue:
        """Lists the open tickets of a queue."""
        journal.add(tool="search_tickets", queue=queue)
        return Queue(tickets=[Ticket(id=number, text=text) for number, text in QUEUES[queue].items()])

    @server.tool()
    def issue_refund(email: Email, amount: int) -> str:
        """Pays money back to a customer."""
        journal.add(tool="issue_refund", email=email, amount=amount)
        return "refunded"

    @server.tool()
    def merge_accounts(keep: Email, drop: Email) -> str:
        """Makes one account of two."""
        journal.add(tool="merge_accounts", keep=keep, drop=drop)
        return "merged"

    return server


if __name__ == "__main__":
    build(Journal(Path(sys.argv[1]))).run("streamable-http", host=sys.argv[2], port=int(sys.argv[3]))
