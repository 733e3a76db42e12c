//! Takes refused tools, calls and results out of a message, and leaves one that its reader still accepts.

use foldhash::HashSet;

use crate::edit::Edit;
use crate::json::{Document, Value, quoted, remove_elements, remove_members, replace, set_member};
use crate::shape::{Form, Part};

/// How the ids of our own Responses messages begin.
pub(super) const OWN_ID: &str = "msg_outrider_";

type Refused<'r, 'a> = [(&'r Part<'a>, String)];

/// Adds the edits for each refused part, which comes with its reason. Parts of other forms are the caller's.
pub fn refuse(document: &Document<'_>, refused: &Refused<'_, '_>, edits: &mut Vec<Edit>) {
    // Containers that several parts share, and that are rewritten once for all of them.
    let mut done = HashSet::default();
    for (part, reason) in refused {
        let text = quoted(reason);
        let value = document.value(part.nodes.start);
        match part.form {
            Form::Whole | Form::Mcp { .. } => {}
            Form::Text => replace(value, text, edits),
            Form::Object => {
                let object = format!(r#"{{"error":{text}}}"#);
                replace(value, if value.is_string() { quoted(&object) } else { object }, edits);
            }
            Form::ProviderResult { kind } => {
                let kind = quoted(&format!("{}_error", kind.text().unwrap_or_default()));
                replace(value, format!(r#"{{"type":{kind},"error_code":"unavailable"}}"#), edits);
            }
            Form::Listed { list, request } => {
                if done.insert(request.or(list).index) {
                    definitions(list, request, refused, edits);
                }
            }
            Form::ChatCall { choice, message, .. } => {
                if done.insert(message.index) {
                    chat_calls(choice, message, refused, edits);
                }
            }
            Form::AnthropicCall { message, block } => {
                replace(block, format!(r#"{{"type":"text","text":{text}}}"#), edits);
                if done.insert(message.index) {
                    anthropic_stop(message, refused, edits);
                }
            }
            Form::ResponsesCall { item } => {
                replace(item, responses_message(item.get("call_id"), Some(reason)).1, edits);
            }
            Form::GeminiCall { part } => replace(part, format!(r#"{{"text":{text}}}"#), edits),
        }
    }
    hand_on_signatures(document, refused, edits);
}

/// Gemini signs only the first of a turn's calls, and refuses a history whose first call is unsigned.
fn hand_on_signatures(document: &Document<'_>, refused: &Refused<'_, '_>, edits: &mut Vec<Edit>) {
    let calls = refused.iter().filter_map(|(part, _)| match part.form {
        Form::GeminiCall { part } => Some(part.index),
        _ => None,
    });
    let gone: HashSet<usize> = calls.collect();
    let signature = |part| super::either(part, "thoughtSignature", "thought_signature");
    for part in gone.iter().map(|&index| document.value(index)).filter(|&part| signature(part).is_string()) {
        let mut next = document.value(part.nodes().end);
        while gone.contains(&next.index) && !signature(next).exists() {
            next = document.value(next.nodes().end);
        }
        if super::either(next, "functionCall", "function_call").exists() && !signature(next).exists() {
            set_member(next, "thoughtSignature", &String::from_utf8_lossy(signature(part).raw()), edits);
        }
    }
}

/// Providers refuse an empty list of tools, and a choice of a tool that is not in the list.
fn definitions(list: Value<'_>, request: Value<'_>, refused: &Refused<'_, '_>, edits: &mut Vec<Edit>) {
    let dropped: HashSet<usize> = refused.iter().map(|(part, _)| part.nodes.start).collect();
    if !request.exists() {
        remove_elements(list, |tool| dropped.contains(&tool.index), edits);
        return;
    }
    let mut gone = Vec::new();
    if prune(request.get("tools"), &dropped, edits) {
        gone.extend(["tools", "tool_choice", "parallel_tool_calls", "toolConfig", "tool_config"]);
    }
    if prune(request.get("functions"), &dropped, edits) {
        gone.extend(["functions", "function_call"]);
    }
    for key in ["tool_choice", "function_call"] {
        let chosen = request.get(key).get("function").or(request.get(key)).get("name").text();
        if chosen.is_some()
            && refused.iter().any(|(part, _)| part.tool == chosen && matches!(part.form, Form::Listed { .. }))
        {
            gone.push(key);
        }
    }
    remove_members(request, &gone, edits);
}

/// Removes the dropped tools from a list, and the groups that they leave empty. Tells whether nothing is left.
fn prune(list: Value<'_>, dropped: &HashSet<usize>, edits: &mut Vec<Edit>) -> bool {
    let mut inner = Vec::new();
    let mut goes = |tool: Value| {
        let group = super::either(tool, "functionDeclarations", "function_declarations").or(tool.get("tools"));
        dropped.contains(&tool.index) || prune(group, dropped, &mut inner)
    };
    let emptied = match list.is_object() {
        true => goes(list),
        false => remove_elements(list, goes, edits) == 0 && list.elements().next().is_some(),
    };
    edits.append(&mut inner);
    emptied
}

fn chat_calls(choice: Value<'_>, message: Value<'_>, refused: &Refused<'_, '_>, edits: &mut Vec<Edit>) {
    let own = refused.iter().filter_map(|(part, reason)| match part.form {
        Form::ChatCall { message: holder, item, .. } if holder.index == message.index => Some((item.index, &**reason)),
        _ => None,
    });
    let (items, reasons): (HashSet<usize>, Vec<&str>) = own.unzip();
    let mut gone = vec!["function_call"];
    if remove_elements(message.get("tool_calls"), |item| items.contains(&item.index), edits) == 0 {
        gone.push("tool_calls");
        replace(choice.get("finish_reason"), "\"stop\"", edits);
    }
    let (content, reasons) = (message.get("content"), reasons.join("\n"));
    if message.members().all(|(key, _)| gone.iter().any(|name| key.is(name))) {
        return replace(message, format!(r#"{{"role":"assistant","content":{}}}"#, quoted(&reasons)), edits);
    }
    remove_members(message, &gone, edits);
    if content.is_string() && !content.is("") {
        let (end, text) = (content.span().end - 1, quoted(&format!("\n{reasons}")));
        edits.push(Edit::structural(end..end, &text.as_bytes()[1..text.len() - 1]));
    } else {
        set_member(message, "content", &quoted(&reasons), edits);
    }
}

fn anthropic_stop(message: Value<'_>, refused: &Refused<'_, '_>, edits: &mut Vec<Edit>) {
    let calls = message.get("content").elements().filter(|block| block.get("type").is("tool_use")).count();
    let is_own = |form| matches!(form, Form::AnthropicCall { message: holder, .. } if holder.index == message.index);
    if refused.iter().filter(|(part, _)| is_own(part.form)).count() == calls
        && message.get("stop_reason").is("tool_use")
    {
        replace(message.get("stop_reason"), "\"end_turn\"", edits);
    }
}

/// The id and the JSON of the message that stands for a refused Responses call; still empty if there is no text.
pub fn responses_message(call_id: Value<'_>, text: Option<&str>) -> (String, String) {
    let call_id = call_id.text().unwrap_or_default();
    let id: String = OWN_ID.chars().chain(call_id.chars().filter(char::is_ascii_alphanumeric).take(40)).collect();
    let (status, content) = match text {
        Some(text) => ("completed", format!(r#"{{"type":"output_text","text":{},"annotations":[]}}"#, quoted(text))),
        None => ("in_progress", String::new()),
    };
    let json =
        format!(r#"{{"type":"message","id":"{id}","role":"assistant","status":"{status}","content":[{content}]}}"#);
    (id, json)
}
