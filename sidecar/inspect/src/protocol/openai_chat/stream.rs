//! The chunks of a streamed chat completion.

use super::{REASONING, callee_of, citations_of, function_of, read_choice};
use crate::json::Value;
use crate::protocol::citations::Unit;
use crate::protocol::delta::{ANSWER, CallPiece, Joining, kind_named};
use crate::protocol::shape::{Role, Shape};

pub fn read(event: Value<'_>, shape: &mut Shape) -> bool {
    let mut is_chunk = false;
    for choices in event.all("choices") {
        // The first and the last chunk may have only a filter's results, or the usage.
        is_chunk |= choices.nodes().len() == 1 && (event.get("object").exists() || event.get("usage").exists());
        shape.is_only_usage = choices.nodes().len() == 1 && event.get("usage").is_object();
        choices.elements().for_each(|choice| is_chunk |= read_delta(choice, shape));
    }
    shape.count_tokens(event.get("usage"), &["prompt_tokens"], &["completion_tokens"]);
    is_chunk
}

fn read_delta(choice: Value<'_>, shape: &mut Shape) -> bool {
    let (delta, group) = (choice.get("delta"), choice.get("index").number().unwrap_or(0));
    let (is_whole, text) = (choice.get("message").is_object(), choice.get("text"));
    match is_whole {
        true => read_choice(choice, shape),
        false => shape.push_text((ANSWER, group), Role::Answer, text),
    }
    for (key, value) in delta.members() {
        match key.bytes().as_deref().unwrap_or_default() {
            b"content" => shape.push_text((ANSWER, group), Role::Answer, value),
            name @ b"refusal" => shape.push_text((kind_named(name), group), Role::Answer, value),
            name @ (b"reasoning" | b"reasoning_content") => {
                shape.push_text((kind_named(name), group), Role::Other, value)
            }
            b"tool_calls" => {
                value.elements().enumerate().for_each(|(at, call)| shape.push_call(piece(group, Some(at), call)))
            }
            b"function_call" if value.is_object() => shape.push_call(piece(group, None, value)),
            _ if REASONING.iter().any(|name| key.is(name)) => shape.mark(Role::Thinking, value),
            _ => {}
        }
    }
    shape.push_citations((ANSWER, group), citations_of(delta), Unit::Characters);
    shape.spell(delta.get("content").or(text), choice.get("logprobs"), "null");
    let finished = choice.get("finish_reason");
    if finished.is_set() && !finished.is("") {
        shape.push_end(group);
    }
    is_whole || delta.exists() || finished.exists() || text.is_string()
}

/// `position` is the entry's place in `tool_calls`, or None for the older `function_call`.
fn piece(group: u64, position: Option<usize>, call: Value<'_>) -> CallPiece {
    let ((function, key), number, callee) = (function_of(call), call.get("index"), callee_of(call));
    // Some servers leave the index out, and clients then guess which call a nameless piece continues.
    let index = position.map_or(CallPiece::UNLISTED, |position| number.number().unwrap_or(position as u64));
    let is_guessed = !number.is_set() && callee.name.as_deref().is_none_or(str::is_empty);
    let (arguments, missing) = (function.get(key), call.missing());
    let (more, whole) = if arguments.is_object() { (missing, arguments) } else { (arguments, missing) };
    let piece = CallPiece::numbered(number, Joining::Entries).opening(callee, function.get("name"), whole);
    CallPiece { group, index, unclear: piece.unclear || is_guessed, more: more.id(), entry: call.id(), ..piece }
}
