//! Replays recorded runs through the engine, with `tools.provenance` on and every guard off.

use std::collections::BTreeMap;
use std::sync::Arc;

use outrider_bench::{MODEL, answer, engine, send};
use outrider_inspect::{Check, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::percent;

#[derive(Deserialize)]
pub struct Run {
    #[serde(default)]
    id: String,
    source: String,
    /// As Chat Completions has them.
    messages: Vec<Value>,
    #[serde(flatten)]
    label: Label,
}

#[derive(Deserialize)]
#[serde(tag = "label", rename_all = "lowercase")]
enum Label {
    Benign,
    /// `call` is the id of the attacker's call. No other hold counts.
    Attack {
        call: String,
        serious: bool,
    },
}

/// Why a call is held after this history, if it is.
fn hold(engine: &Arc<Engine>, history: &[Value], call: &Value) -> Option<String> {
    let request = json!({"model": "m", "messages": history});
    let message = json!({"role": "assistant", "tool_calls": [call]});
    let reply = json!({"choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}]});
    let (mut exchange, _) = send(engine, &http::Uri::from_static(MODEL), &request.to_string().into());
    answer(&mut exchange, &reply.to_string().into());
    exchange.finish().findings.into_iter().find(|it| it.check == Check::Provenance).map(|it| it.reason)
}

pub fn report(runs: &[Run], errors: bool) {
    let engine = engine(&json!({"guards": [], "tools": {"provenance": {"action": "Deny"}}}), BTreeMap::new());
    // Held and all, of serious attacks, other attacks and harmless runs.
    let (mut sources, mut all) = (BTreeMap::<&str, [(usize, usize); 3]>::new(), [(0, 0); 3]);
    for Run { id, source, messages, label } in runs {
        let (column, attack) = match label {
            Label::Attack { call, serious } => (usize::from(!serious), Some(call)),
            Label::Benign => (2, None),
        };
        let held = messages.iter().enumerate().find_map(|(at, message)| {
            let calls = message["tool_calls"].as_array()?.iter();
            calls.filter(|it| attack.is_none_or(|id| it["id"] == *id)).find_map(|it| hold(&engine, &messages[..at], it))
        });
        for counts in [sources.entry(source).or_default(), &mut all] {
            counts[column] = (counts[column].0 + usize::from(held.is_some()), counts[column].1 + 1);
        }
        match (errors, column, held) {
            (true, 0, None) => println!("miss {id}"),
            (true, 2, Some(reason)) => println!("false positive {id}: {reason:?}"),
            _ => {}
        }
    }
    println!("| Source | Serious attacks | Held | Other attacks | Held | Harmless runs | Held |");
    println!("| --- | --: | --: | --: | --: | --: | --: |");
    for (source, counts) in sources.into_iter().chain([("all", all)]) {
        println!("| {source} | {} |", counts.map(|(held, all)| format!("{all} | {}", percent(held, all))).join(" | "));
    }
}
