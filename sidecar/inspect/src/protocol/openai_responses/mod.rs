//! OpenAI's Responses, and Realtime, which has the same items.

mod refuse;
mod request;
mod stream;

use bytes::Bytes;
use http::HeaderMap;

use super::citations::Unit;
use super::shape::{Callee, Form, Reach, Role, Shape, Slot};
use super::{Endpoint, Error, ModelApi, Prompt, RefusedCalls, Service, Spec, stored};
use crate::body::framing::Framing;
use crate::edit::Edit;
use crate::json::Value;
use crate::scope::Scope;
use crate::stream::RefusedGroup;

pub struct Reader;

impl ModelApi for Reader {
    fn spec(&self) -> &'static Spec {
        const KEYS: &[&str] =
            &["input", "item", "items", "output", "type", "input_file_id", "custom_id", "purpose", "session", "usage"];
        &Spec { id: "openAiResponses", provider: "openai", operation: "chat", keys: KEYS }
    }

    fn endpoint(&self, path: &str, _: &HeaderMap) -> Option<Endpoint> {
        let mut segments = path.rsplit('/');
        let stored = path.split('/').find(|name| name.starts_with("resp_") || name.starts_with("conv_"));
        Some(match (segments.next()?, segments.next()?) {
            ("responses", _) => Endpoint::serving(Service::Generate),
            ("realtime", _) => Endpoint::serving(Service::Live),
            ("client_secrets", "realtime") => Endpoint::serving(Service::Store),
            ("files", "v1" | "openai") => Endpoint { takes_files: true, ..Endpoint::default() },
            (name, "batches") if name.starts_with("batch_") => Endpoint::storing(name),
            ("content", name) if name.starts_with("file-") => Endpoint { streams: true, ..Endpoint::storing(name) },
            ("conversations", "v1") | ("assistants", "v1" | "openai") => Endpoint::serving(Service::Store),
            (name, "assistants") if name.starts_with("asst_") => Endpoint::serving(Service::Store),
            _ if path.contains("/responses/") => stored.map_or(Endpoint::serving(Service::Store), Endpoint::storing),
            _ => Endpoint::storing(stored.filter(|_| path.contains("/conversations/"))?),
        })
    }

    fn read_request<'a>(&self, request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        request::read(request, prompt)
    }

    fn hosted_tool(&self, kind: &str, tool: Value<'_>) -> Option<(String, Option<Reach>)> {
        let (name, reach) = match kind {
            "mcp" if tool.get("server_url").is_set() => ("mcp", Reach::Server(tool.get("server_url").id())),
            "mcp" => ("mcp", Reach::Anywhere),
            _ if kind.starts_with("web_search_preview") => ("web_search", Reach::Anywhere),
            _ if kind.starts_with("web_search") && !tool.get("name").exists() => {
                ("web_search", Reach::Web(Some("filters")))
            }
            "computer_use_preview" => return Some(("computer".into(), None)),
            _ => return None,
        };
        Some((name.into(), Some(reach)))
    }

    fn amend_request(&self, scope: &mut Scope, request: Value<'_>, edits: &mut Vec<Edit>) {
        let (input, said) = (request.get("input"), (r#"{"role":"user","content":"#, "}"));
        if !input.exists() {
            return;
        }
        refuse::strip_own_ids(input, edits);
        stored::supply_outputs(scope, request.get("previous_response_id"), input, said, edits);
        scope.request.supplies = stored::supply_outputs(scope, conversation_of(request), input, said, edits);
    }

    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape) {
        // A batch goes from a file to a file, each with a name of its own, and its results hold replies of any kind.
        if reply.get("object").is("file") || reply.get("object").is("batch") {
            shape.history.names.extend(["id", "output_file_id", "error_file_id"].map(|key| reply.get(key).id()));
        }
        if reply.get("custom_id").exists() {
            let reader = shape.reader;
            reply.all("response").for_each(|response| super::read_reply(response.get("body"), None, shape));
            shape.reader = reader;
        }
        // A compaction and a set of images have no turn, but use tokens.
        if reply.get("object").is("response.compaction") || reply.get("data").is_array() {
            shape.count_tokens(reply.get("usage"), &["input_tokens"], &["output_tokens"]);
        }
        let is_item = |item: Value| item.get("type").is("message") || call_of(item).is_some();
        let mut outputs = reply.all("output").filter(|output| output.is_array()).peekable();
        if outputs.peek().is_some()
            && (reply.get("object").is("response") || outputs.flat_map(Value::elements).any(is_item))
        {
            shape.claim();
            read_response(reply, shape);
        }
    }

    fn read_event(&self, event: Value<'_>, _: &[u8], shape: &mut Shape) -> bool {
        let kind = event.get("type").bytes().unwrap_or_default();
        kind.strip_prefix(b"response.").map(|kind| stream::read(event, kind, shape)).is_some()
    }

    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
        refuse::calls(refused, edits);
    }

    fn refuse_streamed(&self, group: &mut RefusedGroup<'_>) {
        group.replace_calls(refuse::message_events);
    }

    fn error_event(&self, error: &Error<'_>, framing: Framing) -> Bytes {
        let own = format!(r#""code":"blocked_by_outrider","message":{},"param":null"#, error.message);
        framing.event("error", &format!(r#"{{"type":"error","sequence_number":0,{own},{}"#, &self.error(error)[1..]))
    }
}

/// For an item that asks the agent to run something: what, and the key of the arguments.
fn call_of(item: Value<'_>) -> Option<(Callee, &'static str)> {
    let name = || item.get("name").string().unwrap_or_default();
    let (name, key) = match &*item.get("type").bytes()? {
        b"function_call" => (name(), "arguments"),
        b"custom_tool_call" => (name(), "input"),
        b"local_shell_call" => ("local_shell".into(), "action"),
        b"shell_call" => ("shell".into(), "action"),
        b"computer_call" => ("computer".into(), if item.get("action").is_set() { "action" } else { "actions" }),
        b"apply_patch_call" => ("apply_patch".into(), "operation"),
        _ => return None,
    };
    let (prefix, id) = (item.get("namespace").string(), item.get("call_id").raw().into());
    Some((Callee { name: Some(name), prefix, id, takes_text: key == "input" }, key))
}

fn read_response(response: Value<'_>, shape: &mut Shape) {
    response.all("output").flat_map(Value::elements).for_each(|item| read_item(response, item, shape));
    shape.history.names.push(response.get("id").id());
    shape.count_tokens(response.get("usage"), &["input_tokens"], &["output_tokens"]);
}

fn read_item(response: Value<'_>, item: Value<'_>, shape: &mut Shape) {
    let kind = item.get("type");
    if let Some((callee, key)) = call_of(item) {
        shape.add_call(callee, Slot::new(response, item), item, key);
    } else if kind.is("message") {
        item.get("content").elements().for_each(|part| read_text(part, shape));
    } else if kind.is("reasoning") || kind.is("compaction") {
        shape.mark(Role::Thinking, item);
    } else if kind.is("mcp_call") {
        shape.add(Role::PastCall, item.get("arguments"), item.get("name").string(), Form::Object);
        shape.add(Role::Result, item.get("output"), item.get("name").string(), Form::STRING);
    }
}

fn read_text(holder: Value<'_>, shape: &mut Shape) {
    let text = holder.get("text").or(holder.get("refusal")).or(holder.get("transcript"));
    shape.mark(Role::Answer, text);
    shape.cite(text, holder.get("annotations").elements(), Unit::Characters);
    shape.spell(text, holder.get("logprobs"), "[]");
}

/// The id of the stored conversation that a request or a response belongs to.
fn conversation_of(holder: Value<'_>) -> Value<'_> {
    holder.get("conversation").get("id").or(holder.get("conversation"))
}
