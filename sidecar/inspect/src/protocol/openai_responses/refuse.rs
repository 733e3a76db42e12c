//! A refused call becomes a message. The provider knows nothing of that: it refuses our message's id, and if it stores
//! the response it still waits for the call's output. So the next request is amended.

use foldhash::HashSet;

use super::conversation_of;
use crate::edit::Edit;
use crate::json::{Value, quoted, remove_items, remove_members, replace};
use crate::protocol::{RefusedCalls, stored};

const OWN_ID: &str = "msg_outrider_";
/// One white pixel. A computer's output can be nothing but a screenshot.
const BLANK_SCREEN: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg==";

/// The id and the JSON of the message that stands for a call; still empty if there is no text.
fn message(call: Value<'_>, text: Option<&str>) -> (String, String) {
    let call_id = call.get("call_id").text().unwrap_or_default();
    let id: String = OWN_ID.chars().chain(call_id.chars().filter(char::is_ascii_alphanumeric).take(40)).collect();
    let (status, content) = text.map_or(("in_progress", String::new()), |text| ("completed", part(&quoted(text))));
    let json =
        format!(r#"{{"type":"message","id":"{id}","role":"assistant","status":"{status}","content":[{content}]}}"#);
    (id, json)
}

fn part(text: &str) -> String {
    format!(r#"{{"type":"output_text","text":{text},"annotations":[]}}"#)
}

pub fn calls(refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
    refused.calls.iter().for_each(|(item, reason)| replace(*item, message(*item, Some(reason)).1, edits));
    let (response, outputs) =
        (refused.message, refused.calls.iter().filter_map(|(item, reason)| output(*item, reason.trim_start())));
    stored::owe_outputs(
        refused.scope,
        &conversation_of(response).or(response.get("id")).bytes().unwrap_or_default(),
        outputs,
    );
}

/// The events of the message that stands for the call which `first` opens.
pub fn message_events(first: Value<'_>, reason: &str) -> Vec<(&'static str, String)> {
    let ((id, empty), (_, whole)) = (message(first.get("item"), None), message(first.get("item"), Some(reason)));
    let (place, text) = (first.copy_members(&["sequence_number", "output_index", "stream_id"]), quoted(reason));
    let event = |kind, rest: String| (kind, format!(r#"{{"type":"{kind}",{place}{rest}}}"#));
    let content = format!(r#""item_id":"{id}","content_index":0"#);
    vec![
        event("response.output_item.added", format!(r#""item":{empty}"#)),
        event("response.content_part.added", format!(r#"{content},"part":{}"#, part("\"\""))),
        event("response.output_text.delta", format!(r#"{content},"delta":{text},"logprobs":[]"#)),
        event("response.output_text.done", format!(r#"{content},"text":{text},"logprobs":[]"#)),
        event("response.content_part.done", format!(r#"{content},"part":{}"#, part(&text))),
        event("response.output_item.done", format!(r#""item":{whole}"#)),
    ]
}

/// The item that answers a refused call, by the call's id.
fn output(call: Value<'_>, reason: &str) -> Option<(String, String)> {
    let (kind, call_id, text) = (call.get("type").text()?, call.get("call_id").string()?, quoted(reason));
    let id = quoted(&call_id);
    let rest = match &*kind {
        "shell_call" => {
            format!(r#""output":[{{"stdout":"","stderr":{text},"outcome":{{"type":"exit","exit_code":1}}}}]"#)
        }
        "local_shell_call" => format!(r#""id":{id},"output":{text}"#),
        "apply_patch_call" => format!(r#""status":"failed","output":{text}"#),
        "computer_call" => format!(r#""output":{{"type":"computer_screenshot","image_url":"{BLANK_SCREEN}"}}"#),
        _ => format!(r#""output":{text}"#),
    };
    Some((call_id, format!(r#"{{"type":"{kind}_output","call_id":{id},{rest}}}"#)))
}

/// The provider also refuses reasoning that none of its own items follows.
pub fn strip_own_ids(input: Value<'_>, edits: &mut Vec<Edit>) {
    // The latest run of reasoning items, and whether messages of ours, and nothing else, have come since.
    let (mut reasoning, mut only_ours, mut orphans) = (Vec::new(), false, HashSet::default());
    for item in input.elements().chain([input.missing()]) {
        if item.get("id").bytes().is_some_and(|id| id.starts_with(OWN_ID.as_bytes())) {
            // A reference is nothing but its id.
            if item.get("type").is("message") || item.get("role").exists() {
                remove_members(item, &["id"], edits);
            } else {
                orphans.insert(item.index);
            }
            only_ours = true;
            continue;
        }
        let kind = item.get("type");
        if only_ours && !kind.bytes().is_some_and(|kind| kind.ends_with(b"_call")) {
            orphans.extend(reasoning.iter().copied());
        }
        if std::mem::take(&mut only_ours) || !kind.is("reasoning") {
            reasoning.clear();
        }
        reasoning.extend(kind.is("reasoning").then_some(item.index));
    }
    if !orphans.is_empty() {
        remove_items(input, |item| orphans.contains(&item.index), edits);
    }
}
