//! The events of a streamed response. `kind` is an event's type after `response.`.

use super::{call_of, read_item, read_response, read_text};
use crate::json::Value;
use crate::protocol::citations::Unit;
use crate::protocol::delta::{CallPiece, Delta, Joining, kind_named};
use crate::protocol::shape::{Role, Shape};

pub fn read(event: Value<'_>, kind: &[u8], shape: &mut Shape) {
    let piece = CallPiece::numbered(event.get("output_index"), Joining::Items);
    let (group, response) = (piece.group, event.get("response"));
    match kind {
        b"function_call_arguments.delta" | b"custom_tool_call_input.delta" => {
            shape.push_call(CallPiece { more: event.get("delta").id(), ..piece });
        }
        b"function_call_arguments.done" | b"custom_tool_call_input.done" => {
            let whole = event.get("arguments").or(event.get("input")).id();
            shape.push_call(CallPiece { whole, named_in: event.get("name").id(), ..piece });
        }
        // These only show a call as it grows. The finished item says what is run.
        _ if kind.starts_with(b"shell_call_command.") || kind.starts_with(b"apply_patch_call_operation_diff.") => {
            shape.mark(Role::PastCall, event.get("delta").or(event.get("command")).or(event.get("diff")));
            shape.push_call(piece);
        }
        b"output_item.added" | b"output_item.done" => {
            let (item, repeats) = (event.get("item"), kind.ends_with(b".done"));
            let call = call_of(item);
            if !repeats {
                shape.push(Delta::Block { number: Some(group), is_call: call.is_some() });
            }
            match call {
                Some((callee, key)) => {
                    shape.push_call(CallPiece { repeats, ..piece }.opening(callee, item.get("name"), item.get(key)))
                }
                None => read_item(event, item, shape),
            }
            if repeats {
                shape.push_end(group);
            }
        }
        _ if response.is_object() => {
            read_response(response, shape);
            if kind == b"created" {
                shape.push(Delta::Begins { may_repeat: false });
                for item in response.get("output").elements() {
                    shape.push(Delta::Block { number: None, is_call: call_of(item).is_some() });
                }
            }
            shape.push(Delta::TextEnds(None));
        }
        _ => read_content(event, kind, group, shape),
    }
}

/// A piece of a text, or a copy of the whole.
fn read_content(event: Value<'_>, kind: &[u8], group: u64, shape: &mut Shape) {
    let name = kind.split(|&byte| byte == b'.').next().unwrap_or_default();
    let role = match name {
        _ if name.starts_with(b"reasoning") || event.get("part").get("type").is("reasoning_text") => Role::Thinking,
        b"output_text" | b"refusal" | b"text" | b"output_audio_transcript" | b"content_part" => Role::Answer,
        _ if name.ends_with(b"audio") => Role::Thinking,
        _ => Role::PastCall,
    };
    if kind.ends_with(b".delta") {
        shape.spell(event.get("delta"), event.get("logprobs"), "[]");
        return shape.push_text((kind_named(name), group), role, event.get("delta"));
    }
    shape.push_citations((kind_named(name), group), event.all("annotation"), Unit::Characters);
    match role {
        Role::Thinking => shape.mark(role, event.get("part").or(event.get("text"))),
        Role::Answer => read_text(event.get("part").or(event), shape),
        _ => shape.mark(role, event.get("arguments").or(event.get("code"))),
    }
    if kind.ends_with(b".done") {
        shape.push(Delta::TextEnds(Some(group)));
    }
}
