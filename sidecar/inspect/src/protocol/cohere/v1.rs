//! Version 1. A call has no id, and comes up to four times: in pieces, whole, in the final reply, and in that reply's
//! history. Its place in its list stands for an id, so that it is judged once.

use crate::edit::Edit;
use crate::json::{Value, quoted, remove_items};
use crate::protocol::citations::Unit;
use crate::protocol::delta::{ANSWER, CallPiece, Delta, Joining, kind_named};
use crate::protocol::shape::{Callee, Form, Reach, Role, Shape, Slot};
use crate::protocol::{Prompt, RefusedCalls};

pub fn read_request<'a>(request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
    let (message, history) = (request.get("message"), request.get("chat_history"));
    let has_own_key = request.get("preamble").exists() || history.elements().any(|turn| turn.get("message").exists());
    if !message.is_string() || !(prompt.is_at_own_endpoint() || (has_own_key && prompt.is_for_model(request))) {
        return false;
    }
    for turn in history.elements() {
        let role = turn.get("role");
        if role.is("USER") || role.is("CHATBOT") {
            prompt.shape.add(
                if role.is("USER") { Role::User } else { Role::Answer },
                turn.get("message"),
                None,
                Form::Talk,
            );
        }
        turn.get("tool_calls")
            .elements()
            .for_each(|call| prompt.call(call.missing(), call.get("name"), call.get("parameters")));
        read_results(turn, prompt);
    }
    prompt.said(message, true);
    read_results(request, prompt);
    prompt.tools(request, "tools", &["force_single_step"]);
    let connectors = request.get("connectors");
    prompt.shape.tie_members(connectors, request, &["connectors"]);
    for connector in connectors.elements() {
        let name = connector.get("id").string().unwrap_or_default().replace('-', "_");
        prompt.define(connector, Slot::new(connectors, connector), name, Some(Reach::Anywhere));
    }
    prompt.shape.history.names.push(request.get("conversation_id").id());
    (prompt.shape.history.previous, prompt.shape.history.may_be_stored) = (request.get("conversation_id").id(), true);
    prompt.finish(request, true)
}

/// A result repeats its call.
fn read_results<'a>(holder: Value<'a>, prompt: &mut Prompt<'_, 'a>) {
    for result in holder.get("tool_results").elements() {
        let (call, name) = (result.get("call"), result.get("call").get("name"));
        prompt.call(call.missing(), name, call.get("parameters"));
        prompt.result(call.missing(), name, result.get("outputs"), Form::Text((r#"[{"error":"#, "}]")));
    }
}

fn callee(place: u64, name: Value<'_>) -> Callee {
    Callee { id: place.to_string().into(), ..Callee::named(name) }
}

fn read_calls(holder: Value<'_>, shape: &mut Shape) {
    for (place, call) in (0..).zip(holder.all("tool_calls").flat_map(Value::elements)) {
        shape.add_call(callee(place, call.get("name")), Slot::new(holder, call), call, "parameters");
    }
}

pub fn read_reply(reply: Value<'_>, shape: &mut Shape) {
    let text = reply.get("text");
    if !text.is_string() || !reply.get("generation_id").or(reply.get("chat_history")).exists() {
        return;
    }
    shape.claim();
    shape.mark(Role::Answer, text);
    shape.cite(text, reply.get("citations").elements(), Unit::Characters);
    reply.get("citations").elements().for_each(|citation| shape.mark(Role::Answer, citation.get("text")));
    read_calls(reply, shape);
    // The agent sends this history back, so it gets its values again, and its last turn is the reply once more.
    let history = reply.get("chat_history");
    for turn in history.elements() {
        shape.add(Role::Answer, turn.get("message"), None, Form::Talk);
    }
    history
        .elements()
        .last()
        .into_iter()
        .filter(|turn| turn.get("role").is("CHATBOT"))
        .for_each(|turn| read_calls(turn, shape));
    shape.count_tokens(reply.get("meta").get("tokens"), &["input_tokens"], &["output_tokens"]);
}

pub fn read_event(event: Value<'_>, shape: &mut Shape) -> bool {
    match &*event.get("event_type").text().unwrap_or_default() {
        "stream-start" | "search-queries-generation" => {}
        "search-results" => shape.mark(Role::Result, event.get("documents")),
        "text-generation" => shape.push_text((ANSWER, 0), Role::Answer, event.get("text")),
        "citation-generation" => {
            event.get("citations").elements().for_each(|citation| shape.mark(Role::Answer, citation.get("text")));
            shape.push_citations((ANSWER, 0), event.get("citations").elements(), Unit::Characters);
        }
        "tool-calls-chunk" => {
            let delta = event.get("tool_call_delta");
            shape.push_text((kind_named(b"plan"), 0), Role::Answer, event.get("text").or(delta.get("text")));
            if delta.get("name").or(delta.get("parameters")).exists() {
                let piece = CallPiece::numbered(delta.get("index"), Joining::Entries);
                let (index, name, more) = (piece.group, delta.get("name"), delta.get("parameters").id());
                shape.push_call(CallPiece {
                    group: 0,
                    index,
                    more,
                    ..piece.opening(callee(index, name), name, name.missing())
                });
            }
        }
        "tool-calls-generation" => {
            shape.mark(Role::Answer, event.get("text"));
            read_calls(event, shape);
            shape.push_end(0);
        }
        "stream-end" => {
            read_reply(event.get("response"), shape);
            shape.push(Delta::TextEnds(None));
            shape.push(Delta::CallsEnd(0));
        }
        _ => return false,
    }
    true
}

pub fn refuse_calls(refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
    let holder = refused.message;
    if !holder.get("event_type").exists() {
        return refused.move_into_text(
            holder,
            if holder.get("role").exists() { "message" } else { "text" },
            &[],
            edits,
        );
    }
    // The reasons are in events of their own.
    remove_items(holder.get("tool_calls"), |call| refused.calls.iter().any(|(it, _)| it.id() == call.id()), edits);
}

pub fn text_events(text: &str) -> Vec<(&'static str, String)> {
    vec![("", format!(r#"{{"is_finished":false,"event_type":"text-generation","text":{}}}"#, quoted(text)))]
}
