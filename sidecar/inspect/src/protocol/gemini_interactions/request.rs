//! A request's input, which is a text, blocks of content or steps; and its tools.

use super::read_providers_step;
use crate::json::Value;
use crate::protocol::Prompt;
use crate::protocol::shape::{Form, Slot, TYPED_TEXT, ToolChoice};

const OWN_STEPS: [&str; 3] = ["user_input", "model_output", "function_result"];

pub fn read<'a>(request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
    let (input, previous) = (request.get("input"), request.get("previous_interaction_id"));
    let has_own_step = || input.elements().any(|step| OWN_STEPS.iter().any(|kind| step.get("type").is(kind)));
    let has_own_key = previous.or(request.get("generation_config")).or(request.get("system_instruction")).exists();
    let is_for_model = request.get("model").or(request.get("agent")).exists();
    if !input.exists() || !is_for_model || !(prompt.is_at_own_endpoint() || has_own_key || has_own_step()) {
        return false;
    }
    input.each().chain(input.is_string().then_some(input)).for_each(|step| read_step(input, step, prompt));
    if previous.is_set() {
        prompt.goes_on(input);
    }
    prompt.tools(request, "tools", &[]);
    let config = request.get("generation_config");
    let (choice, allowed) = (config.get("tool_choice"), config.get("tool_choice").get("allowed_tools"));
    let names = allowed.get("tools");
    names.elements().for_each(|name| prompt.mention(name, Slot::new(names, name)));
    [names, request.get("tools")].into_iter().for_each(|list| prompt.shape.tie_members(list, config, &["tool_choice"]));
    if choice.is("any") || allowed.get("mode").is("any") {
        prompt.shape.choice = ToolChoice::Any;
    }
    (prompt.shape.history.previous, prompt.shape.history.may_be_stored) = (previous.id(), true);
    prompt.finish(input, true)
}

fn read_step<'a>(input: Value<'a>, step: Value<'a>, prompt: &mut Prompt<'_, 'a>) {
    let kind = step.get("type").text().unwrap_or_default();
    let by_model = matches!(&*kind, "model_output" | "function_call" | "thought") || step.get("role").is("model");
    match &*kind {
        "function_call" => prompt.call(step.get("id"), step.get("name"), step.get("arguments")),
        "function_result" => prompt.result(step.get("call_id"), step.get("name"), step.get("result"), Form::STRING),
        "thought" => prompt.thinking(step, input, step),
        kind if kind.ends_with("_call") || kind.ends_with("_result") => read_providers_step(kind, step, prompt.shape),
        _ => {
            let content = step.get("content").or(step);
            for block in content.each().chain(content.is_string().then_some(content)) {
                prompt.block(block, !by_model, TYPED_TEXT);
            }
        }
    }
    if by_model {
        prompt.model_spoke(step);
    }
}
