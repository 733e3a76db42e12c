//! The sidecar's engine with no socket, for the benchmarks and the scorer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::SystemTime;

use bytes::Bytes;
use outrider_inspect::{
    Approval, ApprovalRequest, BoxFuture, Destination, Engine, EngineInputs, Exchange, Host, Limits, Memory, PinState,
    SecretValues, ToolDefinition,
};
use outrider_policy::{Policy, Scope, Target, compile};
use serde_json::Value;

pub const MODEL: &str = "https://model.example/v1/chat/completions";

struct Nobody;

impl Host for Nobody {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn approve(&self, _: ApprovalRequest) -> BoxFuture<'_, Approval> {
        Box::pin(async { Approval::Denied { approver: None, reason: "nobody is here".into() } })
    }

    fn check_pins<'a>(&'a self, _: &'a str, tools: &'a [ToolDefinition]) -> BoxFuture<'a, Vec<PinState>> {
        Box::pin(async { vec![PinState::Matches; tools.len()] })
    }
}

pub fn run<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("nothing here waits"),
    }
}

/// `secrets` are the keys of the Secret `app`. It panics if `spec` is no valid policy.
pub fn engine(spec: &Value, secrets: BTreeMap<String, Vec<u8>>) -> Arc<Engine> {
    let policy = Policy::parse(Scope::Namespaced, None, "bench", spec, Target::Standalone).unwrap();
    let inputs = EngineInputs {
        plan: compile(vec![policy], Vec::new(), None).unwrap().plan(SystemTime::now()).unwrap(),
        secrets: SecretValues { named: BTreeMap::from([("app".into(), secrets)]), ..SecretValues::default() },
        custom_guards: BTreeMap::new(),
        limits: Limits::default(),
        placeholder_key: [1; 32],
        memory: Arc::new(Memory::new(0)),
        host: Arc::new(Nobody),
    };
    Engine::new(inputs).unwrap()
}

/// Judges a request. Gives the exchange, and the body that would leave.
pub fn send(engine: &Arc<Engine>, uri: &http::Uri, body: &Bytes) -> (Exchange, Option<Bytes>) {
    let mut head = http::Request::new(()).into_parts().0;
    head.uri = uri.clone();
    head.method = if body.is_empty() { http::Method::GET } else { http::Method::POST };
    let mut exchange = engine.exchange(Destination::new(uri.host().unwrap_or_default(), 443, true));
    let sent = run(exchange.request_head(&mut head)).and_then(|()| run(exchange.request_body(&mut head, body.clone())));
    (exchange, sent.ok())
}

/// Judges a whole reply. Gives the body that the agent would get.
pub fn answer(exchange: &mut Exchange, body: &Bytes) -> Option<Bytes> {
    let mut head = http::Response::new(()).into_parts().0;
    exchange.response_head(&mut head).ok()?;
    run(exchange.response_body(&mut head, body.clone())).ok()
}
