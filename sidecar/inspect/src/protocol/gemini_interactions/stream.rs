//! The events of a streamed interaction.

use super::{COMPLETED, callee_of, read_interaction, read_providers_step, read_step};
use crate::json::{Value, quoted};
use crate::protocol::citations::Unit;
use crate::protocol::delta::{ANSWER, CallPiece, Delta, Joining, THINKING};
use crate::protocol::shape::{Role, Shape};

pub fn read(event: Value<'_>, shape: &mut Shape) -> bool {
    let piece = CallPiece::numbered(event.get("index"), Joining::Blocks);
    let (group, step, delta) = (piece.group, event.get("step"), event.get("delta"));
    match &*event.get("event_type").text().unwrap_or_default() {
        "step.start" => {
            let is_call = step.get("type").is("function_call");
            shape.push(Delta::Block { number: Some(group), is_call });
            if is_call {
                shape.push_call(piece.opening(callee_of(step), step.get("name"), step.get("arguments")));
            } else if step.get("type").is("model_output") {
                step.get("content")
                    .elements()
                    .for_each(|block| shape.push_text((ANSWER, group), Role::Answer, block.get("text")));
            } else {
                read_step(event, step, shape);
            }
        }
        "step.delta" => match &*delta.get("type").text().unwrap_or_default() {
            "text" => shape.push_text((ANSWER, group), Role::Answer, delta.get("text")),
            "text_annotation_delta" => {
                shape.push_citations((ANSWER, group), delta.get("annotations").elements(), Unit::Bytes)
            }
            "thought_summary" => shape.push_text((THINKING, group), Role::Thinking, delta.get("content").get("text")),
            _ if delta.get("arguments").is_string() => {
                shape.push_call(CallPiece { more: delta.get("arguments").id(), ..piece })
            }
            "function_call" => read_step(event, delta, shape),
            kind => read_providers_step(kind, delta, shape),
        },
        "step.stop" => shape.push_end(group),
        // An earlier version has events of these kinds too, and holds its calls in others, which we don't read.
        kind if kind.starts_with("interaction.") => {
            let interaction = event.get("interaction").or(event);
            read_interaction(interaction, shape);
            if interaction.get("status").is("requires_action") || kind == "interaction.completed" {
                shape.push_stop(interaction.get("status"), "requires_action", COMPLETED);
            }
            return matches!(kind, "interaction.created" | "interaction.completed");
        }
        _ => return false,
    }
    true
}

pub fn text_step(index: u64, text: &str) -> Vec<(&'static str, String)> {
    let event = |kind, rest: &str| (kind, format!(r#"{{"event_type":"{kind}","index":{index}{rest}}}"#));
    vec![
        event("step.start", r#","step":{"type":"model_output"}"#),
        event("step.delta", &format!(r#","delta":{{"type":"text","text":{}}}"#, quoted(text))),
        event("step.stop", ""),
    ]
}
