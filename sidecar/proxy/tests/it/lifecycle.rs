//! Policy changes and shutdown, with connections open.

use rustix::process::Signal;
use tokio::io::AsyncWriteExt;

use crate::support::*;

const EVENTS: [(&str, &str); 1] = [("content-type", "text/event-stream")];

#[tokio::test]
async fn a_new_policy_cuts_the_connections_that_it_denies_and_no_others() {
    let (proxy, (upstream, mut feeds)) = (Program::proxy(OPEN, &[]).await, Upstream::fed(&EVENTS).await);
    let mut kept = proxy.client(Wire::H2, upstream.port).await;
    let (mut kept_body, kept_feed) = (kept.stream().await, feeds.recv().await.unwrap());
    let mut cut = proxy.client_for(Wire::Proxied, "other.test", upstream.port).await;
    let (cut_body, cut_feed) = (cut.stream().await, feeds.recv().await.unwrap());

    // The name is still allowed by default; its loopback address no longer is.
    proxy.set_policy(&GUARDED.replace(", other.test", "")).await;
    assert!(!drain(cut_body).await.1);
    soon(cut_feed.0.closed()).await;
    kept_feed.send("data: {\"to\": \"ada.lovelace@mill.org\"}\n\n").await;
    expect_text(&mut kept_body, "data: ").await;

    proxy.set_policy("mode: Lockdown").await;
    assert!(!drain(kept_body).await.1);
    soon(kept_feed.0.closed()).await;
    proxy.record("lockdown").await;
}

#[tokio::test]
async fn the_next_request_on_an_open_connection_meets_the_new_policy() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    let mut client = proxy.client(Wire::Tls, upstream.port).await;
    client.post("to ada.lovelace@mill.org").await.assert(200, "mill.org");
    proxy.set_policy(GUARDED).await;
    client.post("to ada.lovelace@mill.org").await.assert(200, "<EMAIL_ADDRESS>");
}

#[tokio::test]
async fn an_unscanned_connection_is_cut_when_its_host_is_to_be_inspected() {
    let (proxy, upstream) = (Program::proxy(HOST_ONLY, &[]).await, Upstream::echo().await);
    let tunnel = proxy.tunnel("api.test", upstream.port).await.unwrap();
    let mut client = Client::over(tunnel, Wire::Tls, &proxy.path("upstream.pem"), "api.test", upstream.port).await;
    client.get().await.assert(200, "");
    proxy.set_policy(OPEN).await;
    client.closed().await;
}

#[tokio::test]
async fn a_drain_closes_idle_connections_and_finishes_requests_in_flight() {
    let (mut proxy, (upstream, mut feeds)) =
        (Program::proxy(OPEN, &["--drain-seconds=600"]).await, Upstream::fed(&EVENTS).await);
    let mut idle = [proxy.client(Wire::Tls, upstream.port).await, proxy.client(Wire::H2, upstream.port).await];
    let mut busy = proxy.client(Wire::Tls, upstream.port).await;
    let (body, feed) = (busy.stream().await, feeds.recv().await.unwrap());
    proxy.signal(Signal::TERM);
    for client in &mut idle {
        client.closed().await;
    }

    let echo = Upstream::echo().await;
    let mut late = proxy.client(Wire::Tls, echo.port).await;
    late.call("POST", "/late", &[], full("hello")).await.assert(200, "hello");
    drop(late);
    feed.send("data: {}\n\n").await;
    drop(feed);
    assert_eq!(drain(body).await, (b"data: {}\n\n".to_vec(), true));
    assert!(proxy.exit().await.success());
    proxy.record("/late").await;
}

#[tokio::test]
async fn a_half_closed_tunnel_and_an_endless_stream_do_not_hold_up_the_exit() {
    let spec = "egress: {rules: [{name: a, hosts: [api.test], action: Allow},
        {name: b, hosts: [other.test], action: Allow, inspect: HostOnly}]}";
    let (mut proxy, (upstream, _feeds), (listener, port)) =
        (Program::proxy(spec, &[]).await, Upstream::fed(&EVENTS).await, listener().await);
    let mut client = proxy.client(Wire::H2, upstream.port).await;
    let _endless = client.start("GET", "/endless", &[], full("")).await.unwrap();
    let mut tunnel = proxy.tunnel("other.test", port).await.unwrap();
    write(&mut tunnel, b"\0").await;
    let _server = accept(&listener).await;
    tunnel.shutdown().await.unwrap();
    proxy.signal(Signal::TERM);
    assert!(proxy.exit().await.success());
    proxy.record("/endless").await;
}

#[tokio::test]
async fn the_admin_port_answers_probes_and_metrics_and_takes_no_orders() {
    let (proxy, upstream) = (Program::proxy(OPEN, &["--admin-listen=127.0.0.1:0"]).await, Upstream::echo().await);
    proxy.client(Wire::Proxied, upstream.port).await.post(token()).await.assert(403, "");
    let log = proxy.log();
    let address = log.split("metrics at ").nth(1).unwrap().split_whitespace().next().unwrap();
    for (request, expected) in [
        ("GET /readyz", "200"),
        ("GET /livez", "200"),
        ("GET /metrics", "Block"),
        ("GET /ca-key.pem", "404"),
        ("POST /readyz", "405"),
    ] {
        let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
        write(&mut stream, format!("{request} HTTP/1.0\r\n\r\n")).await;
        assert!(read_rest(&mut stream).await.contains(expected), "{request}");
    }
}

#[tokio::test]
async fn a_lockdown_in_a_policy_file_holds_though_the_rest_of_the_file_is_refused() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    proxy.set_policy("mode: Lockdown, newField: 1").await;
    // This edit has a second record, which the next one must not take for its own.
    proxy.record("was refused").await;
    proxy.client(Wire::Proxied, upstream.port).await.get().await.assert(403, "Lockdown");
    proxy.set_policy(OPEN).await;
    proxy.client(Wire::Proxied, upstream.port).await.post("hello").await.assert(200, "hello");
}

#[tokio::test]
async fn host_only_holds_for_a_client_that_connects_by_address() {
    let spec = "egress: {rules: [{name: test, cidrs: [127.0.0.1/32], action: Allow, inspect: HostOnly}]}";
    let (proxy, upstream) = (Program::proxy(spec, &[]).await, Upstream::echo().await);
    let tunnel = proxy.tunnel("127.0.0.1", upstream.port).await.unwrap();
    let mut client = Client::over(tunnel, Wire::Tls, &proxy.path("upstream.pem"), "127.0.0.1", upstream.port).await;
    client.get().await.assert(200, "");
}

#[tokio::test]
async fn a_policy_file_is_not_read_until_its_writer_has_closed_it() {
    use std::io::Write;
    let proxy = Program::proxy(OPEN, &[]).await;
    let changes = || proxy.audit().iter().filter(|record| record["kind"] == "Policy").count();
    let mut file = std::fs::File::create(proxy.path("policy.yaml")).unwrap();
    file.write_all(b"apiVersion: outrider.dev/v1alpha1\nkind: GuardPolicy\nmetadata: {name: test}\nspec:\n").unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(changes(), 0);
    file.write_all(b"  egress: {defaultAction: Deny}\n").unwrap();
    drop(file);
    until(|| changes() == 1).await;
    assert!(proxy.tunnel("api.test", 443).await.is_err());
}

#[tokio::test]
async fn an_edit_that_does_not_fit_the_memory_limit_is_refused() {
    let (mut proxy, upstream) = (Program::with_memory_limit(OPEN, 64 << 20).await, Upstream::echo().await);
    let rules: Vec<_> = (0..1000).map(|n| format!("{{name: r{n}, action: Deny, paths: ['/{n}/?']}}")).collect();
    proxy.set_policy(&format!("egress: {{rules: [{}]}}", rules.join(","))).await;
    proxy.wait_for_log("has room for 16 MiB").await;
    proxy.client(Wire::Tls, upstream.port).await.get().await.assert(200, "");
}

#[tokio::test]
async fn an_audit_log_that_is_deleted_is_put_back_whole() {
    let (mut proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    let mut client = proxy.client(Wire::Tls, upstream.port).await;
    client.call("GET", "/before", &[], full("")).await;
    proxy.record("/before").await;
    std::fs::remove_file(proxy.path("state/audit.jsonl")).unwrap();
    client.call("GET", "/after", &[], full("")).await;
    proxy.record("/after").await;
    proxy.wait_for_log("the audit log was deleted").await;
    let numbers = proxy.audit().into_iter().map(|record| record["seq"].as_u64().unwrap());
    assert!(numbers.zip(1..).all(|(number, expected)| number == expected));
}
