//! An engine with a fixed clock and nobody to approve, driven as the proxy drives it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::FutureExt;
use outrider_inspect::{
    Approval, ApprovalRequest, BodyMode, BoxFuture, Destination, Engine, EngineInputs, Exchange, Host, Limits, Memory,
    PinState, SecretValues, ToolDefinition,
};
use outrider_policy::{Plan, Policy, Scope, Target, compile};
use serde_json::Value;

/// The one value of the Secret named `vault`. It needs escaping, so that restoring it can go wrong.
pub const SECRET: &str = r#"walrus"and\the/carpenter"#;

/// A request after which the reply counts as a model's.
pub const CHAT: &[u8] = br#"{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}"#;

struct Nobody;

impl Host for Nobody {
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn approve(&self, _: ApprovalRequest) -> BoxFuture<'_, Approval> {
        Box::pin(async { Approval::Denied { approver: None, reason: "nobody is there".into() } })
    }

    fn check_pins<'a>(&'a self, _: &'a str, tools: &'a [ToolDefinition]) -> BoxFuture<'a, Vec<PinState>> {
        Box::pin(async { vec![PinState::Matches; tools.len()] })
    }
}

pub fn plan(spec: &Value) -> Plan {
    let policy = Policy::parse(Scope::Namespaced, None, "fuzz", spec, Target::Standalone).unwrap();
    compile(vec![policy], Vec::new(), None).unwrap().plan(SystemTime::UNIX_EPOCH).unwrap()
}

pub fn engine(spec: &Value) -> Arc<Engine> {
    let named = BTreeMap::from([("vault".into(), BTreeMap::from([("key".into(), SECRET.into())]))]);
    engine_with(spec, SecretValues { named, ..SecretValues::default() })
}

pub fn engine_with(spec: &Value, secrets: SecretValues) -> Arc<Engine> {
    let inputs = EngineInputs {
        plan: plan(spec),
        secrets,
        custom_guards: BTreeMap::new(),
        limits: Limits::default(),
        placeholder_key: [7; 32],
        memory: Arc::new(Memory::new(1)),
        host: Arc::new(Nobody),
    };
    Engine::new(inputs).unwrap()
}

fn ready<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("nothing here waits")
}

/// Posts JSON, and gives the exchange and the body that would leave; None if it is denied.
pub fn send(engine: &Arc<Engine>, body: &[u8]) -> Option<(Exchange, Bytes)> {
    send_as(engine, "/v1", ("content-type", "application/json"), body)
}

pub fn send_as(engine: &Arc<Engine>, path: &str, header: (&str, &str), body: &[u8]) -> Option<(Exchange, Bytes)> {
    let request = http::Request::post(format!("https://api.example.com{path}")).header(header.0, header.1);
    let (mut head, ()) = request.body(()).unwrap().into_parts();
    let mut exchange = engine.exchange(Destination::new("api.example.com", 443, true));
    ready(exchange.request_head(&mut head)).ok()?;
    let body = ready(exchange.request_body(&mut head, Bytes::copy_from_slice(body))).ok()?;
    Some((exchange, body))
}

/// Gives a whole JSON reply as it reaches the agent; None if it is denied.
pub fn answer(mut exchange: Exchange, reply: String) -> Option<Bytes> {
    let response = http::Response::builder().header("content-type", "application/json");
    let (mut head, ()) = response.body(()).unwrap().into_parts();
    exchange.response_head(&mut head).ok()?;
    ready(exchange.response_body(&mut head, reply.into())).ok()
}

/// Feeds an event stream in pieces. Gives all that reached the agent, and whether the stream was cut.
pub fn receive<'a>(mut exchange: Exchange, pieces: impl Iterator<Item = &'a [u8]>) -> (Vec<u8>, bool) {
    let response = http::Response::builder().header("content-type", "text/event-stream");
    assert_eq!(exchange.response_head(&mut response.body(()).unwrap().into_parts().0).ok(), Some(BodyMode::Stream));
    let (mut stream, mut received) = (exchange.response_stream(), Vec::new());
    for piece in pieces.map(Some).chain([None]) {
        let passed = match piece {
            Some(piece) => ready(stream.push(Bytes::copy_from_slice(piece))),
            None => ready(stream.end()),
        };
        match passed {
            Ok(bytes) => received.extend(bytes),
            Err(_) => return (received, true),
        }
    }
    (received, false)
}
