//! A request's input items and tools.

use super::conversation_of;
use crate::json::Value;
use crate::protocol::shape::{Form, Role, Slot};
use crate::protocol::{Prompt, Service};

pub fn read<'a>(request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
    if request.get("input_file_id").exists() {
        prompt.shape.history.previous = request.get("input_file_id").id();
    }
    let (kind, conversation) = (request.get("type"), conversation_of(request));
    let previous = request.get("previous_response_id").or(conversation);
    let added = Some(request.get("items")).filter(|items| items.exists() && prompt.endpoint.service == Service::Store);
    let input = added.unwrap_or(request.get("input").or(request.get("item")));
    let goes_on =
        previous.is_set() || added.is_some() || kind.is("conversation.item.create") || kind.is("response.create");
    // Embeddings, speech and moderation have a `model` and an `input` too.
    let has_settings = ["temperature", "instructions", "tools", "stream"].iter().any(|key| request.get(key).exists());
    let is_turn = (has_settings || input.each().any(Value::is_object)) && !request.get("voice").exists();
    if !input.exists() {
        return read_tools_alone(request, prompt);
    } else if !(prompt.is_at_own_endpoint() || goes_on || (is_turn && prompt.is_for_model(request))) {
        return false;
    }
    match input.each().any(Value::is_object) {
        true => input.each().for_each(|item| read_item(input, item, prompt)),
        false => prompt.said(input, true),
    }
    if goes_on {
        prompt.goes_on(input);
    }
    prompt.tools(request, "tools", &["tool_choice", "parallel_tool_calls"]);
    prompt.choice(request);
    let history = &mut prompt.shape.history;
    (history.previous, history.may_be_stored) = (previous.id(), true);
    history.names.push(conversation.id());
    history.stands_alone = kind.is("response.create") && (request.get("model").exists() || previous.exists());
    prompt.finish(input, true)
}

/// A stored prompt or conversation needs no input, and Realtime sets its tools for a session or for one response.
fn read_tools_alone<'a>(request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
    let inner = request.get("session").or(request.get("response"));
    let is_inner = inner.is_object() && matches!(prompt.endpoint.service, Service::Live | Service::Store);
    let holder = if is_inner { inner } else { request };
    let is_own = is_inner || prompt.is_at_own_endpoint() || request.get("type").is("response.create");
    if !is_own || !holder.get("tools").is_array() {
        return false;
    }
    prompt.tools(holder, "tools", &["tool_choice", "parallel_tool_calls"]);
    prompt.choice(holder);
    let history = &mut prompt.shape.history;
    (history.previous, history.may_be_stored) =
        (request.get("previous_response_id").or(conversation_of(request)).id(), true);
    history.names.push(conversation_of(request).id());
    prompt.finish(request, true)
}

fn read_item<'a>(input: Value<'a>, item: Value<'a>, prompt: &mut Prompt<'_, 'a>) {
    let (id, output) = (item.get("call_id"), item.get("output"));
    match item.get("type").bytes().as_deref().unwrap_or_default() {
        b"function_call" | b"custom_tool_call" => {
            prompt.call(id, item.get("name"), item.get("arguments").or(item.get("input")));
            prompt.model_spoke(item);
        }
        b"reasoning" | b"compaction" => prompt.thinking(item, input, item),
        kind @ (b"additional_tools" | b"tool_search_output" | b"mcp_list_tools") => {
            let (tools, server) = (item.get("tools"), item.get("server_label").text());
            prompt.shape.ties.extend((kind == b"additional_tools").then_some((tools.id(), Slot::new(input, item))));
            tools.elements().for_each(|tool| prompt.tool(tool, Slot::new(tools, tool), server.as_deref()));
        }
        b"mcp_call" => drop(prompt.shape.add(Role::Result, output, item.get("name").string(), Form::STRING)),
        b"computer_call_output" => prompt.shape.mark(Role::Result, output),
        b"shell_call_output" => {
            for stream in output.elements().flat_map(|run| [run.get("stdout"), run.get("stderr")]) {
                prompt.shape.add(Role::Result, stream, Some("shell".into()), Form::STRING);
            }
        }
        kind if kind.ends_with(b"_output") => prompt.result(id, item.get("name"), output, Form::STRING),
        _ => {
            prompt.content(item.get("role"), item.get("content"), (r#"{"type":"input_text","text":"#, "}"));
            if item.get("role").is("assistant") {
                prompt.model_spoke(item);
            }
        }
    }
}
