//! The events of ConverseStream. Under InvokeModel, Amazon's own models send the same, each inside a member of its name.

use super::END_TURN;
use crate::json::{Value, quoted};
use crate::protocol::delta::{ANSWER, CallPiece, Delta, Joining, THINKING};
use crate::protocol::shape::{Callee, Role, Shape};

const EVENTS: [&str; 6] =
    ["messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata"];

pub fn read(root: Value<'_>, name: &[u8], shape: &mut Shape) -> bool {
    let is_named = |kind: &&str| kind.as_bytes() == name || (name == b"chunk" && root.get(kind).is_object());
    let Some(kind) = EVENTS.into_iter().find(is_named) else { return false };
    let event = if name == b"chunk" { root.get(kind) } else { root };
    let (piece, delta) = (CallPiece::numbered(event.get("contentBlockIndex"), Joining::Items), event.get("delta"));
    match kind {
        "contentBlockStart" => {
            let call = event.get("start").get("toolUse");
            if call.exists() {
                shape.push_call(piece.opening(Callee::named(call.get("name")), call.get("name"), call.missing()));
            }
        }
        "contentBlockDelta" => {
            shape.push_text((ANSWER, 0), Role::Answer, delta.get("text"));
            shape.push_text((THINKING, 0), Role::Thinking, delta.get("reasoningContent").get("text"));
            shape.keep_opaque(delta.get("reasoningContent").get("redactedContent"));
            shape.mark(Role::Result, delta.get("toolResult"));
            if delta.get("toolUse").exists() {
                shape.push_call(CallPiece { more: delta.get("toolUse").get("input").id(), ..piece });
            }
        }
        "contentBlockStop" => {
            shape.push(Delta::TextEnds(None));
            shape.push(Delta::CallsEnd(piece.group));
        }
        "messageStop" => shape.push_stop(event.get("stopReason"), "tool_use", END_TURN),
        _ => shape.count_tokens(
            event.get("usage"),
            &["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"],
            &["outputTokens"],
        ),
    }
    true
}

/// The events of a text, which has no start. They are wrapped if the call's `first` was.
pub fn text_block(first: Value<'_>, index: u64, text: &str) -> Vec<(&'static str, String)> {
    let event = |kind, rest: &str| {
        let json = format!(r#"{{"contentBlockIndex":{index}{rest}}}"#);
        (kind, if first.get("contentBlockIndex").exists() { json } else { format!(r#"{{"{kind}":{json}}}"#) })
    };
    vec![event("contentBlockDelta", &format!(r#","delta":{{"text":{}}}"#, quoted(text))), event("contentBlockStop", "")]
}
