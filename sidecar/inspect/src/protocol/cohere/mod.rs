//! Cohere's chat. Version 2's request is like OpenAI's; version 1 has a form of its own.

mod v1;
mod v2;

use bytes::Bytes;
use http::HeaderMap;

use super::shape::{Form, Role, Shape};
use super::{Endpoint, Error, ModelApi, Prompt, RefusedCalls, Service, Spec, openai_chat};
use crate::body::framing::Framing;
use crate::edit::Edit;
use crate::json::Value;
use crate::stream::RefusedGroup;

const COMPLETE: &str = "\"COMPLETE\"";

pub struct Reader;

impl ModelApi for Reader {
    fn spec(&self) -> &'static Spec {
        const KEYS: &[&str] = &["chat_history", "preamble", "finish_reason", "generation_id", "type", "event_type"];
        &Spec { id: "cohere", provider: "cohere", operation: "chat", keys: KEYS }
    }

    fn endpoint(&self, path: &str, _: &HeaderMap) -> Option<Endpoint> {
        matches!(path, "/v1/chat" | "/v2/chat").then(|| Endpoint::serving(Service::Generate))
    }

    fn read_request<'a>(&self, request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        let is_read = v1::read_request(request, prompt)
            || (prompt.is_at_own_endpoint() && openai_chat::read_messages(request, prompt));
        // They have been retrieved from somewhere, as a tool's result has.
        for document in request.get("documents").elements().filter(|_| is_read) {
            let is_wrapped = request.get("messages").exists() && document.get("data").exists();
            prompt.shape.add(
                Role::Result,
                if is_wrapped { document.get("data") } else { document },
                None,
                Form::Object,
            );
        }
        is_read
    }

    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape) {
        v1::read_reply(reply, shape);
        v2::read_reply(reply, shape);
    }

    fn read_event(&self, event: Value<'_>, _: &[u8], shape: &mut Shape) -> bool {
        v1::read_event(event, shape) | v2::read_event(event, shape)
    }

    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
        match refused.message.get("message").is_object() {
            true => v2::refuse_calls(refused, edits),
            false => v1::refuse_calls(refused, edits),
        }
    }

    fn refuse_streamed(&self, group: &mut RefusedGroup<'_>) {
        // In version 1, the event that ends the calls repeats them all, and stays.
        let is_v1 =
            |group: &mut RefusedGroup<'_>, closer| group.edit(closer, |event, _| event.get("event_type").exists());
        group.closer = group.closer.filter(|closer| is_v1(group, *closer) != Some(true));
        let index = group.blocks - 1;
        group.replace_calls(|first, reason| match first.get("event_type").exists() {
            true => v1::text_events(reason),
            false => v2::text_events(index, reason),
        });
    }

    fn error(&self, error: &Error<'_>) -> String {
        format!("{{{}}}", error.fields)
    }

    fn error_event(&self, Error { message, fields, .. }: &Error<'_>, framing: Framing) -> Bytes {
        match framing {
            Framing::Sse => {
                let json = format!(r#"{{"type":"message-end","delta":{{"finish_reason":"ERROR","error":{message}}}}}"#);
                framing.event("message-end", &json)
            }
            _ => {
                let end = r#""is_finished":true,"event_type":"stream-end","finish_reason":"ERROR""#;
                framing.event("", &format!(r#"{{{end},"response":{{"text":""}},{fields}}}"#))
            }
        }
    }
}
