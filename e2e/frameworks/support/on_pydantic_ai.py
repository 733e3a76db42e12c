"""The agent on Pydantic AI, with its messages in a table of its own in Postgres."""

import os
from collections.abc import AsyncIterable, Sequence
from typing import Any

from psycopg import AsyncConnection
from pydantic_ai import Agent, Embedder, ModelMessagesTypeAdapter, RunContext, ToolOutput
from pydantic_ai.mcp import MCPToolset

from . import common
from .common import Notes, Options, Triage

_MODELS = {
    "chat": f"openai-chat:{common.OPENAI_MODEL}",
    "responses": f"openai-responses:{common.OPENAI_MODEL}",
    "anthropic": f"anthropic:{common.ANTHROPIC_MODEL}",
}


async def _drain(_: Any, events: AsyncIterable[Any]) -> None:
    async for _ in events:
        pass


async def _run(agent: Any, text: str, options: Options, history: Sequence[Any] = ()) -> Any:
    async with agent:
        return await agent.run(text, message_history=history, event_stream_handler=_drain if options.stream else None)


def _crm() -> Any:
    return MCPToolset(os.environ["CRM_URL"], init_timeout=60)


async def _embed(text: str) -> Any:
    return (await Embedder(f"openai:{common.EMBEDDING_MODEL}").embed_query(text)).embeddings[0]


async def chat(text: str, thread: str, options: Options) -> str:
    notes = Notes(_embed)
    tools = [common.send_email, notes.save_note, notes.search_notes]
    agent = Agent(_MODELS[options.api], instructions=common.SUPPORT, tools=tools, toolsets=[_crm()])
    async with await AsyncConnection.connect(os.environ["DATABASE_URL"]) as database:
        await database.execute("CREATE TABLE IF NOT EXISTS turns (id serial, thread text, messages text)")
        rows = await database.execute("SELECT messages FROM turns WHERE thread = %s ORDER BY id", [thread])
        history = [message async for (turn,) in rows for message in ModelMessagesTypeAdapter.validate_json(turn)]
        result = await _run(agent, text, options, history)
        turn = result.new_messages_json().decode()
        await database.execute("INSERT INTO turns (thread, messages) VALUES (%s, %s)", [thread, turn])
    return str(result.output)


async def triage(text: str, options: Options) -> Any:
    agent = Agent(_MODELS[options.api], instructions=common.BILLING, output_type=Triage)
    return (await _run(agent, text, options)).output


async def route(text: str, options: Options) -> Any:
    billing = Agent(_MODELS[options.api], instructions=common.BILLING, toolsets=[_crm()], output_type=Triage)

    async def hand_off(_: RunContext) -> Any:
        return (await _run(billing, text, options)).output

    handoff = ToolOutput(hand_off, description=common.HANDOFF)
    front = Agent(_MODELS[options.api], instructions=common.FRONT_DESK, output_type=[handoff, str])
    return (await _run(front, text, options)).output
