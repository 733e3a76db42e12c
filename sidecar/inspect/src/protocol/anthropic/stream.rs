//! The events of a streamed message.

use super::{END_TURN, INPUT_TOKENS, callee_of, count_tokens, read_block, read_providers_block};
use crate::json::{Value, quoted};
use crate::protocol::delta::{ANSWER, CallPiece, Delta, Joining, THINKING};
use crate::protocol::shape::{Role, Shape};

pub fn read(event: Value<'_>, kind: &[u8], shape: &mut Shape) -> bool {
    let piece = || CallPiece::numbered(event.get("index"), Joining::Blocks);
    match kind {
        b"content_block_delta" => {
            let (delta, more) = (event.get("delta"), event.get("delta").get("partial_json"));
            shape.push_text((ANSWER, 0), Role::Answer, delta.get("text"));
            shape.push_text((THINKING, 0), Role::Thinking, delta.get("thinking"));
            if more.exists() {
                shape.push_call(CallPiece { more: more.id(), ..piece() });
            }
        }
        b"content_block_start" => {
            let block = event.get("content_block");
            let is_call = block.get("type").is("tool_use");
            shape.push(Delta::Block { number: Some(piece().group), is_call });
            if is_call {
                shape.push_call(piece().opening(callee_of(block), block.get("name"), block.get("input")));
            } else if !read_providers_block(block, shape) {
                shape.push_text((ANSWER, 0), Role::Answer, block.get("text"));
            }
        }
        b"content_block_stop" => {
            shape.push(Delta::TextEnds(None));
            shape.push(Delta::CallsEnd(piece().group));
        }
        b"message_start" => {
            let message = event.get("message");
            shape.push(Delta::Begins { may_repeat: true });
            for block in message.get("content").elements() {
                shape.push(Delta::Block { number: None, is_call: block.get("type").is("tool_use") });
                read_block(message, block, shape);
            }
            // Its count of the output is only that of the first piece.
            shape.count_tokens(message.get("usage"), &INPUT_TOKENS, &[]);
        }
        b"message_delta" | b"message_stop" => {
            shape.push_stop(event.get("delta").get("stop_reason"), "tool_use", END_TURN);
            count_tokens(event, shape);
        }
        // Other APIs ping alike, so this says nothing of whose stream it is.
        b"ping" | b"keepalive" => {
            shape.push(Delta::Ping);
            return false;
        }
        _ => return false,
    }
    true
}

pub fn text_block(index: u64, text: &str) -> Vec<(&'static str, String)> {
    let event = |kind, rest: &str| (kind, format!(r#"{{"type":"{kind}","index":{index}{rest}}}"#));
    vec![
        event("content_block_start", r#","content_block":{"type":"text","text":""}"#),
        event("content_block_delta", &format!(r#","delta":{{"type":"text_delta","text":{}}}"#, quoted(text))),
        event("content_block_stop", ""),
    ]
}
