//! Version 2's replies. In a stream, texts and calls are each numbered by their place in a list of their own.

use super::COMPLETE;
use crate::edit::Edit;
use crate::json::{Value, quoted, remove_items, remove_members, set_member};
use crate::protocol::citations::Unit;
use crate::protocol::delta::{ANSWER, CallPiece, Delta, Joining, THINKING, kind_named};
use crate::protocol::shape::{Callee, Role, Shape};
use crate::protocol::{RefusedCalls, openai_chat};

fn content_index(citation: Value<'_>) -> u64 {
    citation.get("content_index").number().unwrap_or(0)
}

fn count_tokens(holder: Value<'_>, shape: &mut Shape) {
    shape.count_tokens(holder.get("usage").get("tokens"), &["input_tokens"], &["output_tokens"]);
}

pub fn read_reply(reply: Value<'_>, shape: &mut Shape) {
    let message = reply.get("message");
    if !message.is_object() || !reply.get("finish_reason").is_string() {
        return;
    }
    shape.claim();
    let texts: Vec<_> = message.get("content").elements().map(|block| block.get("text")).collect();
    texts.iter().for_each(|text| shape.mark(Role::Answer, *text));
    shape.mark(Role::Answer, message.get("tool_plan"));
    for citation in message.get("citations").elements() {
        shape.mark(Role::Answer, citation.get("text"));
        if let Some(text) = texts.get(content_index(citation) as usize) {
            shape.cite(*text, citation.each(), Unit::Characters);
        }
    }
    texts.first().iter().for_each(|text| shape.spell(**text, reply.get("logprobs"), "[]"));
    openai_chat::read_calls(reply, message, shape);
    count_tokens(reply, shape);
}

pub fn read_event(event: Value<'_>, shape: &mut Shape) -> bool {
    let (index, delta) = (event.get("index"), event.get("delta"));
    let (piece, said) = (CallPiece::numbered(index, Joining::Items), delta.get("message"));
    let (group, content, function) = (piece.group, said.get("content"), said.get("tool_calls").get("function"));
    match &*event.get("type").text().unwrap_or_default() {
        "message-start" => openai_chat::read_calls(event, said, shape),
        kind @ ("content-start" | "content-delta") => {
            if kind == "content-start" {
                shape.push(Delta::Block { number: None, is_call: false });
            }
            shape.push_text((ANSWER, group), Role::Answer, content.get("text"));
            shape.push_text((THINKING, group), Role::Other, content.get("thinking"));
            shape.spell(content.get("text"), event.get("logprobs"), "null");
        }
        "content-end" => shape.push(Delta::TextEnds(Some(group))),
        "tool-plan-delta" => shape.push_text((kind_named(b"plan"), 0), Role::Answer, said.get("tool_plan")),
        "citation-start" => {
            let citation = said.get("citations");
            shape.mark(Role::Answer, citation.get("text"));
            shape.push_citations((ANSWER, content_index(citation)), citation.each(), Unit::Characters);
        }
        "citation-end" => {}
        kind @ ("tool-call-start" | "tool-call-delta") => {
            let (name, piece) = (function.get("name"), CallPiece { more: function.get("arguments").id(), ..piece });
            shape.push(Delta::Renumber(index.id()));
            shape.push_call(match kind {
                "tool-call-start" => piece.opening(Callee::named(name), name, name.missing()),
                _ => piece,
            });
        }
        "tool-call-end" => {
            shape.push(Delta::Renumber(index.id()));
            shape.push(Delta::CallsEnd(group));
        }
        "message-end" => {
            shape.push_stop(delta.get("finish_reason"), "TOOL_CALL", COMPLETE);
            count_tokens(delta, shape);
        }
        _ => return false,
    }
    true
}

pub fn refuse_calls(refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
    let (message, block) = (refused.message.get("message"), text_block(&refused.reasons()));
    match refused.none_left && message.get("role").exists() {
        true => remove_members(message, &["tool_calls"], edits),
        false => remove_items(
            message.get("tool_calls"),
            |call| refused.calls.iter().any(|(it, _)| it.id() == call.id()),
            edits,
        ),
    };
    match message.get("content").elements().last().map(|last| last.span().end) {
        Some(end) => edits.push(Edit::structural(end..end, format!(",{block}").as_bytes())),
        None => set_member(message, "content", &format!("[{block}]"), edits),
    }
    refused.stop(refused.message.get("finish_reason"), "TOOL_CALL", COMPLETE, edits);
}

fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, quoted(text))
}

pub fn text_events(index: u64, text: &str) -> Vec<(&'static str, String)> {
    let event = |kind, rest: String| (kind, format!(r#"{{"type":"{kind}","index":{index}{rest}}}"#));
    let with = |content: String| format!(r#","delta":{{"message":{{"content":{content}}}}}"#);
    vec![
        event("content-start", with(text_block(""))),
        event("content-delta", with(format!(r#"{{"text":{}}}"#, quoted(text)))),
        event("content-end", String::new()),
    ]
}
