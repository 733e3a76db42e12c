//! The events that stand for a refused call, and the error event that ends a stream, in each API's own words.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use http::StatusCode;

use super::calls::HeldCall;
use super::frame::Framing;
use super::queue::Queue;
use crate::denial::{error_json, explain};
use crate::json::{Document, Value, quoted, remove_elements, remove_members, replace};
use crate::model::responses_message;
use crate::scope::Cx;
use crate::{Finding, Protocol};

/// Runs `change` on a held event's JSON.
fn with_event<T>(
    queue: &mut Queue,
    number: u64,
    change: impl FnOnce(Value<'_>, &mut Vec<crate::edit::Edit>) -> T,
) -> Option<T> {
    let pending = queue.get(number);
    let document = Document::parse(pending.frame.payload.as_ref()?, usize::MAX).ok()?;
    Some(change(document.root(), &mut pending.edits))
}

/// Turns each refused call of one group into text that gives the reason.
pub fn replace_calls(protocol: Protocol, calls: &[HeldCall], closer: Option<u64>, queue: &mut Queue) {
    if protocol == Protocol::OpenAiChat {
        return chat(calls, closer, queue);
    }
    for call in calls {
        let (Some(reason), Some(&(first, _))) = (&call.reason, call.events.first()) else { continue };
        let events = match protocol {
            Protocol::Anthropic => Some(anthropic(call.group, reason)),
            _ => with_event(queue, first, |event, _| responses(event, call.group, reason)),
        };
        for event in call.events.iter().map(|(event, _)| *event).chain(closer) {
            queue.get(event).dropped = true;
        }
        let framing = queue.framing;
        let framed = |(kind, rest): (&str, String)| framing.event(kind, &format!(r#"{{"type":"{kind}",{rest}}}"#));
        queue.get(first).before.extend(events.into_iter().flatten().map(framed));
    }
}

fn anthropic(index: u64, reason: &str) -> Vec<(&'static str, String)> {
    let text = quoted(reason);
    vec![
        ("content_block_start", format!(r#""index":{index},"content_block":{{"type":"text","text":""}}"#)),
        ("content_block_delta", format!(r#""index":{index},"delta":{{"type":"text_delta","text":{text}}}"#)),
        ("content_block_stop", format!(r#""index":{index}"#)),
    ]
}

fn responses(first: Value<'_>, index: u64, reason: &str) -> Vec<(&'static str, String)> {
    let (call_id, text) = (first.get("item").get("call_id"), quoted(reason));
    let ((id, empty), (_, whole)) = (responses_message(call_id, None), responses_message(call_id, Some(reason)));
    let item =
        format!(r#""sequence_number":{},"output_index":{index}"#, first.get("sequence_number").number().unwrap_or(0));
    let content = format!(r#"{item},"item_id":"{id}","content_index":0"#);
    let part = |text: &str| format!(r#"{content},"part":{{"type":"output_text","text":{text},"annotations":[]}}"#);
    vec![
        ("response.output_item.added", format!(r#"{item},"item":{empty}"#)),
        ("response.content_part.added", part("\"\"")),
        ("response.output_text.delta", format!(r#"{content},"delta":{text},"logprobs":[]"#)),
        ("response.output_text.done", format!(r#"{content},"text":{text},"logprobs":[]"#)),
        ("response.content_part.done", part(&text)),
        ("response.output_item.done", format!(r#"{item},"item":{whole}"#)),
    ]
}

/// The SDKs use a call's index as its place in a list, so the calls that stay close up.
fn chat(calls: &[HeldCall], closer: Option<u64>, queue: &mut Queue) {
    let group = calls[0].group;
    let kept: BTreeSet<u64> = calls.iter().filter(|call| call.reason.is_none()).map(|call| call.index).collect();
    let vacated: BTreeSet<u64> = calls.iter().map(|call| call.index).filter(|index| !kept.contains(index)).collect();
    let mut entries: BTreeMap<u64, Vec<(usize, &HeldCall)>> = BTreeMap::new();
    for call in calls {
        call.events.iter().for_each(|&(event, node)| entries.entry(event).or_default().push((node, call)));
    }
    for (&event, entries) in &entries {
        with_event(queue, event, |event, edits| {
            let call_at = |item: Value| entries.iter().find(|(node, _)| *node == item.index).map(|(_, call)| *call);
            let is_refused = |item: Value| call_at(item).is_some_and(|call| call.reason.is_some());
            for delta in own_choices(event, group).map(|choice| choice.get("delta")) {
                let (items, mut gone) = (delta.get("tool_calls"), Vec::new());
                for (item, call) in items.elements().filter_map(|item| Some((item, call_at(item)?))) {
                    let index = call.index - vacated.range(..call.index).count() as u64;
                    replace(item.get("index"), index.to_string(), edits);
                }
                gone.extend((remove_elements(items, is_refused, edits) == 0).then_some("tool_calls"));
                gone.extend(is_refused(delta.get("function_call")).then_some("function_call"));
                remove_members(delta, &gone, edits);
            }
        });
    }
    let Some(last) = closer.or(entries.keys().last().copied()) else { return };
    let reasons: Vec<_> = calls.iter().filter_map(|call| call.reason.as_deref()).collect();
    let chunk = with_event(queue, last, |event, edits| {
        for choice in own_choices(event, group).filter(|_| kept.is_empty() && closer.is_some()) {
            replace(choice.get("finish_reason"), "\"stop\"", edits);
        }
        let head = ["id", "object", "created", "model"].into_iter().filter(|name| event.get(name).exists());
        let head: String =
            head.map(|name| format!(r#""{name}":{},"#, String::from_utf8_lossy(event.get(name).raw()))).collect();
        let content = quoted(&reasons.join("\n"));
        format!(r#"{{{head}"choices":[{{"index":{group},"delta":{{"content":{content}}},"finish_reason":null}}]}}"#)
    });
    let chunk = chunk.map(|chunk| queue.framing.event("", &chunk));
    queue.get(last).before.extend(chunk);
}

fn own_choices(event: Value<'_>, group: u64) -> impl Iterator<Item = Value<'_>> {
    event.get("choices").elements().filter(move |choice| choice.get("index").number().unwrap_or(0) == group)
}

/// The last event of a stream that is cut, and whether the client is sure to take it for an error.
/// `in_array` is the last byte that was sent of an array that is still open.
pub fn error_event(cx: Cx<'_>, framing: Framing, in_array: Option<u8>, finding: &Finding) -> (Bytes, bool) {
    let (id, message) = (cx.scope.id, explain(finding, Some(cx.scope.id)));
    let (protocol, answer) = {
        let state = cx.scope.state.lock();
        (state.report.protocol, state.caller.as_ref().and_then(|caller| caller.answer_all(&message, id)))
    };
    let error = error_json(protocol, StatusCode::FORBIDDEN, finding, id);
    let event = match (protocol, answer, in_array) {
        (_, Some(answer), _) => return (framing.event("message", &answer), true),
        (_, _, Some(last)) => format!("{}{error}]", if last == b'}' { "," } else { "" }).into(),
        // Gemini sends an error as bare JSON, even among events, and its SDKs look for just that.
        (Protocol::Gemini, ..) => format!("{error}\n").into(),
        (Protocol::OpenAiChat, ..) => framing.event("", &error),
        (Protocol::OpenAiResponses, ..) => {
            let own = format!(r#""code":"blocked_by_outrider","message":{},"param":null"#, quoted(&message));
            framing.event("error", &format!(r#"{{"type":"error","sequence_number":0,{own},{}"#, &error[1..]))
        }
        _ => framing.event("error", &error),
    };
    (event, protocol.gen_ai().is_some())
}
