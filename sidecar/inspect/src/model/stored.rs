//! A provider that stores a response still waits for the output of a call that we refused. The agent never saw that
//! call, so we supply the output when the agent continues from that response.

use crate::edit::Edit;
use crate::json::{Value, quoted};
use crate::scope::Cx;
use crate::shape::{Form, Part};

fn key(cx: Cx<'_>, response_id: Value<'_>) -> Option<u64> {
    Some(cx.engine.memory.key((&cx.scope.target, response_id.bytes()?)))
}

/// Notes the refused calls of a Responses reply, or of the event that completes one.
pub fn remember_refusals(cx: Cx<'_>, root: Value<'_>, refused: &[(&Part<'_>, String)]) {
    let outputs = refused.iter().filter_map(|(part, reason)| {
        let Form::ResponsesCall { item } = part.form else { return None };
        let kind = item.get("type").text().filter(|kind| matches!(&**kind, "function_call" | "custom_tool_call"))?;
        let (id, output) = (quoted(&item.get("call_id").text()?), quoted(reason));
        Some(format!(r#"{{"type":"{kind}_output","call_id":{id},"output":{output}}}"#))
    });
    let outputs = outputs.collect::<Vec<_>>().join(",");
    if let Some(key) = key(cx, root.get("response").or(root).get("id")).filter(|_| !outputs.is_empty()) {
        let weight = outputs.len();
        cx.engine.memory.owed_outputs.lock().insert(key, outputs, weight);
    }
}

/// Puts the outputs that the previous response waits for at the start of a request's input.
pub fn supply_outputs(cx: Cx<'_>, root: Value<'_>, edits: &mut Vec<Edit>) {
    let key = key(cx, root.get("previous_response_id"));
    let Some(outputs) = key.and_then(|key| cx.engine.memory.owed_outputs.lock().get(&key).cloned()) else { return };
    let (input, mut insert) =
        (root.get("input"), |at: usize, text: &str| edits.push(Edit::structural(at..at, text.as_bytes())));
    if input.is_array() {
        insert(input.span().start + 1, &(outputs + if input.nodes().len() > 1 { "," } else { "" }));
    } else if input.is_string() {
        insert(input.span().start, &format!(r#"[{outputs},{{"role":"user","content":"#));
        insert(input.span().end, "}]");
    }
}
