"""The support agent on each framework. None knows of Outrider: it gets addresses and keys from its environment.

Each module has the same three entry points:

| Function | Does |
| --- | --- |
| `chat` | one turn of a conversation that is kept in Postgres, with the CRM's tools, mail and notes |
| `triage` | structured output, by a forced tool |
| `route` | a handoff to a billing agent, which looks the customer up and gives structured output |
"""
