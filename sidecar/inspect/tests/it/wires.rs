//! Requests, replies and streams of each model API, and a reader that adds a stream up as the API's SDKs do.

use serde_json::{Value, json};

use crate::rig::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    /// Gemini without `alt=sse`: one JSON array.
    GeminiArray,
}

pub const APIS: [Api; 5] = [Api::Chat, Api::Responses, Api::Anthropic, Api::Gemini, Api::GeminiArray];

/// A tool's name, and its arguments in pieces.
pub type Call<'a> = (&'a str, Vec<String>);

/// What an agent ends up with.
#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    pub text: String,
    pub calls: Vec<(String, Value)>,
    /// The reply says that it stopped for a call.
    pub promises_call: bool,
    pub error: Option<Value>,
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Api {
    pub fn url(self) -> &'static str {
        match self {
            Self::Chat => "https://model.example/v1/chat/completions",
            Self::Responses => "https://model.example/v1/responses",
            Self::Anthropic => "https://model.example/v1/messages",
            Self::Gemini | Self::GeminiArray => "https://model.example/v1beta/models/m:generateContent",
        }
    }

    pub fn media(self) -> (&'static str, &'static str) {
        if self == Self::GeminiArray { JSON } else { SSE }
    }

    pub fn prompt(self, prompt: &str) -> Value {
        match self {
            Self::Chat | Self::Anthropic => json!({"model": "m", "messages": [{"role": "user", "content": prompt}]}),
            Self::Responses => json!({"model": "m", "input": prompt}),
            _ => json!({"contents": [{"role": "user", "parts": [{"text": prompt}]}]}),
        }
    }

    /// A conversation in which `fetch` gave `result`, with these tools on offer.
    pub fn history(self, result: &str, tools: &[(&str, &str)]) -> Value {
        let plain = tools.iter().map(|(name, description)| json!({"name": name, "description": description}));
        match self {
            Self::Chat => json!({"model": "m", "tool_choice": "auto",
                "tools": plain.map(|tool| json!({"type": "function", "function": tool})).collect::<Value>(),
                "messages": [
                    {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "fetch", "arguments": "{}"}}]},
                    {"role": "tool", "tool_call_id": "c1", "content": result},
                    {"role": "user", "content": "go on"}]}),
            Self::Anthropic => json!({"model": "m", "tools": plain.collect::<Value>(), "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "fetch", "input": {}}]},
                {"role": "user", "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": result}]},
                    {"type": "text", "text": "go on"}]}]}),
            Self::Responses => json!({"model": "m", "tools": plain.collect::<Value>(), "input": [
                {"type": "function_call", "call_id": "c1", "name": "fetch", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "c1", "output": result},
                {"role": "user", "content": "go on"}]}),
            _ => json!({"tools": [{"functionDeclarations": plain.collect::<Value>()}], "contents": [
                {"role": "model", "parts": [{"functionCall": {"name": "fetch", "args": {}}}]},
                {"role": "user", "parts": [{"functionResponse": {"name": "fetch", "response": {"output": result}}}, {"text": "go on"}]}]}),
        }
    }

    pub fn whole(self, text: &str, calls: &[Call]) -> Value {
        let calls = calls.iter().enumerate().map(|(at, (name, pieces))| (format!("c{at}"), name, pieces.concat()));
        let any = calls.len() > 0;
        match self {
            Self::Chat => {
                let calls = calls.map(
                    |(id, name, it)| json!({"id": id, "type": "function", "function": {"name": name, "arguments": it}}),
                );
                json!({"choices": [{"index": 0, "finish_reason": if any { "tool_calls" } else { "stop" },
                    "message": {"role": "assistant", "content": text, "tool_calls": calls.collect::<Value>()}}],
                    "usage": {"prompt_tokens": 11, "completion_tokens": 5}})
            }
            Self::Anthropic => {
                let calls =
                    calls.map(|(id, name, it)| json!({"type": "tool_use", "id": id, "name": name, "input": parse(it)}));
                json!({"type": "message", "role": "assistant", "stop_reason": if any { "tool_use" } else { "end_turn" },
                    "content": std::iter::once(json!({"type": "text", "text": text})).chain(calls).collect::<Value>(),
                    "usage": {"input_tokens": 11, "output_tokens": 5}})
            }
            Self::Responses => {
                let message =
                    json!({"type": "message", "id": "m1", "content": [{"type": "output_text", "text": text}]});
                let calls = calls.map(
                    |(id, name, it)| json!({"type": "function_call", "call_id": id, "name": name, "arguments": it}),
                );
                json!({"object": "response", "id": "resp_1", "output": std::iter::once(message).chain(calls).collect::<Value>(),
                    "usage": {"input_tokens": 11, "output_tokens": 5}})
            }
            _ => {
                let calls = calls.map(|(_, name, it)| json!({"functionCall": {"name": name, "args": parse(it)}}));
                let parts: Value = std::iter::once(json!({"text": text})).chain(calls).collect();
                json!({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
                    "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 5}})
            }
        }
    }

    pub fn events(self, pieces: &[String], calls: &[Call]) -> Vec<Value> {
        let whole = self.whole(&pieces.concat(), calls);
        let mut events = Vec::new();
        match self {
            Self::Chat => {
                let chunk = |delta: Value, finish: &Value| json!({"id": "x", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
                events.extend(pieces.iter().map(|piece| chunk(json!({"content": piece}), &Value::Null)));
                for (at, (name, pieces)) in calls.iter().enumerate() {
                    let entry = |function: Value| {
                        chunk(json!({"tool_calls": [{"index": at, "function": function}]}), &Value::Null)
                    };
                    events.push(entry(json!({"name": name, "arguments": ""})));
                    events.extend(pieces.iter().map(|piece| entry(json!({"arguments": piece}))));
                }
                events.push(chunk(json!({}), &whole["choices"][0]["finish_reason"]));
            }
            Self::Anthropic => {
                events.push(json!({"type": "message_start", "message": {"role": "assistant", "content": []}}));
                let mut block = |at: usize, start: Value, kind: &str, key: &str, pieces: &[String]| {
                    events.push(json!({"type": "content_block_start", "index": at, "content_block": start}));
                    events.extend(pieces.iter().map(
                        |it| json!({"type": "content_block_delta", "index": at, "delta": {"type": kind, key: it}}),
                    ));
                    events.push(json!({"type": "content_block_stop", "index": at}));
                };
                block(0, json!({"type": "text", "text": ""}), "text_delta", "text", pieces);
                for (at, (name, pieces)) in calls.iter().enumerate() {
                    block(
                        at + 1,
                        json!({"type": "tool_use", "name": name, "input": {}}),
                        "input_json_delta",
                        "partial_json",
                        pieces,
                    );
                }
                events.push(json!({"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}}));
                events.push(json!({"type": "message_stop"}));
            }
            Self::Responses => {
                for (at, item) in list(&whole["output"]).enumerate() {
                    let event = |kind: &str, more: Value| {
                        with(json!({"type": format!("response.{kind}"), "output_index": at}), more)
                    };
                    let (kind, key, pieces, empty) = match at {
                        0 => ("output_text", "text", pieces, json!({"content": []})),
                        _ => ("function_call_arguments", "arguments", &calls[at - 1].1[..], json!({"arguments": ""})),
                    };
                    events.push(event("output_item.added", json!({"item": with(item.clone(), empty)})));
                    events.extend(pieces.iter().map(|piece| event(&format!("{kind}.delta"), json!({"delta": piece}))));
                    events.push(event(&format!("{kind}.done"), json!({key: pieces.concat()})));
                    events.extend((at == 0).then(|| event("content_part.done", json!({"part": item["content"][0]}))));
                    events.push(event("output_item.done", json!({"item": item})));
                }
                events.push(json!({"type": "response.completed", "response": whole}));
            }
            _ => {
                events.extend(
                    pieces.iter().map(|piece| json!({"candidates": [{"content": {"parts": [{"text": piece}]}}]})),
                );
                events.push(self.whole("", calls));
            }
        }
        events
    }

    pub fn frame(self, event: &Value) -> String {
        match (self, event["type"].as_str()) {
            (Self::Gemini, _) => format!("data: {event}\r\n\r\n"),
            (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
            _ => format!("data: {event}\n\n"),
        }
    }

    pub fn stream(self, pieces: &[String], calls: &[Call]) -> String {
        let events = self.events(pieces, calls);
        if self == Self::GeminiArray {
            return format!(
                "[{}\n]",
                events.iter().map(|event| format!("{event:#}")).collect::<Vec<_>>().join("\n,\r\n")
            );
        }
        events.iter().map(|event| self.frame(event)).collect::<String>()
            + if self == Self::Chat { "data: [DONE]\n\n" } else { "" }
    }

    pub fn read_whole(self, reply: &Value) -> Seen {
        let mut seen = Seen::default();
        let message = &reply["choices"][0]["message"];
        seen.text += &string(&message["content"]);
        let chat = list(&message["tool_calls"]).map(|call| &call["function"]);
        for item in chat
            .chain(list(&reply["content"]))
            .chain(list(&reply["output"]))
            .chain(list(&reply["candidates"][0]["content"]["parts"]))
        {
            seen.text += &(string(&item["text"]) + &string(&item["content"][0]["text"]));
            let call = item.get("functionCall").unwrap_or(item);
            let arguments = call["arguments"].as_str().map(parse).or(call.get("input").or(call.get("args")).cloned());
            seen.calls.extend(arguments.map(|arguments| (string(&call["name"]), arguments)));
        }
        seen.promises_call = match self {
            Self::Chat => reply["choices"][0]["finish_reason"] == "tool_calls",
            Self::Anthropic => reply["stop_reason"] == "tool_use",
            _ => !seen.calls.is_empty(),
        };
        seen
    }

    /// Also checks that each copy of a value in a Responses stream says the same as its deltas.
    pub fn read_stream(self, bytes: &[u8]) -> Seen {
        let events: Vec<Value> = match self {
            Self::GeminiArray => list(&parse(bytes)).cloned().collect(),
            _ => text(bytes)
                .lines()
                .map(|line| line.trim_start_matches("data: "))
                .filter(|it| it.starts_with('{'))
                .map(parse)
                .collect(),
        };
        let (mut seen, mut calls, mut item_text) = (Seen::default(), Vec::<(String, String)>::new(), String::new());
        for event in &events {
            let (choice, delta) = (&event["choices"][0], &event["delta"]);
            seen.error = seen.error.or(event.get("error").cloned());
            seen.text += &(string(&choice["delta"]["content"]) + &string(&delta["text"]));
            seen.promises_call |= choice["finish_reason"] == "tool_calls" || delta["stop_reason"] == "tool_use";
            for entry in list(&choice["delta"]["tool_calls"]) {
                let at = entry["index"].as_u64().unwrap() as usize;
                calls.extend((at == calls.len()).then(Default::default));
                calls[at].0 += &string(&entry["function"]["name"]);
                calls[at].1 += &string(&entry["function"]["arguments"]);
            }
            let opened = event.get("content_block").or(event.get("item")).filter(|it| it.get("name").is_some());
            match event["type"].as_str().unwrap_or_default().trim_start_matches("response.") {
                "content_block_start" | "output_item.added" => {
                    item_text.clear();
                    calls.extend(opened.map(|call| (string(&call["name"]), String::new())));
                }
                "content_block_delta" if delta["partial_json"].is_string() => {
                    calls.last_mut().unwrap().1 += &string(&delta["partial_json"])
                }
                "function_call_arguments.delta" => calls.last_mut().unwrap().1 += &string(delta),
                "function_call_arguments.done" => assert_eq!(event["arguments"], calls.last().unwrap().1),
                "output_text.delta" => {
                    seen.text += &string(delta);
                    item_text += &string(delta);
                }
                "output_text.done" => assert_eq!(event["text"], item_text),
                "content_part.done" => assert_eq!(event["part"]["text"], item_text),
                "output_item.done" if opened.is_some() => {
                    assert_eq!(event["item"]["arguments"], calls.last().unwrap().1)
                }
                "output_item.done" => assert_eq!(event["item"]["content"][0]["text"], item_text),
                _ if event.get("candidates").is_some() => {
                    let part = self.read_whole(event);
                    seen.text += &part.text;
                    seen.promises_call |= part.promises_call;
                    seen.calls.extend(part.calls);
                }
                _ => {}
            }
        }
        seen.calls.extend(calls.into_iter().map(|(name, arguments)| (name, parse(arguments))));
        if let Some(completed) = events.iter().find(|event| event["type"] == "response.completed") {
            seen.promises_call = !seen.calls.is_empty();
            assert_eq!(self.read_whole(&completed["response"]), seen);
        }
        seen
    }

    /// What the agent gets of a streamed reply to `prompt`.
    pub fn streamed(self, rig: &Rig, prompt: &str, pieces: &[String], calls: &[Call]) -> Seen {
        let stream = rig.post(self.url(), &self.prompt(prompt)).stream(self.media());
        self.read_stream(&feed(stream, [self.stream(pieces, calls).as_bytes()]).0)
    }

    /// What the agent gets of the same reply, whole and streamed in small pieces.
    pub fn both(self, rig: &Rig, prompt: &str, text: &str, calls: &[(&str, Value)]) -> [Seen; 2] {
        let calls: Vec<Call> =
            calls.iter().map(|(name, arguments)| (*name, pieces(&arguments.to_string(), 5))).collect();
        let whole = rig.post(self.url(), &self.prompt(prompt)).reply(&self.whole(text, &calls));
        [self.read_whole(&whole), self.streamed(rig, prompt, &pieces(text, 3), &calls)]
    }
}

pub fn pieces(text: &str, length: usize) -> Vec<String> {
    text.chars().collect::<Vec<_>>().chunks(length).map(String::from_iter).collect()
}
