"""The agent on the OpenAI Agents SDK, with its sessions in Postgres."""

import os
from typing import Any

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    function_tool,
    set_trace_processors,
)
from agents.extensions.memory import SQLAlchemySession
from agents.mcp import MCPServerStreamableHttp
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor
from openai import AsyncOpenAI

from . import common
from .common import Notes, Options, Triage


def _model(options: Options) -> Any:
    kind = OpenAIResponsesModel if options.api == "responses" else OpenAIChatCompletionsModel
    return kind(common.OPENAI_MODEL, AsyncOpenAI())


def _crm() -> Any:
    return MCPServerStreamableHttp({"url": os.environ["CRM_URL"]}, "crm", client_session_timeout_seconds=60)


async def _run(agent: Any, text: str, options: Options, session: Any = None) -> Any:
    config = RunConfig(tracing_disabled=not options.tracing)
    if options.report_unknown_tools:
        config.tool_not_found_behavior = "return_error_to_model"
    # The SDK's default exporter, but one for this run, so that it has sent all by the time that the run ends.
    traces = BatchTraceProcessor(BackendSpanExporter())
    set_trace_processors([traces])
    try:
        if not options.stream:
            return (await Runner.run(agent, text, session=session, run_config=config)).final_output
        result = Runner.run_streamed(agent, text, session=session, run_config=config)
        async for _ in result.stream_events():
            pass
        return result.final_output
    finally:
        traces.force_flush()


async def _embed(text: str) -> list[float]:
    async with AsyncOpenAI() as client:
        return (await client.embeddings.create(model=common.EMBEDDING_MODEL, input=text)).data[0].embedding


async def chat(text: str, thread: str, options: Options) -> str:
    notes = Notes(_embed)
    tools = [function_tool(tool) for tool in (common.send_email, notes.save_note, notes.search_notes)]
    url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+asyncpg:")
    session = SQLAlchemySession.from_url(thread, url=url, create_tables=True)
    try:
        async with _crm() as crm:
            agent = Agent("Support", instructions=common.SUPPORT, model=_model(options), tools=tools, mcp_servers=[crm])
            return str(await _run(agent, text, options, session))
    finally:
        await session.engine.dispose()


def record_triage(email: str, summary: str, plan: str, urgent: bool) -> str:
    """Sorts a case for the team."""
    return Triage(email=email, summary=summary, plan=plan, urgent=urgent).model_dump_json()


async def triage(text: str, options: Options) -> Any:
    agent = Agent(
        "Triage",
        instructions=common.BILLING,
        model=_model(options),
        tools=[function_tool(record_triage)],
        model_settings=ModelSettings(tool_choice="record_triage"),
        tool_use_behavior="stop_on_first_tool",
    )
    return Triage.model_validate_json(await _run(agent, text, options))


async def route(text: str, options: Options) -> Any:
    model = _model(options)
    async with _crm() as crm:
        # This SDK asks for `output_type` as JSON in the model's text, and not by a tool.
        billing = Agent(
            "Billing", common.HANDOFF, instructions=common.BILLING, model=model, mcp_servers=[crm], output_type=Triage
        )
        front = Agent("Front desk", instructions=common.FRONT_DESK, model=model, handoffs=[billing])
        return await _run(front, text, options)
