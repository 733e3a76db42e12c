//! The bridge from a stdio client to an HTTP server.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use super::*;

const JSON: &str = "200 OK\r\ncontent-type: application/json";
const EVENTS: &str = "200 OK\r\ncontent-type: text/event-stream";

/// An HTTP server that the test plays, one request at a time.
struct Server(TcpListener);

struct Call {
    head: String,
    body: String,
    stream: TcpStream,
}

impl Server {
    fn start() -> (Self, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        rustix::net::sockopt::set_socket_timeout(
            &listener,
            rustix::net::sockopt::Timeout::Recv,
            Some(Duration::from_secs(90)),
        )
        .unwrap();
        (Self(listener), url)
    }

    fn bridged(spec: &str) -> (Self, Wrapper) {
        let (server, url) = Self::start();
        (server, Wrapper::start(spec, &["--url", &url, "--header=X-Team: blue"]))
    }

    fn expect(&self, start: &str) -> Call {
        let (mut reader, mut head) = (BufReader::new(self.0.accept().unwrap().0), String::new());
        while reader.read_line(&mut head).unwrap() > 2 {}
        assert!(head.starts_with(start) && head.contains("x-team: blue\r\n"), "{head}");
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body).unwrap();
        Call { head, body: String::from_utf8_lossy(&body).into(), stream: reader.into_inner() }
    }
}

impl Call {
    /// The body ends when the stream is dropped.
    fn answer(mut self, head: &str, body: impl std::fmt::Display) -> TcpStream {
        self.stream.write_all(format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}").as_bytes()).unwrap();
        self.stream
    }
}

fn result(id: u32, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

#[test]
fn a_session_is_carried_over_streamable_http_under_the_policy() {
    let (server, mut wrapper) = Server::bridged(NO_WRITES);
    let welcome = result(0, json!({"protocolVersion": "2025-06-18"}));
    wrapper.send(request(0, "initialize", json!({})));
    server.expect("POST /mcp ").answer(&format!("{JSON}\r\nmcp-session-id: s1"), format!("{welcome:#}"));
    assert_eq!(wrapper.next(), welcome);

    wrapper.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let initialized = server.expect("POST");
    assert!(
        ["mcp-session-id: s1", "mcp-protocol-version: 2025-06-18"].iter().all(|line| initialized.head.contains(line))
    );
    initialized.answer("202 Accepted", "");
    let unasked = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
    let _listening = server.expect("GET /mcp ").answer(EVENTS, format!("data: {unasked}\n\n"));
    assert_eq!(wrapper.next(), unasked);

    assert_eq!(wrapper.ask(call(1, "write", ""))["result"]["isError"], true);
    wrapper.send(call(2, "slow", ""));
    let slow = server.expect("POST");
    assert_eq!(slow.body, call(2, "slow", "").to_string());
    wrapper.send(call(3, "quick", ""));
    server.expect("POST").answer(JSON, result(3, json!({})));
    assert_eq!(wrapper.next()["id"], 3);
    slow.answer(EVENTS, "id: 41\nretry: 1\ndata:\n\n");
    let resumed = server.expect("GET");
    assert!(resumed.head.contains("last-event-id: 41"));
    resumed.answer(EVENTS, format!("data: {}\n\n", result(2, json!({}))));
    assert_eq!(wrapper.next()["id"], 2);

    wrapper.process.stdin.take();
    server.expect("DELETE /mcp ").answer("200 OK", "");
    assert_eq!(wrapper.finish(), Some(0));
}

#[test]
fn a_server_with_the_old_transport_is_found_and_used() {
    let (server, mut wrapper) = Server::bridged("{}");
    wrapper.send(request(0, "initialize", json!({})));
    server.expect("POST /mcp ").answer("405 Method Not Allowed", "");
    let mut events = server.expect("GET /mcp ").answer(EVENTS, "event: endpoint\ndata: /messages?s=1\n\n");
    server.expect("POST /messages?s=1 ").answer("202 Accepted", "Accepted");
    write!(events, "event: message\ndata: {}\n\n", result(0, json!({}))).unwrap();
    assert_eq!(wrapper.next(), result(0, json!({})));

    wrapper.send(call(1, "read", ""));
    server.expect("POST /messages?s=1 ").answer("202 Accepted", "");
    drop(events);
    assert!(wrapper.next()["error"]["message"].as_str().unwrap().contains("without answering"));
}

#[test]
fn a_stateless_request_has_its_body_mirrored_in_headers() {
    let (server, mut wrapper) = Server::bridged("{}");
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    wrapper.send(request(1, "tools/list", json!({"_meta": meta})));
    let schema = json!({"properties": {"city": {"type": "string", "x-mcp-header": "City"}}});
    server.expect("POST").answer(JSON, result(1, json!({"tools": [{"name": "weather", "inputSchema": schema}]})));
    wrapper.next();
    wrapper.send(request(2, "tools/call", json!({"_meta": meta, "name": "weather", "arguments": {"city": "é"}})));
    let head = server.expect("POST").head;
    for line in
        ["version: 2026-07-28", "mcp-method: tools/call", "mcp-name: weather", "mcp-param-city: =?base64?w6k=?="]
    {
        assert!(head.contains(line), "{head}");
    }
}

#[test]
fn a_failure_answers_the_request_and_a_cancellation_closes_it() {
    let (server, mut wrapper) = Server::bridged("{}");
    wrapper.send(call(1, "read", ""));
    server.expect("POST").answer("502 Bad Gateway", "<html>");
    let failure = wrapper.next();
    assert!(failure["id"] == 1 && failure["error"]["message"].as_str().unwrap().contains("502"));

    wrapper.send(call(2, "read", ""));
    let mut open = server.expect("POST");
    wrapper.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}));
    server.expect("POST").answer("202 Accepted", "");
    assert_eq!(open.stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_blocked_call_is_traced_under_its_callers_trace_though_that_is_not_sampled() {
    let (collector, url) = Server::start();
    let variables = [("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &*url), ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")];
    let mut wrapper = Wrapper::start_with(NO_WRITES, &["--", "sh", "-c", "cat >/dev/null"], &variables);
    let trace = "sixteen letters.";
    let digits = data_encoding::HEXLOWER.encode(trace.as_bytes());
    let meta = json!({"traceparent": format!("00-{digits}-00000000000000ff-00")});
    wrapper.send(request(1, "tools/call", json!({"name": "read", "_meta": meta})));
    wrapper.ask(request(2, "tools/call", json!({"name": "write", "_meta": meta})));

    let export = collector.expect("POST /mcp ");
    for text in [trace, "tools/call write", "guards", "outrider.decision.id", "mcp.method.name", "no-writes"] {
        assert!(export.body.contains(text), "{text} is not in {:?}", export.body);
    }
    assert!(!export.body.contains("tools/call read"));
    export.answer("200 OK", "");
    wrapper.finish();
    assert_eq!(wrapper.read("state/audit.jsonl").matches(&format!(r#""traceId":"{digits}""#)).count(), 2);
}
