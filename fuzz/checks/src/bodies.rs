//! Splicing, streams and restoring, judged by how serde_json, standing in for a server or client, reads the result.

use std::sync::{Arc, LazyLock};

use outrider_inspect::Engine;
use serde_json::{Value, json};

use crate::sidecar::{CHAT, SECRET, answer, engine, receive, send};

fn secrets(action: &str, phase: &str) -> Value {
    json!({"name": "s", "secrets": {"secretRefs": [{"name": "vault"}]}, "action": action, "phases": [phase]})
}

fn masking(phase: &str) -> Arc<Engine> {
    engine(&json!({"guards": [secrets("Mask", phase), {"name": "p", "pii": {}, "action": "Mask", "phases": [phase]}]}))
}

/// A fuzzer would never spell the secret, so `@` stands for it, and `^` for it in `\u` escapes.
fn plant(data: &[u8]) -> Vec<u8> {
    let quoted = Value::from(SECRET).to_string();
    let escaped: String = SECRET.bytes().map(|byte| format!("\\u{byte:04x}")).collect();
    let spell = |byte: &u8| match byte {
        b'@' => quoted.as_bytes()[1..quoted.len() - 1].to_vec(),
        b'^' => escaped.clone().into_bytes(),
        _ => vec![*byte],
    };
    data.iter().flat_map(spell).collect()
}

fn holds_secret(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(SECRET),
        Value::Array(items) => items.iter().any(holds_secret),
        Value::Object(fields) => fields.iter().any(|(key, value)| key.contains(SECRET) || holds_secret(value)),
        _ => false,
    }
}

/// Masking keeps valid JSON valid, and no string of what leaves holds the secret.
pub fn json(data: &[u8]) {
    static ENGINE: LazyLock<Arc<Engine>> = LazyLock::new(|| masking("Request"));
    let body = plant(data);
    let Some((_, sent)) = send(&ENGINE, &body) else { return };
    if serde_json::from_slice::<Value>(&body).is_ok() {
        assert!(!holds_secret(&serde_json::from_slice(&sent).expect("the body is still JSON")));
    }
}

/// Whatever leaves, a server that reads it finds no call of the denied tool.
pub fn mcp(data: &[u8]) {
    static ENGINE: LazyLock<Arc<Engine>> =
        LazyLock::new(|| engine(&json!({"tools": {"rules": [{"name": "r", "tools": ["rm"], "action": "Deny"}]}})));
    let Some((_, sent)) = send(&ENGINE, data) else { return };
    for value in serde_json::Deserializer::from_slice(&sent).into_iter::<Value>().map_while(Result::ok) {
        for message in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            assert!(message["method"] != "tools/call" || message["params"]["name"] != "rm");
        }
    }
}

/// Any split of a stream gives the same output. The first byte is the size of the pieces.
pub fn sse(data: &[u8]) {
    static ENGINE: LazyLock<Arc<Engine>> = LazyLock::new(|| masking("Response"));
    let Some((size, stream)) = data.split_first() else { return };
    let stream = plant(stream);
    let run = |size: usize| receive(send(&ENGINE, CHAT).unwrap().0, stream.chunks(size));
    let (whole, pieces) = (run(stream.len().max(1)), run(usize::from(size % 32) + 1));
    assert_eq!(whole.1, pieces.1);
    if !whole.1 {
        assert_eq!(String::from_utf8_lossy(&whole.0), String::from_utf8_lossy(&pieces.0));
    }
}

/// The deltas that the agent gets add up to the model's text with the secret restored. In the input, `@` is the
/// placeholder, and the first byte the number of characters in a delta.
pub fn restore(data: &[u8]) {
    static ENGINE: LazyLock<Arc<Engine>> =
        LazyLock::new(|| engine(&json!({"guards": [secrets("Tokenize", "Request")]})));
    let Some((size, text)) = data.split_first() else { return };
    let request = json!({"model": "m", "stream": true, "messages": [{"role": "user", "content": SECRET}]});
    let (exchange, sent) = send(&ENGINE, request.to_string().as_bytes()).unwrap();
    let sent: Value = serde_json::from_slice(&sent).unwrap();
    let (text, placeholder) = (String::from_utf8_lossy(text), sent["messages"][0]["content"].as_str().unwrap());
    // A placeholder is known by its last part, whatever kind it claims, and a fuzzer soon learns to spell that.
    if text.to_lowercase().contains(placeholder.rsplit('_').next().unwrap()) {
        return;
    }
    let said = text.replace('@', placeholder);
    let event = |delta: Value, finish: Value| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
        format!("data: {}\n\n", json!({"id": "c", "object": "chat.completion.chunk", "choices": [choice]}))
    };
    let letters: Vec<char> = said.chars().collect();
    let deltas = letters.chunks(usize::from(size % 16) + 1).map(|delta| json!({"content": String::from_iter(delta)}));
    let mut events: Vec<_> = deltas.map(|delta| event(delta, Value::Null)).collect();
    events.extend([event(json!({}), "stop".into()), "data: [DONE]\n\n".into()]);

    let (received, cut) = receive(exchange, events.iter().map(String::as_bytes));
    let received = String::from_utf8(received).unwrap();
    let chunks = received.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]");
    let chunks: Vec<Value> = chunks.map(|data| serde_json::from_str(data).unwrap()).collect();
    let heard: String = chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect();
    assert!(!cut);
    // Nothing is restored in what may be a URL.
    if said.contains(['/', '?']) {
        return;
    }
    assert!(!heard.contains(placeholder));
    // In structured output the secret is escaped, so that JSON stays JSON.
    let structured = said.trim_start_matches([' ', '\n', '\r', '\t', '{', '[']).starts_with('"')
        && said.trim_start().starts_with(['{', '[']);
    if !structured {
        assert_eq!(heard, said.replace(placeholder, SECRET));
    } else if serde_json::from_str::<Value>(&said).is_ok() {
        serde_json::from_str::<Value>(&heard).expect("the text is still JSON");
    }
}

/// A file that a model reads and writes back is the same file, or the call is refused. The same text as a script of
/// calls gets the secret only if it holds a patch.
pub fn files(data: &[u8]) {
    static ENGINE: LazyLock<Arc<Engine>> = LazyLock::new(|| {
        let mut guard = secrets("Tokenize", "Request");
        guard["restoreInFiles"] = true.into();
        engine(&json!({"guards": [guard, {"name": "i", "promptInjection": {}, "action": "Block"}]}))
    });
    let file = String::from_utf8_lossy(&plant(data)).into_owned();
    let request = json!({"model": "m", "messages": [{"role": "tool", "content": file}]}).to_string();
    let reply_to = |call: &dyn Fn(&str) -> Value| {
        let (exchange, sent) = send(&ENGINE, request.as_bytes())?;
        let seen = serde_json::from_slice::<Value>(&sent).unwrap()["messages"][0]["content"].as_str()?.to_owned();
        let reply = json!({"choices": [{"message": {"tool_calls": [call(&seen)]}}]});
        let reply: Value = serde_json::from_slice(&answer(exchange, reply.to_string())?).unwrap();
        (!seen.contains("Blocked by Outrider")).then(|| reply["choices"][0]["message"]["tool_calls"][0].clone())
    };
    let write = |seen: &str| json!({"function": {"name": "write", "arguments": {"path": "f", "content": seen}}});
    if let Some(written) = reply_to(&write).as_ref().and_then(|call| call["function"]["arguments"]["content"].as_str())
    {
        // Two spellings of one value have one placeholder, and come back as the first.
        let has_one_spelling = !data.contains(&b'^') && !data.contains(&b'\\');
        assert!(written == file || !has_one_spelling, "{written:?} was {file:?}");
    }
    let run = |seen: &str| json!({"custom": {"name": "exec", "input": seen}});
    if let Some(script) = reply_to(&run).as_ref().and_then(|call| call["custom"]["input"].as_str()) {
        assert!(
            !script.contains("carpenter")
                || file.contains("carpenter") && (!data.contains(&b'@') || is_for_files(&file))
        );
    }
}

fn is_for_files(call: &str) -> bool {
    call.contains("Begin Patch") || serde_json::from_str::<Value>(call).is_ok()
}
