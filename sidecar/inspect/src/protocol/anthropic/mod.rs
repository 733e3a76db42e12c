//! Anthropic's Messages.

mod stream;

use foldhash::HashMap;
use http::{HeaderMap, StatusCode};

use super::shape::{Callee, Form, Reach, Role, Shape, Slot, TYPED_TEXT};
use super::{Endpoint, Error, ModelApi, Prompt, RefusedCalls, Service, Spec, openai_chat, split_path};
use crate::edit::Edit;
use crate::json::{Value, quoted};
use crate::stream::RefusedGroup;

const END_TURN: &str = "\"end_turn\"";

const INPUT_TOKENS: [&str; 3] = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];

pub struct Reader;

impl ModelApi for Reader {
    fn spec(&self) -> &'static Spec {
        const KEYS: &[&str] = &["messages", "requests", "result", "content", "type", "index", "delta", "message"];
        &Spec { id: "anthropic", provider: "anthropic", operation: "chat", keys: KEYS }
    }

    fn endpoint(&self, path: &str, headers: &HeaderMap) -> Option<Endpoint> {
        if let Some((_, rest)) = split_path(path, "/messages/batches/") {
            let streams = rest.ends_with("/results");
            return Some(Endpoint { streams, ..Endpoint::storing(rest.split('/').next()?) });
        }
        let has_version = headers.contains_key("anthropic-version") && !path.ends_with("/completions");
        let is_own =
            ["/v1/messages", "/v1/messages/batches", "/v1/messages/count_tokens"].iter().any(|own| path.ends_with(own));
        let on_vertex = split_path(path, "/publishers/anthropic/models/").and_then(|(_, rest)| rest.split(':').next());
        let only_counts = path.ends_with("/count_tokens") || on_vertex == Some("count-tokens");
        (is_own || has_version || on_vertex.is_some()).then(|| Endpoint {
            model: on_vertex.filter(|_| !only_counts).map(Into::into),
            only_counts,
            ..Endpoint::serving(Service::Generate)
        })
    }

    fn read_request<'a>(&self, request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        let has_own_key = ["anthropic_version", "system", "mcp_servers"].iter().any(|key| request.get(key).exists());
        let is_read = (prompt.is_at_own_endpoint() || has_own_key) && openai_chat::read_messages(request, prompt);
        if is_read {
            read_servers(request, prompt);
        }
        is_read
            || prompt.batch(
                request.get("requests").elements().filter(|it| it.get("custom_id").exists()).map(|it| it.get("params")),
            )
    }

    /// A type ends in the date of its version.
    fn hosted_tool(&self, kind: &str, _: Value<'_>) -> Option<(String, Option<Reach>)> {
        match kind.rsplit_once('_')? {
            ("mcp", "toolset") => Some(("mcp".into(), None)),
            (name @ ("web_search" | "web_fetch"), date) if date.starts_with("20") => {
                Some((name.into(), Some(Reach::Web(None))))
            }
            _ => None,
        }
    }

    fn read_block<'a>(&self, content: Value<'a>, block: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        read_references(block.get("content").get("tool_references").or(block.get("content")), prompt);
        match block.get("type").bytes().as_deref().unwrap_or_default() {
            b"tool_use" => prompt.call(block.get("id"), block.get("name"), block.get("input")),
            b"tool_result" => {
                prompt.result(block.get("tool_use_id"), block.missing(), block.get("content"), Form::STRING)
            }
            b"thinking" => prompt.thinking(block.get("thinking"), content, block),
            _ => return read_providers_block(block, prompt.shape),
        }
        prompt.shape.claim();
        true
    }

    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape) {
        if reply.get("type").is("message_batch") {
            shape.history.names.push(reply.get("id").id());
        }
        reply.all("result").for_each(|result| self.read_reply(result.get("message"), shape));
        let mut contents = reply.all("content").filter(|content| content.is_array()).peekable();
        if contents.peek().is_some() && (reply.get("type").is("message") || reply.get("role").is("assistant")) {
            shape.claim();
            contents.flat_map(Value::elements).for_each(|block| read_block(reply, block, shape));
            count_tokens(reply, shape);
        }
    }

    fn read_event(&self, event: Value<'_>, name: &[u8], shape: &mut Shape) -> bool {
        // The SDK takes the event's name for a missing type.
        stream::read(event, event.get("type").bytes().as_deref().unwrap_or(name), shape)
    }

    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
        refused.replace_blocks(TYPED_TEXT, edits);
        refused.stop(refused.message.get("stop_reason"), "tool_use", END_TURN, edits);
    }

    fn refuse_streamed(&self, group: &mut RefusedGroup<'_>) {
        let index = group.number;
        group.replace_calls(|_, reason| stream::text_block(index, reason));
    }

    fn error(&self, Error { status, id, fields, .. }: &Error<'_>) -> String {
        let kind = if *status == StatusCode::PAYLOAD_TOO_LARGE { "request_too_large" } else { "permission_error" };
        format!(r#"{{"type":"error","error":{{"type":"{kind}",{fields}}},"request_id":"{id}"}}"#)
    }
}

fn count_tokens(holder: Value<'_>, shape: &mut Shape) {
    shape.count_tokens(holder.get("usage"), &INPUT_TOKENS, &["output_tokens"]);
}

fn callee_of(block: Value<'_>) -> Callee {
    Callee { prefix: block.get("toolset_name").string(), ..Callee::named(block.get("name")) }
}

/// A remote server and its set of tools go together.
fn read_servers(request: Value<'_>, prompt: &mut Prompt<'_, '_>) {
    let (servers, tools) = (request.get("mcp_servers"), request.get("tools"));
    let sets: HashMap<_, _> =
        tools.elements().filter_map(|tool| Some((tool.get("mcp_server_name").bytes()?, tool))).collect();
    prompt.shape.tie_members(servers, request, &["mcp_servers"]);
    for (server, slot) in servers.elements().map(|server| (server, Slot::new(servers, server))) {
        prompt.define(server, slot, "mcp".into(), Some(Reach::Server(server.get("url").id())));
        if let Some(set) = server.get("name").bytes().and_then(|name| sets.get(&name)) {
            prompt.shape.ties.extend([(server.id(), Slot::new(tools, *set)), (set.id(), slot)]);
        }
    }
}

/// A search for tools names those that it has found.
fn read_references<'a>(list: Value<'a>, prompt: &mut Prompt<'_, 'a>) {
    for block in list.elements().filter(|block| block.get("type").is("tool_reference")) {
        prompt.mention(block.get("tool_name"), Slot::new(list, block));
    }
}

fn read_block(message: Value<'_>, block: Value<'_>, shape: &mut Shape) {
    match block.get("type").bytes().as_deref().unwrap_or_default() {
        b"text" => shape.mark(Role::Answer, block.get("text")),
        b"tool_use" => shape.add_call(callee_of(block), Slot::new(message, block), block, "input"),
        _ => drop(read_providers_block(block, shape)),
    }
}

/// The blocks that are the same in a reply and in history: reasoning, and tools that the provider runs.
fn read_providers_block(block: Value<'_>, shape: &mut Shape) -> bool {
    match &*block.get("type").text().unwrap_or_default() {
        "thinking" => shape.mark(Role::Thinking, block.get("thinking")),
        "redacted_thinking" => shape.keep_opaque(block.get("data")),
        "mcp_tool_result" => drop(shape.add(Role::Result, block.get("content"), None, Form::STRING)),
        kind if kind.ends_with("_tool_use") => {
            shape.add(Role::PastCall, block.get("input"), block.get("name").string(), Form::Object);
        }
        kind if kind.ends_with("_tool_result") => {
            let error = format!(r#"{{"type":{},"error_code":"unavailable"}}"#, quoted(&format!("{kind}_error")));
            shape.add(Role::Result, block.get("content"), None, Form::Fixed(error));
        }
        _ => return false,
    }
    true
}
