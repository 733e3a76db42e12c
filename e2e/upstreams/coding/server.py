"""The providers' endpoints that coding agents use, over HTTP and over Codex's WebSocket."""

import dataclasses
import json

from .. import models
from ..exchange import Exchange, Receive, Send, describe
from ..models import openai_responses
from ..script import PROVIDERS, Json, Received, Turn
from ..state import State
from . import history
from .planner import next_turn


def is_for_provider(state: State, request: Received) -> bool:
    return bool(state.jobs) and request.headers.get("host") in PROVIDERS


async def serve(state: State, exchange: Exchange) -> None:
    if exchange.path.endswith(("/count_tokens", ":countTokens")):
        await exchange.send_json({"input_tokens": 9, "totalTokens": 9})
    elif exchange.path.endswith("/accounts/check"):  # where Codex asks which servers a ChatGPT account may use
        account = exchange.request.headers.get("chatgpt-account-id")
        routing = dict.fromkeys(("workspace_backend_origin", "account_routing_override"), "NO_CONSTRAINT")
        await exchange.send_json({"accounts": [{"id": account, **routing}], "default_account_id": account})
    elif exchange.request.method == "POST" and (api := models.api_for(exchange.path)):
        await models.answer(state, api, exchange, next_turn(state.jobs, history.read(exchange.request.json())))
    else:
        await exchange.send_json({"error": {"type": "not_found_error", "message": "Not found"}}, 404)


async def serve_websocket(state: State, scope: Json, receive: Receive, send: Send) -> None:
    """Each message holds only what is new since the response that it names."""
    head = describe(scope)
    await receive()
    if not next(reversed(state.jobs.values())).websocket:
        await send({"type": "websocket.http.response.start", "status": 426, "headers": []})
        await send({"type": "websocket.http.response.body"})
        return
    await send({"type": "websocket.accept"})
    stored: dict[str, list[Json]] = {}
    while (message := await receive())["type"] == "websocket.receive":
        body = json.loads(message["text"])
        if previous := body.get("previous_response_id"):
            body["input"] = stored[previous] + body["input"]
        state.record(dataclasses.replace(head, body=json.dumps(body).encode(), encoded=message["text"].encode()))
        turn = next_turn(state.jobs, history.read(body))
        if body.get("generate") is False:  # only warms the connection up
            turn = Turn(id=turn.id)
        response = openai_responses.whole(turn, body["model"])
        stored[response["id"]] = body["input"] + response["output"]
        for event in openai_responses.messages(turn, body["model"]):
            await send({"type": "websocket.send", "text": json.dumps(event)})
