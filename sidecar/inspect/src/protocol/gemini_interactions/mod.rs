//! Gemini's Interactions, in which a conversation is a list of steps.

mod request;
mod stream;

use bytes::Bytes;
use http::HeaderMap;

use super::citations::Unit;
use super::shape::{Callee, Form, Reach, Role, Shape, Slot};
use super::{Endpoint, Error, ModelApi, Prompt, RefusedCalls, Service, Spec, gemini, split_path, stored};
use crate::body::framing::Framing;
use crate::edit::Edit;
use crate::json::{Value, quoted};
use crate::scope::Scope;
use crate::stream::RefusedGroup;

const COMPLETED: &str = "\"completed\"";

pub struct Reader;

impl ModelApi for Reader {
    fn spec(&self) -> &'static Spec {
        const KEYS: &[&str] =
            &["previous_interaction_id", "generation_config", "system_instruction", "input", "steps", "event_type"];
        &Spec { id: "geminiInteractions", provider: "gcp.gemini", operation: "generate_content", keys: KEYS }
    }

    /// Other APIs have `interactions` too, but not right behind a version.
    fn endpoint(&self, path: &str, _: &HeaderMap) -> Option<Endpoint> {
        let (before, after) = split_path(path, "/interactions")?;
        let is_own = before.rsplit('/').next()?.starts_with("v1") || before.contains("/locations/");
        match after.strip_prefix('/') {
            None => (is_own && after.is_empty()).then(|| Endpoint::serving(Service::Generate)),
            Some(name) => is_own.then(|| Endpoint::storing(name.split('/').next().unwrap_or_default())),
        }
    }

    fn read_request<'a>(&self, request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        request::read(request, prompt)
    }

    fn hosted_tool(&self, kind: &str, tool: Value<'_>) -> Option<(String, Option<Reach>)> {
        match kind {
            "mcp_server" => Some(("mcp".into(), Some(Reach::Server(tool.get("url").id())))),
            "google_search" | "url_context" | "code_execution" | "google_maps" => Some(gemini::hosted_tool(kind)),
            _ => None,
        }
    }

    fn amend_request(&self, scope: &mut Scope, request: Value<'_>, edits: &mut Vec<Edit>) {
        let said = (r#"{"type":"user_input","content":[{"type":"text","text":"#, "}]}");
        stored::supply_outputs(scope, request.get("previous_interaction_id"), request.get("input"), said, edits);
    }

    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape) {
        let is_own = |step: Value| ["model_output", "function_call"].iter().any(|kind| step.get("type").is(kind));
        if reply.get("object").is("interaction") || reply.all("steps").flat_map(Value::elements).any(is_own) {
            // An earlier version had `outputs`, which we don't read.
            if !reply.get("outputs").is_set() {
                shape.claim();
            }
            read_interaction(reply, shape);
        }
    }

    fn read_event(&self, event: Value<'_>, _: &[u8], shape: &mut Shape) -> bool {
        stream::read(event, shape)
    }

    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
        refused.replace_blocks((r#"{"type":"model_output","content":[{"type":"text","text":"#, "}]}"), edits);
        refused.stop(refused.message.get("status"), "requires_action", COMPLETED, edits);
        let results = refused.calls.iter().map(|(step, reason)| result(*step, reason));
        stored::owe_outputs(refused.scope, &refused.message.get("id").bytes().unwrap_or_default(), results);
    }

    fn refuse_streamed(&self, group: &mut RefusedGroup<'_>) {
        let (index, scope) = (group.number, group.scope);
        group.replace_calls(|first, reason| {
            stored::owe_outputs(scope, &scope.request.turn, [result(first.get("step"), reason)].into_iter());
            stream::text_step(index, reason)
        });
    }

    fn error(&self, error: &Error<'_>) -> String {
        gemini::Reader.error(error)
    }

    fn error_event(&self, Error { fields, .. }: &Error<'_>, framing: Framing) -> Bytes {
        framing
            .event("error", &format!(r#"{{"event_type":"error","error":{{"code":"blocked_by_outrider",{fields}}}}}"#))
    }
}

/// The step that answers a refused call, by the call's id.
fn result(call: Value<'_>, reason: &str) -> (String, String) {
    let (id, name) = (call.get("id").string().unwrap_or_default(), call.copy_members(&["name"]));
    let json = format!(
        r#"{{"type":"function_result","call_id":{},{name}"is_error":true,"result":{}}}"#,
        quoted(&id),
        quoted(reason.trim_start())
    );
    (id, json)
}

fn callee_of(step: Value<'_>) -> Callee {
    Callee { id: step.get("id").raw().into(), ..Callee::named(step.get("name")) }
}

fn read_interaction(interaction: Value<'_>, shape: &mut Shape) {
    interaction.all("steps").flat_map(Value::elements).for_each(|step| read_step(interaction, step, shape));
    shape.history.names.push(interaction.get("id").id());
    shape.count_tokens(
        interaction.get("usage"),
        &["total_input_tokens", "total_tool_use_tokens"],
        &["total_output_tokens", "total_thought_tokens"],
    );
}

fn read_step(interaction: Value<'_>, step: Value<'_>, shape: &mut Shape) {
    match &*step.get("type").text().unwrap_or_default() {
        "function_call" => shape.add_call(callee_of(step), Slot::new(interaction, step), step, "arguments"),
        "model_output" => step.get("content").elements().for_each(|block| {
            shape.mark(Role::Answer, block.get("text"));
            shape.cite(block.get("text"), block.get("annotations").elements(), Unit::Bytes);
        }),
        "thought" => shape.mark(Role::Thinking, step),
        kind => read_providers_step(kind, step, shape),
    }
}

/// The calls and results of tools that the provider runs.
fn read_providers_step(kind: &str, step: Value<'_>, shape: &mut Shape) {
    if kind.ends_with("_call") {
        shape.add(Role::PastCall, step.get("arguments"), step.get("name").string(), Form::Object);
    } else if kind.ends_with("_result") {
        let form = if step.get("result").is_array() { Form::Fixed("[]".into()) } else { Form::STRING };
        shape.add(Role::Result, step.get("result"), step.get("name").string(), form);
    }
}
