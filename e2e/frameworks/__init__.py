"""A support desk that is built three times, on LangGraph, the OpenAI Agents SDK and Pydantic AI.

| Module | Is |
| --- | --- |
| `support` | the agents, as a team would write them; they run in the frameworks' own environment |
| `model`, `crm`, `mail` | the scripted model, the MCP server with the customers, and the mail server's handler |
| `servers` | the commands that start those, Postgres and Redis |
| `jobs`, `policies` | the tests' side: gives an agent a job, and fits the shipped policies to the servers |
| `desk`, `tunnel` | all of it in a network namespace, with `outrider proxy` or without |
"""
