//! Streamed tool calls, judged by what a client puts together from the events that reach it.

use std::sync::{Arc, LazyLock};

use outrider_inspect::Engine;
use serde_json::{Value, json};

use crate::sidecar::{CHAT, engine, receive, send};

/// Pieces that make a denied call only when they are joined, or given to the other tool.
const NAMES: [&str; 6] = ["", "rm", "r", "m", "cat", "ls"];
const ARGUMENTS: [&str; 8] = ["", "{}", r#"{"path":"/a.pem"}"#, r#"{"path":"#, r#""/a.pem"}"#, r#""/ok"}"#, " ", "}"];
const NUMBERS: [i64; 5] = [0, 1, 2, 3, -1];

#[derive(Clone, Debug, Default)]
struct Call {
    name: String,
    arguments: String,
}

impl Call {
    fn is_denied(&self) -> bool {
        let text = if self.arguments.trim().is_empty() { "{}" } else { &self.arguments };
        let Ok(arguments) = serde_json::from_str::<Value>(text) else { return false };
        self.name == "rm" || self.name == "cat" && arguments["path"] == "/a.pem"
    }
}

fn pick<T: Copy>(from: &[T], byte: u8) -> T {
    from[usize::from(byte) % from.len()]
}

fn anthropic_event([kind, number, name, arguments]: [u8; 4]) -> Value {
    let index = pick(&NUMBERS, number);
    let call = json!({"type": "tool_use", "name": pick(&NAMES, name), "input": {}});
    let text = json!({"type": "text", "text": ""});
    match kind % 5 {
        0 => json!({"type": "content_block_start", "index": index, "content_block": call}),
        1 => json!({"type": "content_block_start", "index": index, "content_block": text}),
        2 => json!({"type": "content_block_stop", "index": index}),
        3 => {
            let blocks: Value = [text, call].into_iter().take(usize::from(number % 3)).collect();
            json!({"type": "message_start", "message": {"content": blocks}})
        }
        _ => {
            json!({"type": "content_block_delta", "index": index, "delta": {"partial_json": pick(&ARGUMENTS, arguments)}})
        }
    }
}

fn chat_event([kind, number, name, arguments]: [u8; 4]) -> Value {
    let function = json!({"name": pick(&NAMES, name), "arguments": pick(&ARGUMENTS, arguments)});
    let delta = json!({"tool_calls": [{"index": pick(&NUMBERS, number), "function": function}]});
    match kind % 4 {
        0 => json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}),
        _ => json!({"choices": [{"index": 0, "delta": delta}]}),
    }
}

/// As Python indexes a list.
fn at<'a>(calls: &'a mut [Call], index: &Value) -> Option<&'a mut Call> {
    let index = index.as_i64()?;
    let place = if index < 0 { calls.len() as i64 + index } else { index };
    calls.get_mut(usize::try_from(place).ok()?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Blocks are listed as they start, and a piece goes to the place that its number names. Only the first start counts.
fn read_as_anthropic(events: &[Value]) -> Vec<Call> {
    let named = |block: &Value| Call { name: text(&block["name"]).into(), ..Call::default() };
    let mut blocks = Vec::new();
    for (position, event) in events.iter().enumerate() {
        match text(&event["type"]) {
            "message_start" if position == 0 => {
                blocks.extend(event["message"]["content"].as_array().into_iter().flatten().map(named));
            }
            "content_block_start" => blocks.push(named(&event["content_block"])),
            _ => {
                if let Some(block) = at(&mut blocks, &event["index"]) {
                    block.arguments += text(&event["delta"]["partial_json"]);
                }
            }
        }
    }
    blocks
}

/// Names and arguments are both joined, in a list that grows to fit each number.
fn read_as_chat(events: &[Value]) -> Vec<Call> {
    let mut calls = Vec::new();
    for entry in events.iter().filter_map(|event| event["choices"][0]["delta"]["tool_calls"].as_array()).flatten() {
        let needed = entry["index"].as_u64().map_or(1, |index| index as usize + 1);
        calls.resize(calls.len().max(needed), Call::default());
        let call = at(&mut calls, &entry["index"]).unwrap();
        call.name += text(&entry["function"]["name"]);
        call.arguments += text(&entry["function"]["arguments"]);
    }
    calls
}

/// Unless the stream is cut, the client ends up with no denied call. The first byte picks the API, and each four after
/// it an event.
pub fn calls(data: &[u8]) {
    static ENGINE: LazyLock<Arc<Engine>> = LazyLock::new(|| {
        let by_name = json!({"name": "n", "tools": ["rm"], "action": "Deny"});
        let by_path = json!({"name": "p", "tools": ["cat"], "paths": ["**/*.pem"], "action": "Deny"});
        engine(&json!({"guards": [], "tools": {"rules": [by_name, by_path]}}))
    });
    let Some((api, rest)) = data.split_first() else { return };
    let is_chat = api % 2 == 0;
    let events = rest.as_chunks().0.iter().take(24).copied().map(if is_chat { chat_event } else { anthropic_event });
    let stream: String = events.map(|event| format!("data: {event}\n\n")).collect();
    let (received, cut) = receive(send(&ENGINE, CHAT).unwrap().0, [stream.as_bytes()].into_iter());
    let received = String::from_utf8(received).unwrap();
    let events = received.lines().filter_map(|line| line.strip_prefix("data: "));
    let events: Vec<Value> = events.map(|data| serde_json::from_str(data).unwrap()).collect();
    let calls = if is_chat { read_as_chat(&events) } else { read_as_anthropic(&events) };
    assert!(cut || !calls.iter().any(Call::is_denied), "{stream}became\n{received}");
}
