//! Ollama's own API. A chat's request is like OpenAI's. A stream is one whole reply on each line, and each call comes whole.

use bytes::Bytes;
use http::HeaderMap;

use super::delta::{ANSWER, Delta, THINKING};
use super::shape::{Role, Shape};
use super::{Endpoint, Error, ModelApi, Prompt, RefusedCalls, Service, Spec, openai_chat};
use crate::body::framing::Framing;
use crate::edit::Edit;
use crate::json::Value;

pub struct Reader;

impl ModelApi for Reader {
    fn spec(&self) -> &'static Spec {
        &Spec { id: "ollama", provider: "ollama", operation: "chat", keys: &["done"] }
    }

    fn endpoint(&self, path: &str, _: &HeaderMap) -> Option<Endpoint> {
        (path.ends_with("/api/chat") || path.ends_with("/api/generate")).then(|| Endpoint::serving(Service::Generate))
    }

    fn read_request<'a>(&self, request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        let text = request.get("prompt");
        prompt.is_at_own_endpoint() && text.is_string() && !request.get("messages").exists() && {
            prompt.said(text, true);
            prompt.finish(text, true)
        }
    }

    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape) {
        if let Some(text) = read(reply, shape) {
            shape.claim();
            shape.mark(Role::Answer, text);
        }
    }

    fn read_event(&self, event: Value<'_>, _: &[u8], shape: &mut Shape) -> bool {
        let Some(text) = read(event, shape) else { return false };
        shape.push_text((ANSWER, 0), Role::Answer, text);
        shape.push_text((THINKING, 0), Role::Other, event.get("message").or(event).get("thinking"));
        if event.get("done").raw() == b"true" {
            shape.push(Delta::TextEnds(None));
        }
        true
    }

    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
        refused.move_into_text(refused.message, "content", &["function_call"], edits);
    }

    /// The SDKs take nothing but a string.
    fn error(&self, Error { message, fields, .. }: &Error<'_>) -> String {
        format!(r#"{{"error":{message},{fields}}}"#)
    }

    fn error_event(&self, error: &Error<'_>, framing: Framing) -> Bytes {
        framing.event("", &self.error(error))
    }
}

/// Adds the calls, and gives the text, if it is a reply of this API's.
fn read<'a>(reply: Value<'a>, shape: &mut Shape) -> Option<Value<'a>> {
    let (message, response) = (reply.get("message"), reply.get("response"));
    if !reply.get("done").exists() || !(message.is_object() || (response.is_string() && reply.get("model").exists())) {
        return None;
    }
    let text = message.get("content").or(response);
    openai_chat::read_calls(message, message, shape);
    shape.spell(text, reply.get("logprobs"), "[]");
    shape.count_tokens(reply, &["prompt_eval_count"], &["eval_count"]);
    Some(text)
}
