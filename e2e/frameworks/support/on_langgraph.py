"""The agent on LangGraph, with its checkpoints in Postgres."""

import os
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from openai import DefaultAsyncHttpxClient

from . import common
from .common import Notes, Options, Triage


def _model(options: Options) -> Any:
    return ChatOpenAI(
        model=common.OPENAI_MODEL,
        use_responses_api=options.api == "responses",
        http_async_client=DefaultAsyncHttpxClient(),
    )


def _crm() -> Any:
    return MultiServerMCPClient({"crm": {"transport": "streamable_http", "url": os.environ["CRM_URL"]}}).session("crm")


async def _run(graph: Any, text: str, options: Options, thread: str = "") -> Any:
    question, config = {"messages": [{"role": "user", "content": text}]}, {"configurable": {"thread_id": thread}}
    if not options.stream:
        return await graph.ainvoke(question, config)
    # Asking for the messages is what makes the model stream.
    events = graph.astream(question, config, stream_mode=["messages", "values"])
    return [value async for mode, value in events if mode == "values"][-1]


async def chat(text: str, thread: str, options: Options) -> str:
    embeddings = OpenAIEmbeddings(
        model=common.EMBEDDING_MODEL,
        check_embedding_ctx_length=options.token_ids,
        http_async_client=DefaultAsyncHttpxClient(),
    )
    notes = Notes(embeddings.aembed_query)
    own_tools = [
        StructuredTool.from_function(common.send_email),
        StructuredTool.from_function(coroutine=notes.save_note),
        StructuredTool.from_function(coroutine=notes.search_notes),
    ]
    async with _crm() as crm, AsyncPostgresSaver.from_conn_string(os.environ["DATABASE_URL"]) as checkpointer:
        await checkpointer.setup()
        tools = [*await load_mcp_tools(crm), *own_tools]
        agent = create_agent(_model(options), tools, system_prompt=common.SUPPORT, checkpointer=checkpointer)
        return str((await _run(agent, text, options, thread))["messages"][-1].text)


async def triage(text: str, options: Options) -> Any:
    agent = create_agent(_model(options), system_prompt=common.BILLING, response_format=ToolStrategy(Triage))
    return (await _run(agent, text, options)).get("structured_response")


def _transfer(runtime: ToolRuntime) -> Any:
    messages = [*runtime.state["messages"], ToolMessage("Transferred", tool_call_id=runtime.tool_call_id)]
    return Command(goto="billing", graph=Command.PARENT, update={"messages": messages})


class _Case(TypedDict):
    messages: Annotated[list[Any], add_messages]
    structured_response: Triage


async def route(text: str, options: Options) -> Any:
    model = _model(options)
    transfer = StructuredTool.from_function(_transfer, name="transfer_to_billing", description=common.HANDOFF)
    async with _crm() as crm:
        tools = await load_mcp_tools(crm)
        billing = create_agent(model, tools, system_prompt=common.BILLING, response_format=ToolStrategy(Triage))
        graph = StateGraph(_Case)
        graph.add_node("front", create_agent(model, [transfer], system_prompt=common.FRONT_DESK))
        graph.add_node("billing", billing)
        graph.add_edge(START, "front")
        return (await _run(graph.compile(), text, options)).get("structured_response")
