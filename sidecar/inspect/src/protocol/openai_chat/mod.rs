//! OpenAI's Chat Completions, which most other servers speak too. It reads any request that has `messages`.

mod refuse;
mod stream;

use bytes::Bytes;
use http::HeaderMap;

use super::citations::Unit;
use super::shape::{Callee, Form, Reach, Role, Shape, Slot, TYPED_TEXT};
use super::{Endpoint, Error, ModelApi, Prompt, RefusedCalls, Service, Spec, split_path};
use crate::body::framing::Framing;
use crate::edit::Edit;
use crate::json::set_member;
use crate::json::{Value, replace};
use crate::scope::Scope;
use crate::stream::RefusedGroup;

/// Gateways put other providers' signed reasoning under these.
const REASONING: [&str; 2] = ["reasoning_details", "thinking_blocks"];

pub struct Reader;

impl ModelApi for Reader {
    fn spec(&self) -> &'static Spec {
        &Spec { id: "openAiChat", provider: "openai", operation: "chat", keys: &["messages", "choices", "usage"] }
    }

    fn endpoint(&self, path: &str, _: &HeaderMap) -> Option<Endpoint> {
        let service = match path.rsplit('/').next()? {
            "completions" => Service::Generate,
            "embeddings" | "embed" | "rerank" | "tokenize" | "moderations" => Service::Embed,
            "generations" if path.ends_with("/images/generations") => Service::Embed,
            _ if path.contains("/completions/") => Service::Store,
            _ => return None,
        };
        // On Azure the deployment decides which model answers.
        let deployment = split_path(path, "/deployments/").and_then(|(_, rest)| rest.split('/').next());
        Some(Endpoint { model: deployment.map(Into::into), ..Endpoint::serving(service) })
    }

    fn read_request<'a>(&self, request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        read_messages(request, prompt)
    }

    /// A stream reports its usage only if asked. Mistral's always does, and its API refuses the option.
    fn amend_request(&self, scope: &mut Scope, request: Value<'_>, edits: &mut Vec<Edit>) {
        let (options, is_chat) = (request.get("stream_options"), scope.request.endpoint.service == Service::Generate);
        let is_unasked = request.get("stream").raw() == b"true" && options.get("include_usage").raw() != b"true";
        let takes_option = is_chat && !scope.destination.host.ends_with("mistral.ai") && !scope.request.is_signed;
        if is_unasked && takes_option && scope.engine.plan.models.has_budgets() {
            match options.is_object() {
                true => set_member(options, "include_usage", "true", edits),
                false => set_member(request, "stream_options", r#"{"include_usage":true}"#, edits),
            }
            scope.request.hides_usage = true;
        }
    }

    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape) {
        reply.all("choices").flat_map(Value::elements).for_each(|choice| read_choice(choice, shape));
        shape.count_tokens(reply.get("usage"), &["prompt_tokens"], &["completion_tokens"]);
    }

    fn read_event(&self, event: Value<'_>, _: &[u8], shape: &mut Shape) -> bool {
        stream::read(event, shape)
    }

    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
        let choice = refused.message;
        refused.move_into_text(choice.get("message"), "content", &["function_call"], edits);
        if refused.none_left {
            replace(choice.get("finish_reason"), "\"stop\"", edits);
        }
    }

    fn refuse_streamed(&self, group: &mut RefusedGroup<'_>) {
        refuse::streamed(group);
    }

    fn error_event(&self, error: &Error<'_>, framing: Framing) -> Bytes {
        framing.event("", &self.error(error))
    }
}

pub(super) fn read_messages<'a>(request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
    let messages = request.get("messages");
    if !messages.elements().any(|message| message.get("role").exists()) {
        return false;
    }
    messages.elements().for_each(|message| read_message(message, prompt));
    prompt.tools(request, "tools", &["tool_choice", "parallel_tool_calls"]);
    prompt.tools(request, "functions", &["function_call"]);
    prompt.choice(request);
    for search in request.all("web_search_options").filter(|options| options.is_set()) {
        prompt.define(search, Slot::new(request, search), "web_search".into(), Some(Reach::Anywhere));
    }
    // A store of memories or of checkpoints is sent messages too, and must get them as they are.
    let settings =
        ["max_tokens", "temperature", "inferenceConfig", "instructions", "system", "anthropic_version", "tools"];
    let is_prompt = prompt.is_for_model(request) || settings.iter().any(|key| request.get(key).exists());
    prompt.finish(messages, is_prompt)
}

fn read_message<'a>(message: Value<'a>, prompt: &mut Prompt<'_, 'a>) {
    let (role, content) = (message.get("role"), message.get("content"));
    // Ollama's are beside the content.
    let images = message.get("images");
    for image in images.elements() {
        let speaker = if role.is("assistant") { Role::Answer } else { Role::User };
        prompt.shape.add(speaker, image, None, Form::ListedAttachment(Slot::new(images, image)));
    }
    if role.is("tool") || role.is("function") {
        let name = message.get("name").or(message.get("tool_name"));
        return prompt.result(message.get("tool_call_id"), name, content, Form::STRING);
    }
    prompt.content(role, content, TYPED_TEXT);
    if !role.is("assistant") {
        return;
    }
    for call in calls_of(message) {
        let (function, key) = function_of(call);
        prompt.call(call.get("id"), function.get("name"), function.get(key));
    }
    for list in REASONING.map(|key| message.get(key)) {
        for item in list.elements() {
            prompt.shape.add(Role::Thinking, item, None, Form::Removed(Slot::new(list, item)));
        }
        prompt.shape.mark(Role::Thinking, if list.is_array() { list.missing() } else { list });
    }
    prompt.model_spoke(message);
}

fn read_choice(choice: Value<'_>, shape: &mut Shape) {
    let message = choice.get("message");
    if !message.is_object() && !choice.get("finish_reason").exists() {
        return;
    }
    shape.claim();
    for text in [message.get("content"), message.get("refusal"), choice.get("text")] {
        shape.mark(Role::Answer, text);
    }
    REASONING.iter().for_each(|key| shape.mark(Role::Thinking, message.get(key)));
    shape.cite(message.get("content"), citations_of(message), Unit::Characters);
    shape.spell(message.get("content").or(choice.get("text")), choice.get("logprobs"), "null");
    read_calls(choice, message, shape);
}

fn citations_of(message: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    message.get("annotations").elements().map(|note| note.get("url_citation"))
}

/// Adds the calls of a reply's `message`, which is in `holder`.
pub(super) fn read_calls(holder: Value<'_>, message: Value<'_>, shape: &mut Shape) {
    for call in calls_of(message) {
        let (function, key) = function_of(call);
        shape.add_call(callee_of(call), Slot::new(holder, call), function, key);
    }
}

fn calls_of(message: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    message.get("tool_calls").elements().chain(message.all("function_call").filter(|call| call.is_object()))
}

/// The object in an entry that has the call's name, and the key of the arguments in it.
fn function_of(call: Value<'_>) -> (Value<'_>, &'static str) {
    let function = call.get("function").or(call.get("custom")).or(call);
    (
        function,
        if function.get("input").is_set() && !function.get("arguments").is_set() { "input" } else { "arguments" },
    )
}

fn callee_of(call: Value<'_>) -> Callee {
    Callee { takes_text: call.get("custom").is_object(), ..Callee::named(function_of(call).0.get("name")) }
}
