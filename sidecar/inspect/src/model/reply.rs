//! The text, calls and reasoning in a model's whole reply.

use std::{borrow::Cow, cell::LazyCell};

use super::{each, either};
use crate::Protocol;
use crate::json::Value;
use crate::shape::{Form, Role, Shape};

/// Adds the parts of `root` if it is a model's reply, or an array of them.
pub fn read_reply<'a>(root: Value<'a>, shape: &mut Shape<'a>) {
    each(root).for_each(|reply| read_one(reply, shape));
}

/// Each shape is read wherever it occurs, so that a reply can't hide one behind another.
fn read_one<'a>(reply: Value<'a>, shape: &mut Shape<'a>) {
    // A key may be repeated, so nothing is looked up once for each.
    let is_message = LazyCell::new(|| reply.get("type").is("message") || reply.get("role").is("assistant"));
    let (is_response, mut is_done) = (LazyCell::new(|| reply.get("object").is("response")), false);
    for (key, value) in reply.members() {
        match key.bytes().as_deref().unwrap_or_default() {
            b"choices" => value.elements().for_each(|choice| chat_choice(choice, shape)),
            b"done" => is_done = true,
            b"content" if value.is_array() && *is_message => {
                shape.protocol = Protocol::Anthropic;
                value.elements().for_each(|block| anthropic_block(reply, block, shape));
            }
            b"output" if value.is_array() => {
                let is_item = |item: Value| item.get("type").is("message") || responses_call(item).is_some();
                if *is_response || value.elements().any(is_item) {
                    shape.protocol = Protocol::OpenAiResponses;
                    value.elements().for_each(|item| responses_item(item, shape));
                }
            }
            b"candidates" => {
                for part in value.elements().flat_map(|candidate| candidate.get("content").get("parts").elements()) {
                    gemini_part(part, shape);
                }
            }
            b"response" if value.get("candidates").exists() => read_one(value, shape),
            _ => {}
        }
    }
    if is_done && reply.get("message").exists() {
        chat_choice(reply, shape);
    }
}

pub(super) fn chat_choice<'a>(choice: Value<'a>, shape: &mut Shape<'a>) {
    let message = choice.get("message");
    if !message.is_object() && !choice.get("finish_reason").exists() {
        return;
    }
    shape.protocol = Protocol::OpenAiChat;
    for text in [message.get("content"), message.get("refusal"), choice.get("text")] {
        shape.mark(Role::Answer, text);
    }
    for key in ["reasoning_details", "thinking_blocks"] {
        shape.mark(Role::Thinking, message.get(key));
    }
    chat_calls(choice, message, shape);
}

pub(super) fn chat_calls<'a>(choice: Value<'a>, message: Value<'a>, shape: &mut Shape<'a>) {
    let legacy = Some(message.get("function_call")).filter(|call| call.is_object());
    for item in message.get("tool_calls").elements().chain(legacy) {
        let function = item.get("function").or(item.get("custom")).or(item);
        let arguments = function.get("arguments").or(function.get("input"));
        shape.add(Role::Call, arguments, function.get("name").text(), Form::ChatCall { choice, message, item });
    }
}

pub(super) fn anthropic_block<'a>(message: Value<'a>, block: Value<'a>, shape: &mut Shape<'a>) {
    let kind = block.get("type");
    if kind.is("text") {
        shape.mark(Role::Answer, block.get("text"));
    } else if kind.is("tool_use") {
        shape.add(Role::Call, block.get("input"), block.get("name").text(), Form::AnthropicCall { message, block });
    } else {
        provider_block(block, shape);
    }
}

/// Anthropic's blocks that are the same in a reply and in history: reasoning, and tools that the provider runs.
pub(super) fn provider_block<'a>(block: Value<'a>, shape: &mut Shape<'a>) {
    let kind = block.get("type");
    match kind.bytes().as_deref().unwrap_or_default() {
        b"thinking" => shape.mark(Role::Thinking, block.get("thinking")),
        b"redacted_thinking" => shape.keep_opaque(block.get("data")),
        b"mcp_tool_result" => shape.add(Role::Result, block.get("content"), None, Form::Text),
        name if name.ends_with(b"_tool_use") => {
            shape.add(Role::PastCall, block.get("input"), block.get("name").text(), Form::Object);
        }
        name if name.ends_with(b"_tool_result") => {
            shape.add(Role::Result, block.get("content"), None, Form::ProviderResult { kind });
        }
        _ => {}
    }
}

/// The name and arguments of a Responses item that asks the agent to run something.
pub(super) fn responses_call(item: Value<'_>) -> Option<(Cow<'_, str>, Value<'_>)> {
    let named = |key| Some((item.get("name").text().unwrap_or_default(), item.get(key)));
    match &*item.get("type").bytes()? {
        b"function_call" => named("arguments"),
        b"custom_tool_call" => named("input"),
        b"local_shell_call" => Some(("local_shell".into(), item.get("action"))),
        b"shell_call" => Some(("shell".into(), item.get("action"))),
        b"computer_call" => Some(("computer".into(), item.get("action").or(item.get("actions")))),
        b"apply_patch_call" => Some(("apply_patch".into(), item.get("operation"))),
        _ => None,
    }
}

pub(super) fn responses_item<'a>(item: Value<'a>, shape: &mut Shape<'a>) {
    let kind = item.get("type");
    if let Some((name, arguments)) = responses_call(item) {
        shape.add(Role::Call, arguments, Some(name), Form::ResponsesCall { item });
    } else if kind.is("message") {
        item.get("content").elements().for_each(|part| responses_text(part, shape));
    } else if kind.is("reasoning") || kind.is("compaction") {
        shape.mark(Role::Thinking, item);
    } else if kind.is("mcp_call") {
        shape.add(Role::PastCall, item.get("arguments"), item.get("name").text(), Form::Object);
        shape.add(Role::Result, item.get("output"), item.get("name").text(), Form::Text);
    }
}

pub(super) fn responses_text<'a>(holder: Value<'a>, shape: &mut Shape<'a>) {
    shape.mark(Role::Answer, holder.get("text").or(holder.get("refusal")).or(holder.get("transcript")));
}

fn gemini_part<'a>(part: Value<'a>, shape: &mut Shape<'a>) {
    shape.protocol = Protocol::Gemini;
    shape.mark(if is_thought(part) { Role::Thinking } else { Role::Answer }, part.get("text"));
    gemini_call(part, shape);
}

pub(super) fn is_thought(part: Value<'_>) -> bool {
    part.get("thought").raw() == b"true"
}

pub(super) fn gemini_call<'a>(part: Value<'a>, shape: &mut Shape<'a>) {
    let call = either(part, "functionCall", "function_call");
    if call.is_object() {
        // Vertex can send arguments in pieces. Rules can't judge those, and a call with no name tells them so.
        let partial = call.get("partialArgs").exists() || call.get("willContinue").raw() == b"true";
        let name = call.get("name").text().filter(|_| !partial);
        shape.add(Role::Call, call.get("args"), name, Form::GeminiCall { part });
    }
}

/// The input and output tokens that a reply or an event reports.
pub fn usage(root: Value<'_>) -> (Option<u64>, Option<u64>) {
    let mut counts = (None, None);
    for (key, value) in root.elements().last().unwrap_or(root).members().filter(|(_, value)| value.is_object()) {
        if key.is("usage") || key.is("usageMetadata") {
            let count = |names: [&str; 3]| names.into_iter().find_map(|name| value.get(name).number());
            let input = count(["input_tokens", "prompt_tokens", "promptTokenCount"]);
            counts = (input, count(["output_tokens", "completion_tokens", "candidatesTokenCount"]));
        } else if key.is("message") || key.is("response") {
            counts = Some(usage(value)).filter(|inner| *inner != (None, None)).unwrap_or(counts);
        }
    }
    counts
}
