//! A request's contents and tools.

use super::{call_of, either, hosted_tool, is_thought};
use crate::json::Value;
use crate::protocol::shape::{Form, Reach, Role, Slot, ToolChoice, UNTYPED_TEXT};
use crate::protocol::{Prompt, Service};

pub fn read<'a>(root: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
    let wrapped = root.get("request").or(root.get("generateContentRequest"));
    let request = if wrapped.get("contents").exists() { wrapped } else { root };
    let contents = request.get("contents");
    if !contents.each().any(|content| content.get("parts").exists()) {
        let input = either(root.get("batch"), "inputConfig", "input_config");
        if input.exists() {
            prompt.shape.history.previous = either(input, "fileName", "file_name").id();
        }
        return prompt.batch(input.get("requests").get("requests").elements())
            || read_embedded(root, prompt)
            || read_turnless(root, prompt);
    }
    contents.each().for_each(|content| read_content(content, prompt));
    read_tools(request, prompt);
    prompt.shape.history.previous = either(request, "cachedContent", "cached_content").id();
    prompt.shape.history.may_be_stored = true;
    prompt.finish(contents, true)
}

/// A cache needs no contents, and the Live API has messages of their own for tools and for results.
fn read_turnless<'a>(root: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
    let (holder, responses) = match prompt.endpoint.service {
        Service::Live => (
            root.get("setup"),
            either(either(root, "toolResponse", "tool_response"), "functionResponses", "function_responses"),
        ),
        // Other APIs store tools too, for a model whose name is no path.
        Service::Store if root.get("model").text().is_some_and(|model| model.contains("models/")) => {
            (root, root.missing())
        }
        _ => return false,
    };
    if !holder.is_object() && !responses.exists() {
        return false;
    }
    read_tools(holder, prompt);
    responses.each().for_each(|it| prompt.result(it.get("id"), it.get("name"), it.get("response"), Form::Object));
    prompt.shape.history.may_be_stored = true;
    prompt.finish(root, true)
}

fn read_embedded(root: Value<'_>, prompt: &mut Prompt<'_, '_>) -> bool {
    let contents = root.get("requests").elements().chain([root]).map(|request| request.get("content"));
    let contents: Vec<_> = contents.filter(|content| content.get("parts").exists()).collect();
    contents.iter().for_each(|content| prompt.shape.mark(Role::Other, *content));
    prompt.shape.is_prompt |= !contents.is_empty();
    !contents.is_empty()
}

fn read_content<'a>(content: Value<'a>, prompt: &mut Prompt<'_, 'a>) {
    let (by_model, parts) = (content.get("role").is("model"), content.get("parts"));
    for part in parts.each() {
        let (call, response) = (call_of(part), either(part, "functionResponse", "function_response"));
        prompt.call(call.get("id"), call.get("name"), call.get("args"));
        prompt.result(response.get("id"), response.get("name"), response.get("response"), Form::Object);
        if is_thought(part) {
            prompt.thinking(part.get("text"), parts, part);
        } else if part.get("text").exists() {
            prompt.said(part.get("text"), !by_model);
        } else if either(part, "inlineData", "inline_data").exists() {
            prompt.attached(part, !by_model, UNTYPED_TEXT);
        }
    }
    if by_model {
        prompt.model_spoke(content);
    }
}

fn read_tools<'a>(request: Value<'a>, prompt: &mut Prompt<'_, 'a>) {
    let tools = request.get("tools");
    prompt.shape.tie_members(tools, request, &["tools", "toolConfig", "tool_config"]);
    for tool in tools.each() {
        prompt.shape.ties.extend(tools.is_array().then_some((tool.id(), Slot::new(tools, tool))));
        for (key, value) in tool.members().filter(|(_, value)| value.is_set()) {
            let key = key.text().unwrap_or_default();
            match hosted_tool(&key) {
                (name, _) if name == "functionDeclarations" => prompt.tools(tool, &key, &[]),
                (name, _) if name == "mcpServers" => {
                    prompt.shape.ties.push((value.id(), Slot::new(tool, value)));
                    for server in value.elements() {
                        let url = either(server, "streamableHttpTransport", "streamable_http_transport").get("url");
                        prompt.define(server, Slot::new(value, server), "mcp".into(), Some(Reach::Server(url.id())));
                    }
                }
                (name, reach) => prompt.define(value, Slot::new(tool, value), name, reach),
            }
        }
    }
    let config =
        either(either(request, "toolConfig", "tool_config"), "functionCallingConfig", "function_calling_config");
    let names = either(config, "allowedFunctionNames", "allowed_function_names");
    names.elements().for_each(|name| prompt.mention(name, Slot::new(names, name)));
    prompt.shape.tie_members(names, request, &["toolConfig", "tool_config"]);
    let mut listed = names.elements();
    if config.get("mode").is("ANY") {
        let only = listed.next().filter(|_| listed.next().is_none()).and_then(Value::string);
        prompt.shape.choice = only.map_or(ToolChoice::Any, ToolChoice::Named);
    }
}
