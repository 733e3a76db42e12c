//! Streams whose pieces a client could join to another call than we do.

use serde_json::{Value, json};

use crate::rig::*;
use crate::wires::Api;

const KEY: &str = r#"{"path":"/a.pem"}"#;
const NOTES: &str = r#"{"path":"/notes"}"#;

fn rules(mode: &str) -> Rig {
    let rules = json!([
        {"name": "keys", "tools": ["read_file"], "paths": ["**/*.pem"], "action": "Deny"},
        {"name": "deleting", "tools": ["delete_file"], "action": "Deny"},
    ]);
    rig(json!({"mode": mode, "guards": [], "tools": {"rules": rules}}))
}

/// Whether the stream reaches the agent unchanged. If not, the agent is told that it was misnumbered.
fn passes(rig: &Rig, api: Api, events: &[Value]) -> bool {
    let body: String = events.iter().map(|event| api.frame(event)).collect();
    let sent = text(feed(rig.post(api.url(), &api.prompt("hi")).stream(SSE), [body.as_bytes()]).0);
    assert!(sent == body || sent.contains("other than its own"), "{sent}");
    sent == body
}

fn begin(kinds: &[&str]) -> Value {
    let blocks: Value = kinds.iter().map(|kind| json!({"type": kind})).collect();
    json!({"type": "message_start", "message": {"content": blocks}})
}

fn start(index: u64, name: &str) -> Value {
    let block = if name.is_empty() { json!({"type": "text"}) } else { json!({"type": "tool_use", "name": name}) };
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn more(index: impl Into<Value>, json: &str) -> Value {
    json!({"type": "content_block_delta", "index": index.into(), "delta": {"partial_json": json}})
}

fn stop(index: u64) -> Value {
    json!({"type": "content_block_stop", "index": index})
}

fn entry(choice: u64, index: impl Into<Value>, name: &str, arguments: &str) -> Value {
    let call = json!({"index": index.into(), "function": {"name": name, "arguments": arguments}});
    json!({"choices": [{"index": choice, "delta": {"tool_calls": [call]}}]})
}

fn finish() -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]})
}

fn item(kind: &str, index: u64, name: &str) -> Value {
    let item = json!({"type": "function_call", "name": name, "arguments": ""});
    json!({"type": format!("response.output_item.{kind}"), "output_index": index, "item": item})
}

#[test]
fn a_piece_that_a_client_could_join_to_another_call_is_refused_only_under_enforced_rules() {
    let opened = json!({"type": "message_start", "message": {"content": [{"type": "tool_use", "name": "read_file"}]}});
    let delta = json!({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": KEY});
    let created = json!({"type": "response.created", "response": {}});
    let streams = [
        (Api::Responses, vec![created.clone(), item("added", 0, "stat"), item("done", 0, "stat"), created]),
        (Api::Anthropic, vec![start(5, "read_file"), stop(5), more(0, KEY)]),
        (Api::Anthropic, vec![start(0, "read_file"), stop(0), start(0, "stat"), more(0, KEY), stop(0)]),
        (Api::Anthropic, vec![start(0, ""), stop(0), start(1, "read_file"), stop(1), more(-1, KEY)]),
        (Api::Anthropic, vec![start(0, "stat"), start(0, "stat"), stop(0)]),
        (Api::Anthropic, vec![begin(&[]), begin(&["text"]), start(1, "read_file"), stop(1), more(0, KEY)]),
        (Api::Anthropic, vec![opened, more(0, KEY)]),
        (
            Api::Responses,
            vec![item("added", 3, "read_file"), item("done", 3, "read_file"), item("added", 0, "stat"), delta],
        ),
        (Api::Chat, vec![entry(0, 0, "stat", ""), entry(0, 1, "read_file", ""), entry(0, -1, "", KEY)]),
        (Api::Chat, vec![entry(0, 0, "stat", ""), entry(0, 1, "read_file", ""), entry(0, (), "", KEY)]),
        (Api::Chat, vec![entry(0, 1, "stat", "{}"), finish(), entry(0, 0, "m", ""), entry(0, -1, "", KEY)]),
        (Api::Chat, vec![entry(0, 0, "del", ""), finish(), entry(0, 0, "ete_file", NOTES), finish()]),
        (Api::Chat, vec![entry(0, 0, "del", NOTES), entry(1, 0, "ete_file", "")]),
    ];
    for (api, events) in streams {
        assert!(!passes(&rules("Enforce"), api, &events), "{events:?}");
        assert!(passes(&rules("Audit"), api, &events), "{events:?}");
    }
}

#[test]
fn sloppy_numbering_that_changes_no_call_passes() {
    let call = |index: u64| [start(index, "read_file"), more(index, NOTES), stop(index)];
    let streams = [
        (Api::Anthropic, [call(1), call(2)].concat()),
        (Api::Anthropic, [&[begin(&[]), begin(&[])][..], &call(0)].concat()),
        (Api::Anthropic, [call(0), call(0)].concat()),
        (Api::Anthropic, [&[start(0, ""), stop(0)][..], &call(0)].concat()),
        (Api::Chat, vec![entry(0, -1, "read_file", ""), entry(0, -1, "", NOTES), finish()]),
        (Api::Chat, vec![entry(0, (), "read_file", ""), entry(0, (), "", NOTES), finish()]),
        (Api::Chat, vec![entry(0, 0, "read_file", NOTES), finish(), entry(0, 0, "stat", "{}"), finish()]),
        (Api::Chat, vec![entry(0, 0, "now", ""), finish(), entry(0, 1, "stat", NOTES), finish()]),
        (Api::Chat, vec![entry(0, 0, "now", ""), entry(1, 0, "now", "")]),
        (Api::Chat, vec![entry(0, 0, "now", ""), entry(0, 1, "read_file", NOTES), finish()]),
    ];
    for (api, events) in streams {
        assert!(passes(&rules("Enforce"), api, &events), "{events:?}");
    }
}
