//! Bedrock's Converse. InvokeModel carries each model's own format, which that API's reader takes, if it has one.

mod completion;
mod stream;

use bytes::Bytes;
use http::HeaderMap;
use percent_encoding::percent_decode_str;

use super::shape::{Callee, Form, Reach, Role, Shape, Slot, ToolChoice, ToolList, UNTYPED_TEXT};
use super::{Endpoint, Error, ModelApi, Prompt, RefusedCalls, Service, Spec, openai_chat, split_path};
use crate::body::framing::{Framing, amazon};
use crate::edit::Edit;
use crate::json::Value;
use crate::stream::RefusedGroup;

const END_TURN: &str = "\"end_turn\"";
/// A history with calls in it is refused unless some tool is defined.
const NO_TOOLS: &str = r#"[{"toolSpec":{"name":"no_tools_available","description":"No tool is available. Do not call this one.","inputSchema":{"json":{"type":"object","properties":{}}}}}]"#;
/// Members that go to the model in its own format.
const NATIVE: &str = "additionalModelRequestFields";

pub struct Reader;

impl ModelApi for Reader {
    fn spec(&self) -> &'static Spec {
        const KEYS: &[&str] = &[
            "toolConfig",
            "inferenceConfig",
            NATIVE,
            "output",
            "contentBlockIndex",
            "contentBlockDelta",
            "contentBlockStart",
        ];
        &Spec { id: "bedrock", provider: "aws.bedrock", operation: "chat", keys: KEYS }
    }

    fn endpoint(&self, path: &str, _: &HeaderMap) -> Option<Endpoint> {
        let (model, action) = split_path(path, "/model/")?.1.rsplit_once('/')?;
        let (service, framing) = match action {
            "converse" | "invoke" => (Service::Generate, None),
            "converse-stream" => (Service::Generate, Some(Framing::Amazon)),
            "invoke-with-response-stream" => (Service::Generate, Some(Framing::AmazonChunks)),
            "count-tokens" => (Service::Embed, None),
            _ => return None,
        };
        let model = Some(percent_decode_str(model).decode_utf8_lossy().into());
        Some(Endpoint { model, framing, is_all_prompt: true, ..Endpoint::serving(service) })
    }

    fn read_request<'a>(&self, request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        let (config, messages) = (request.get("toolConfig"), request.get("messages"));
        let is_converse = config.or(request.get("inferenceConfig")).or(request.get(NATIVE)).exists();
        // A managed prompt needs no messages.
        let is_read = |prompt: &mut Prompt<'_, 'a>| match messages.exists() {
            true => openai_chat::read_messages(request, prompt),
            false => prompt.is_at_own_endpoint() && prompt.finish(request, true),
        };
        if !is_converse || !is_read(prompt) {
            return false;
        }
        let (tools, choice) = (config.get("tools"), config.get("toolChoice"));
        let mut blocks = messages.elements().flat_map(|message| message.get("content").elements());
        let has_calls = blocks.any(|block| block.get("toolUse").or(block.get("toolResult")).exists());
        let count = tools.elements().filter(|tool| !tool.get("cachePoint").exists()).count();
        prompt.shape.tool_lists.push((tools.id(), ToolList { count, when_empty: has_calls.then_some(NO_TOOLS) }));
        if !has_calls {
            prompt.shape.tie_members(tools, request, &["toolConfig"]);
        }
        for (tool, slot) in tools.elements().map(|tool| (tool, Slot::new(tools, tool))) {
            let (hosted, own) = (tool.get("systemTool").get("name"), tool.get("toolSpec").get("name"));
            if let Some(name) = hosted.or(own).string() {
                let reach = (hosted.exists() && name.contains("grounding")).then_some(Reach::Anywhere);
                prompt.define(tool, slot, name, reach);
            }
        }
        prompt.shape.choice = match choice.get("tool").get("name").string() {
            Some(name) => ToolChoice::Named(name),
            None if choice.get("any").exists() => ToolChoice::Any,
            None => ToolChoice::Free,
        };
        prompt.tools(request.get(NATIVE), "tools", &["tool_choice"]);
        prompt.choice(request.get(NATIVE));
        prompt.shape.is_prompt = true;
        true
    }

    fn read_block<'a>(&self, content: Value<'a>, block: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        let (call, result, reasoning) = (block.get("toolUse"), block.get("toolResult"), block.get("reasoningContent"));
        prompt.call(call.get("toolUseId"), call.get("name"), call.get("input"));
        prompt.result(
            result.get("toolUseId"),
            block.missing(),
            result.get("content"),
            Form::Text((r#"[{"text":"#, "}]")),
        );
        if reasoning.exists() {
            prompt.thinking(reasoning, content, block);
        }
        call.or(result).or(reasoning).exists()
    }

    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape) {
        // Any site's reply that has an `output` is offered here, and may use the same common words.
        if !reply.get("output").exists() {
            completion::read_reply(reply, shape);
        }
        for content in
            reply.all("output").map(|output| output.get("message").get("content")).filter(|content| content.is_array())
        {
            shape.claim();
            for block in content.elements() {
                let (call, cited) = (block.get("toolUse"), block.get("citationsContent").get("content"));
                shape.mark(Role::Answer, block.get("text").or(cited));
                shape.mark(Role::Thinking, block.get("reasoningContent"));
                shape.add(
                    Role::Result,
                    block.get("toolResult").get("content"),
                    None,
                    Form::Text((r#"[{"text":"#, "}]")),
                );
                if call.is_object() {
                    shape.add_call(Callee::named(call.get("name")), Slot::new(reply, block), call, "input");
                }
            }
            // Nova's own format has other names for the cache, and Converse may give both.
            let usage = reply.get("usage");
            let input = match usage.get("cacheReadInputTokens").or(usage.get("cacheWriteInputTokens")).exists() {
                true => ["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"],
                false => ["inputTokens", "cacheReadInputTokenCount", "cacheWriteInputTokenCount"],
            };
            shape.count_tokens(usage, &input, &["outputTokens"]);
        }
    }

    fn read_event(&self, event: Value<'_>, name: &[u8], shape: &mut Shape) -> bool {
        stream::read(event, name, shape) || (name == b"chunk" && completion::read_event(event, shape))
    }

    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
        refused.replace_blocks(UNTYPED_TEXT, edits);
        refused.stop(refused.message.get("stopReason"), "tool_use", END_TURN, edits);
    }

    fn refuse_streamed(&self, group: &mut RefusedGroup<'_>) {
        let index = group.number;
        group.replace_calls(|first, reason| stream::text_block(first, index, reason));
    }

    fn error(&self, error: &Error<'_>) -> String {
        format!("{{{}}}", error.fields)
    }

    fn error_header(&self) -> Option<(&'static str, &'static str)> {
        Some(("x-amzn-errortype", "AccessDeniedException"))
    }

    fn error_event(&self, error: &Error<'_>, framing: Framing) -> Bytes {
        match framing {
            Framing::Amazon | Framing::AmazonChunks => amazon::exception("validationException", &self.error(error)),
            _ => framing.event("error", &self.error(error)),
        }
    }
}
