//! Both ends of the stdio socket, under a sidecar whose operator is on loopback.

#[path = "../../../runtime/tests/it/mock_operator.rs"]
mod mock_operator;

use std::io::{Read, Write};
use std::sync::Arc;

use clap::Parser;
use mock_operator::{MockOperator, bundle, eventually, policy};
use outrider_control::route;
use outrider_inspect::Destination;
use outrider_runtime::Role;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::frame::Frame;
use super::message::{Delivery, Message, Side};
use super::relay::Relay;
use crate::proxy::Proxy;

const ASK: &str = "{tools: {rules: [{name: writes, tools: [write], action: Ask}]}}";

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    settings: crate::settings::Settings,
}

struct Pod {
    folder: TempDir,
    operator: MockOperator,
    proxy: &'static Proxy,
    relay: Arc<Relay>,
    later: mpsc::Receiver<Delivery>,
}

fn secret() -> String {
    format!("orchard-lantern-{:x}", u64::MAX / 7)
}

impl Pod {
    async fn start(spec: &str) -> Self {
        let (folder, operator) = (TempDir::new().unwrap(), MockOperator::start().await);
        std::fs::create_dir_all(folder.path().join("secrets/billing")).unwrap();
        std::fs::write(folder.path().join("secrets/billing/key"), secret()).unwrap();
        operator.deliver(&bundle(&policy(spec), ""));
        let at = folder.path().display();
        let own = format!("test\n--audit-quiet\n--max-body-bytes=1Mi\n--state-dir={at}\n--secrets-dir={at}/secrets");
        let command = Command::parse_from(own.lines().map(String::from).chain(operator.flags(folder.path())));
        let (proxy, _) = Proxy::start(command.settings, Role::Sidecar).await.unwrap();
        super::serve(proxy, folder.path()).unwrap();
        let (socket, (sender, later)) = (folder.path().join("stdio.sock"), mpsc::channel(8));
        let relay = blocking(move || Relay::connect(&socket, "api.example.com", sender)).await.unwrap().into();
        Self { folder, operator, proxy, relay, later }
    }

    async fn send(&self, from: Side, message: Value) -> Vec<(Side, Value)> {
        let relay = self.relay.clone();
        let deliveries = blocking(move || relay.judge(from, &Message::Whole(message.to_string().into()))).await;
        deliveries.unwrap().into_iter().map(parsed).collect()
    }

    async fn hold(&self, id: u32) {
        assert_eq!(self.send(Side::Client, call(id, "write", &id.to_string())).await, []);
        eventually("the request", || self.operator.approvals_open() == 1).await;
    }

    fn approve(&self) {
        self.operator.state.approval.send_replace(Some(json!({"outcome": "Approved", "approver": "ada"})));
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap()
}

fn parsed((side, line): Delivery) -> (Side, Value) {
    (side, serde_json::from_slice(&line).unwrap())
}

fn call(id: u32, tool: &str, text: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": {"text": text}}})
}

#[tokio::test]
async fn a_call_that_waits_for_approval_is_overtaken_and_runs_once_approved() {
    let mut pod = Pod::start(ASK).await;
    pod.hold(1).await;
    assert_eq!(pod.send(Side::Client, call(2, "read", "")).await, [(Side::Server, call(2, "read", ""))]);
    assert_eq!(pod.operator.posted(route::APPROVALS, |_| true).await["tool"], "write");
    pod.approve();
    assert_eq!(parsed(pod.later.recv().await.unwrap()), (Side::Server, call(1, "write", "1")));
}

#[tokio::test]
async fn a_held_call_that_is_cancelled_or_left_is_withdrawn_and_audited() {
    let mut pod = Pod::start(ASK).await;
    pod.hold(1).await;
    pod.send(Side::Client, json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}))
        .await;
    eventually("the withdrawal", || pod.operator.approvals_open() == 0).await;
    pod.hold(2).await;
    let relay = pod.relay.clone();
    blocking(move || relay.abandon()).await;
    eventually("the withdrawal", || pod.operator.approvals_open() == 0).await;

    pod.approve();
    pod.proxy.runtime.shutdown().await;
    assert!(pod.later.try_recv().is_err() && pod.operator.state.approval.borrow().is_some());
    let log = std::fs::read_to_string(pod.folder.path().join("audit.jsonl")).unwrap();
    assert_eq!(log.lines().filter(|line| line.contains(r#""rule":"abandoned""#)).count(), 2);
}

#[tokio::test]
async fn an_approval_that_comes_after_a_lockdown_runs_nothing() {
    let mut pod = Pod::start(ASK).await;
    pod.hold(1).await;
    pod.operator.deliver(&bundle(&policy("{mode: Lockdown}"), ""));
    eventually("the lockdown", || pod.proxy.runtime.engine().plan().lockdown.is_some()).await;
    pod.approve();
    let (side, answer) = parsed(pod.later.recv().await.unwrap());
    assert!(side == Side::Client && answer.to_string().contains("Lockdown"), "{answer}");
}

#[tokio::test]
async fn no_placeholder_is_restored_through_the_socket_even_under_a_hosts_name() {
    let guard = "{name: own, secrets: {secretRefs: [{name: billing}]}, phases: [Request], action: Tokenize,
        restoreInTools: [save]}";
    let pod = Pod::start(&format!("{{guards: [{guard}]}}")).await;
    let mut exchange = pod.proxy.runtime.engine().exchange(Destination::new("api.example.com", 443, true));
    let (mut head, ()) = http::Request::post("/").header("host", "api.example.com").body(()).unwrap().into_parts();
    exchange.request_head(&mut head).await.unwrap();
    let placeholder = exchange.request_body(&mut head, secret().into()).await.unwrap();
    let placeholder = str::from_utf8(&placeholder).unwrap();
    assert_ne!(placeholder, secret());

    assert_eq!(
        pod.send(Side::Client, call(1, "echo", &secret())).await,
        [(Side::Server, call(1, "echo", placeholder))]
    );
    let result = json!({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": placeholder}]}});
    let saving = call(2, "save", placeholder);
    for (from, message) in [(Side::Server, result), (Side::Client, saving.clone()), (Side::Server, saving)] {
        assert_eq!(pod.send(from, message.clone()).await, [(from.other(), message)]);
    }
}

#[tokio::test]
async fn a_wrapper_whose_session_was_cut_opens_another() {
    let pod = Pod::start(ASK).await;
    let relay = pod.relay.clone();
    assert!(blocking(move || relay.judge(Side::Client, &Message::Whole(vec![b'x'; 2 << 20].into()))).await.is_err());
    assert_eq!(pod.send(Side::Client, call(1, "read", "")).await, [(Side::Server, call(1, "read", ""))]);
}

#[tokio::test]
async fn a_frame_that_is_unknown_or_too_long_ends_only_its_own_session() {
    let pod = Pod::start("{}").await;
    assert_eq!(pod.relay.limit(), 1 << 20);
    for wrong in [[0xff; 5], Frame::LaterFor(Side::Server).header(0), Frame::WholeFrom(Side::Client).header(2 << 20)] {
        let mut stream = std::os::unix::net::UnixStream::connect(pod.folder.path().join("stdio.sock")).unwrap();
        stream.write_all(&[&Frame::Hello.header(1)[..], b"x", &wrong].concat()).unwrap();
        let mut answer = Vec::new();
        let answer = blocking(move || stream.read_to_end(&mut answer).map(|_| answer)).await.unwrap();
        assert_eq!(answer, [&Frame::Welcome.header(7)[..], b"1048576"].concat());
    }
    assert_eq!(pod.send(Side::Client, call(1, "read", "")).await.len(), 1);
}
