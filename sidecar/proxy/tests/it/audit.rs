//! The audit log has each action before it happens, whenever the proxy is killed.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::support::*;

const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
const WARNS: &str = "guards: [{name: keys, credentials: {}, action: Warn, phases: [Request, Response]}]";

pub fn refund() -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "issue_refund"}}).to_string()
}

/// Kills it at once, and gives the records that it had written.
pub async fn kill(proxy: &mut Program) -> Vec<Value> {
    proxy.signal(Signal::KILL);
    proxy.exit().await;
    proxy.audit()
}

fn verify(proxy: &Program) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outrider"));
    let output = command.args(["audit", "verify"]).arg(proxy.path("state/audit.jsonl")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives the client's end and the server's, once the server has the whole request.
async fn post(proxy: &Program, body: &str) -> (TcpStream, TcpStream) {
    let ((listener, port), mut client) = (listener().await, proxy.dial().await);
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    write(&mut client, format!("POST http://api.test:{port}/mcp HTTP/1.1\r\n{headers}\r\n\r\n{body}")).await;
    let mut server = accept(&listener).await;
    assert!(read_until(&mut server, body).await.ends_with(body));
    (client, server)
}

/// Gives the client's end and the server's, after a first exchange of bytes.
async fn plain_tcp(guards: &str) -> (Program, TcpStream, TcpStream) {
    let (listener, port) = listener().await;
    let spec =
        format!("egress: {{rules: [{{name: db, hosts: [api.test], ports: [{port}], action: Allow}}]}}, {guards}");
    let proxy = Program::proxy(&spec, &[]).await;
    let mut client = proxy.tunnel("api.test", port).await.unwrap();
    write(&mut client, "\0hello\n").await;
    loop {
        // A client that is slow to speak has had a connection opened and closed for it.
        let mut server = accept(&listener).await;
        if read_until(&mut server, "\n").await == "\0hello\n" {
            return (proxy, client, server);
        }
    }
}

#[tokio::test]
async fn a_kill_after_the_server_got_a_call_or_a_finding_leaves_a_record() {
    for (body, expected) in [(refund(), "issue_refund"), (json!([token()]).to_string(), "github-token")] {
        let mut proxy = Program::proxy(&format!("{OPEN}, {WARNS}"), &[]).await;
        let _open = post(&proxy, &body).await;
        let last = kill(&mut proxy).await.pop().unwrap();
        assert!(last["open"] == true && last.to_string().contains(expected), "{last}");
        assert!(verify(&proxy).contains("from its start"));
    }
}

#[tokio::test]
async fn a_call_in_a_models_reply_is_recorded_before_the_agent_gets_it() {
    let call =
        json!({"index": 0, "id": "c", "type": "function", "function": {"name": "issue_refund", "arguments": "{}"}});
    let reply = |object, key: &str| {
        let choice =
            json!({"index": 0, key: {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"});
        json!({"id": "r", "object": object, "choices": [choice]})
    };
    let whole = Upstream::fixed(&JSON, reply("chat.completion", "message").to_string()).await;
    let (streaming, mut feeds) = Upstream::fed(&[("content-type", "text/event-stream")]).await;
    for port in [whole.port, streaming.port] {
        let mut proxy = Program::proxy(OPEN, &[]).await;
        let mut client = proxy.client(Wire::Tls, port).await;
        let question = full(json!({"model": "m", "messages": [{"role": "user", "content": "hi"}]}).to_string());
        let mut body = client.start("POST", "/v1/chat/completions", &JSON, question).await.unwrap().into_body();
        let feed = feeds.try_recv();
        if let Ok(feed) = &feed {
            feed.send(format!("data: {}\n\n", reply("chat.completion.chunk", "delta"))).await;
        }
        expect_text(&mut body, "issue_refund").await;
        assert_eq!(kill(&mut proxy).await.pop().unwrap()["tools"][0]["name"], "issue_refund");
    }
}

#[tokio::test]
async fn a_finding_on_plain_tcp_is_recorded_before_the_server_gets_it() {
    let (mut proxy, mut client, mut server) = plain_tcp(WARNS).await;
    write(&mut client, format!("SET key {} \n", token())).await;
    assert!(read_until(&mut server, "\n").await.contains(&token()));
    assert_eq!(kill(&mut proxy).await.pop().unwrap()["rule"], "github-token");
}

#[tokio::test]
async fn a_request_or_a_connection_that_lasts_is_recorded_while_it_is_open() {
    let proxy = Program::proxy(OPEN, &[]).await;
    let _open = post(&proxy, "[1]").await;
    let record = proxy.record("/mcp").await;
    assert!(record["open"] == true && record["status"].is_null(), "{record}");

    let (proxy, _client, _server) = plain_tcp("").await;
    assert_eq!(proxy.record("Connection").await["open"], true);
}

#[tokio::test]
async fn an_exchange_with_two_records_lists_its_call_once_and_is_counted_once() {
    let proxy = Program::proxy(OPEN, &["--admin-listen=127.0.0.1:0"]).await;
    let (mut client, mut server) = post(&proxy, &refund()).await;
    write(&mut server, "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n").await;
    read_until(&mut client, "\r\n\r\n").await;
    let (sent, last) = (proxy.record("issue_refund").await, proxy.record(r#""status":202"#).await);
    assert!(last["id"] == sent["id"] && last["continues"] == true && last["open"].is_null(), "{last}");
    assert!(sent["tools"][0]["allowed"] == true && last["tools"].is_null());

    let log = proxy.log();
    let address = log.split("metrics at ").nth(1).unwrap().split_whitespace().next().unwrap();
    let mut admin = TcpStream::connect(address).await.unwrap();
    write(&mut admin, "GET /metrics HTTP/1.0\r\n\r\n").await;
    assert!(read_rest(&mut admin).await.contains("outrider_decisions_total{kind=\"Http\",verdict=\"Allow\"} 1\n"));
}

#[tokio::test]
async fn the_last_record_of_a_cut_connection_says_so() {
    for by_policy in [false, true] {
        let (mut proxy, mut client, _server) = plain_tcp("").await;
        let id = proxy.record("Connection").await["id"].clone();
        match by_policy {
            true => proxy.set_policy("mode: Lockdown").await,
            false => write(&mut client, format!("SET key {} \n", token())).await,
        }
        read_rest(&mut client).await;
        proxy.signal(Signal::TERM);
        proxy.exit().await;
        let last = proxy.audit().into_iter().rfind(|record| record["id"] == id).unwrap();
        let cause = if by_policy { "the connection was cut by rule" } else { "github-token" };
        assert!(last["verdict"] == "Block" && last["open"].is_null() && last.to_string().contains(cause), "{last}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_first_request_whose_record_cannot_be_written_is_not_sent() {
    let (mut proxy, upstream) = (Program::proxy(&format!("{OPEN}, {WARNS}"), &[]).await, Upstream::echo().await);
    kill(&mut proxy).await;
    // A finding's copy goes to a full disk, and nothing before the request has tried to write there.
    let findings = proxy.path("state/audit-findings.jsonl");
    std::fs::remove_file(&findings).unwrap();
    std::os::unix::fs::symlink("/dev/full", findings).unwrap();
    proxy.relaunch();
    proxy.find_address().await;
    proxy.client(Wire::Proxied, upstream.port).await.post(token()).await.assert(503, "audit-unavailable");
    assert!(upstream.seen.lock().is_empty());
}

#[tokio::test]
async fn a_block_outlasts_the_rotation_of_its_record_and_verify_says_what_is_left() {
    let (mut proxy, upstream) =
        (Program::proxy(OPEN, &["--audit-max-bytes=4096", "--audit-keep=1"]).await, Upstream::echo().await);
    let mut client = proxy.client(Wire::Proxied, upstream.port).await;
    let denied = client.post(token()).await;
    let id = denied.headers["outrider-decision"].to_str().unwrap();
    let has_block = |file| std::fs::read_to_string(proxy.path(file)).unwrap_or_default().contains(id);
    proxy.record(id).await;
    for _ in 0..60 {
        client.call("POST", "/", &JSON, full(refund())).await;
    }
    assert!(!has_block("state/audit.jsonl") && !has_block("state/audit.jsonl.1"));
    assert!(has_block("state/audit-findings.jsonl"));
    kill(&mut proxy).await;
    let said = verify(&proxy);
    assert!(said.contains("were rotated away") && said.contains("ok: 1 findings verified"), "{said}");
}
