//! The tool definitions, past calls, results and signed reasoning in a request to a model.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::{each, either, refuse::OWN_ID, reply::provider_block};
use crate::Protocol;
use crate::edit::Edit;
use crate::json::{Value, remove_elements, remove_members};
use crate::shape::{Form, Role, Shape};

/// Tool names by call id, since a result names only the id.
type Names<'a> = HashMap<Cow<'a, [u8]>, Value<'a>>;

/// Adds the parts of `root` if it is a model request. `hint` is what its path and headers say.
pub fn read_request<'a>(root: Value<'a>, hint: Option<Protocol>, shape: &mut Shape<'a>) {
    let missing = root.missing();
    let (mut messages, mut contents, mut input, mut tools, mut functions) =
        (missing, missing, missing, missing, missing);
    let (mut has_model, mut anthropic) = (false, hint == Some(Protocol::Anthropic));
    for (key, value) in root.members() {
        match key.bytes().as_deref().unwrap_or_default() {
            b"messages" => messages = value,
            b"contents" => contents = value,
            b"input" | b"item" => input = value,
            b"tools" => tools = value,
            b"functions" => functions = value,
            b"model" | b"previous_response_id" => has_model = true,
            b"type" => has_model |= value.is("conversation.item.create") || value.is("response.create"),
            b"anthropic_version" | b"system" => anthropic = true,
            b"request" if value.get("contents").exists() => return read_request(value, hint, shape),
            _ => {}
        }
    }
    let mut names = Names::default();
    if messages.elements().any(|message| message.get("role").exists()) {
        shape.protocol = if anthropic { Protocol::Anthropic } else { Protocol::OpenAiChat };
        messages.elements().for_each(|item| message(item, &mut names, shape));
    } else if each(contents).any(|content| content.get("parts").exists()) {
        shape.protocol = Protocol::Gemini;
        each(contents).flat_map(|content| each(content.get("parts"))).for_each(|part| gemini_part(part, shape));
    } else if input.exists() && (has_model || hint == Some(Protocol::OpenAiResponses)) {
        shape.protocol = Protocol::OpenAiResponses;
        each(input).for_each(|item| responses_item(item, &mut names, shape));
    } else {
        return;
    }
    definitions(tools, root, shape);
    definitions(functions, root, shape);
}

fn definitions<'a>(list: Value<'a>, request: Value<'a>, shape: &mut Shape<'a>) {
    for tool in each(list) {
        let grouped = either(tool, "functionDeclarations", "function_declarations").or(tool.get("tools"));
        if grouped.is_array() {
            definitions(grouped, request, shape);
        } else if list.is_array() {
            let name = tool.get("function").or(tool.get("custom")).or(tool).get("name");
            shape.add(Role::Definition, tool, name.text(), Form::Listed { list, request });
        }
    }
}

fn past_call<'a>(id: Value<'a>, name: Value<'a>, arguments: Value<'a>, names: &mut Names<'a>, shape: &mut Shape<'a>) {
    names.extend(id.bytes().map(|id| (id, name)));
    shape.add(Role::PastCall, arguments, name.text(), Form::Object);
}

fn name_of<'a>(id: Value<'a>, names: &Names<'a>) -> Option<Cow<'a, str>> {
    names.get(&id.bytes()?)?.text()
}

/// Chat and Anthropic messages are read together: gateways take a mix of the two.
fn message<'a>(message: Value<'a>, names: &mut Names<'a>, shape: &mut Shape<'a>) {
    let (role, content) = (message.get("role"), message.get("content"));
    if role.is("tool") || role.is("function") {
        let name = name_of(message.get("tool_call_id"), names);
        let name = name.or_else(|| message.get("name").or(message.get("tool_name")).text());
        return shape.add(Role::Result, content, name, Form::Text);
    }
    for block in content.elements() {
        let kind = block.get("type");
        if kind.is("tool_use") {
            shape.protocol = Protocol::Anthropic;
            past_call(block.get("id"), block.get("name"), block.get("input"), names, shape);
        } else if kind.is("tool_result") {
            shape.protocol = Protocol::Anthropic;
            shape.add(Role::Result, block.get("content"), name_of(block.get("tool_use_id"), names), Form::Text);
        } else if !kind.is("text") {
            provider_block(block, shape);
        }
    }
    if role.is("assistant") {
        for call in message.get("tool_calls").elements().chain([message.get("function_call")]) {
            let function = call.get("function").or(call.get("custom")).or(call);
            let arguments = function.get("arguments").or(function.get("input"));
            past_call(call.get("id"), function.get("name"), arguments, names, shape);
        }
        for key in ["reasoning_details", "thinking_blocks"] {
            shape.mark(Role::Thinking, message.get(key));
        }
    }
}

fn responses_item<'a>(item: Value<'a>, names: &mut Names<'a>, shape: &mut Shape<'a>) {
    match item.get("type").bytes().as_deref().unwrap_or_default() {
        b"function_call" | b"custom_tool_call" => {
            let arguments = item.get("arguments").or(item.get("input"));
            past_call(item.get("call_id"), item.get("name"), arguments, names, shape);
        }
        b"reasoning" | b"compaction" => shape.mark(Role::Thinking, item),
        b"mcp_call" => shape.add(Role::Result, item.get("output"), item.get("name").text(), Form::Text),
        b"computer_call_output" => shape.mark(Role::Result, item.get("output")),
        b"shell_call_output" => {
            for stream in item.get("output").elements().flat_map(|run| [run.get("stdout"), run.get("stderr")]) {
                shape.add(Role::Result, stream, Some("shell".into()), Form::Text);
            }
        }
        kind if kind.ends_with(b"_output") => {
            shape.add(Role::Result, item.get("output"), name_of(item.get("call_id"), names), Form::Text);
        }
        _ => {}
    }
}

fn gemini_part<'a>(part: Value<'a>, shape: &mut Shape<'a>) {
    let call = either(part, "functionCall", "function_call");
    let response = either(part, "functionResponse", "function_response");
    shape.add(Role::PastCall, call.get("args"), call.get("name").text(), Form::Object);
    shape.add(Role::Result, response.get("response"), response.get("name").text(), Form::Object);
    if part.get("thought").raw() == b"true" {
        shape.mark(Role::Thinking, part.get("text"));
    }
}

/// A message that we put in place of a denied call has an id, as clients demand. The provider doesn't know that id,
/// and would refuse a history that has it. It also refuses reasoning that none of its own items follows.
pub fn strip_own_ids(root: Value<'_>, edits: &mut Vec<Edit>) {
    let input = root.get("input");
    // The latest run of reasoning items, and whether messages of ours, and nothing else, have come since.
    let (mut reasoning, mut only_ours, mut orphans) = (Vec::new(), false, HashSet::default());
    for item in input.elements().chain([input.missing()]) {
        if item.get("id").bytes().is_some_and(|id| id.starts_with(OWN_ID.as_bytes())) {
            remove_members(item, &["id"], edits);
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
        remove_elements(input, |item| orphans.contains(&item.index), edits);
    }
}
