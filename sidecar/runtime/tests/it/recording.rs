//! Where a decision goes: the audit log, metrics, the webhook and syslog.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::*;

const GUARDED: &str = "{guards: [{name: own, secrets: {fromPod: true}, action: Block}]}";

async fn read_record(stream: &mut TcpStream) -> String {
    let mut text = Vec::new();
    while !text.ends_with(b"\"}") || Record::from_line(&String::from_utf8_lossy(&text)).is_none() {
        assert_ne!(stream.read_buf(&mut text).await.unwrap(), 0);
    }
    String::from_utf8(text).unwrap()
}

#[tokio::test]
async fn a_block_is_audited_and_counted_without_the_matched_text() {
    let folder = Folder::new();
    folder.write("secrets/billing/key", secret(1));
    let runtime = folder.proxy(GUARDED, &[]).await;
    let judged = call(&runtime, "send", json!({"path": format!("/tmp/{}", secret(1))})).await;
    let (metrics, running) = (runtime.metrics(), digest(&runtime));
    stop(runtime).await;

    let [record] = &folder.records()[..] else { panic!("expected one record") };
    assert_eq!((&record.id, &record.policy_digest), (&judged.report.id.to_string(), &running));
    assert_eq!((record.host.as_deref(), record.tool.as_deref()), (Some("files"), Some("send")));
    let finding = &record.findings[0];
    assert_eq!([&finding.policy, &finding.guard, &finding.field], ["GuardPolicy/test", "own", "spec.guards[0]"]);
    assert!(finding.enforced && metrics.contains(r#"outrider_decisions_total{kind="Stdio",verdict="Block"} 1"#));
    assert!(!format!("{record:?}{metrics}").contains(&secret(1)));
}

#[tokio::test]
async fn findings_alone_go_to_the_webhook_and_to_syslog() {
    let (folder, webhook) = (Folder::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let syslog = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let flags = [
        format!("--audit-webhook=http://{}/hook", webhook.local_addr().unwrap()),
        "--audit-webhook-authorization=Bearer abc".into(),
        format!("--audit-syslog=udp://{}", syslog.local_addr().unwrap()),
    ];
    let runtime = folder.proxy(ASK, &flags).await;
    call(&runtime, "read", json!({})).await;
    let blocked = call(&runtime, "write", json!({})).await.report.id.to_string();

    for status in ["500 Oops", "204 No Content"] {
        let mut stream = webhook.accept().await.unwrap().0;
        let request = read_record(&mut stream).await;
        assert!(request.starts_with("POST /hook ") && request.contains("authorization: Bearer abc"));
        assert_eq!(Record::from_line(&request).unwrap().id, blocked);
        stream.write_all(format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n").as_bytes()).await.unwrap();
    }
    let mut datagram = Vec::with_capacity(8192);
    syslog.recv_buf(&mut datagram).await.unwrap();
    let message = String::from_utf8(datagram).unwrap();
    assert!(message.starts_with("<108>1 ") && Record::from_line(&message).unwrap().id == blocked);
}

#[tokio::test]
async fn syslog_over_tcp_counts_octets() {
    let (folder, syslog) = (Folder::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let runtime = folder.proxy(DENY_TOOLS, &[format!("--audit-syslog=tcp://{}", syslog.local_addr().unwrap())]).await;
    call(&runtime, "é", json!({})).await;
    let frame = read_record(&mut syslog.accept().await.unwrap().0).await;
    let (length, message) = frame.split_once(' ').unwrap();
    assert_eq!(length.parse(), Ok(message.len()));
}

#[tokio::test]
async fn a_webhook_that_never_answers_holds_up_neither_traffic_nor_the_log() {
    let (folder, silent) = (Folder::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let runtime = folder.proxy(DENY_TOOLS, &[format!("--audit-webhook=http://{}", silent.local_addr().unwrap())]).await;
    let report = call(&runtime, "read", json!({})).await.report;
    for written in [501, 1001, 1501, 2001] {
        (0..500).for_each(|_| runtime.record(&report, &Timing::start()));
        let lines = || std::fs::read_to_string(folder.path("state/audit.jsonl")).unwrap().lines().count();
        eventually("the records", || lines() == written).await;
    }
    assert!(runtime.may_pass() && !runtime.metrics().contains("outrider_dropped_total{what=\"sink\"} 0"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn traffic_is_denied_while_records_cannot_be_written_unless_the_policy_says_otherwise() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("state")).unwrap();
    std::os::unix::fs::symlink("/dev/full", folder.path("state/audit.jsonl")).unwrap();
    let runtime = folder.proxy("{}", &[]).await;
    call(&runtime, "read", json!({})).await;
    eventually("the failure", || !runtime.may_pass()).await;
    let exchange = runtime.engine().exchange(outrider_inspect::Destination::new("example.com", 443, true));
    assert_eq!(runtime.audit_gate(&exchange).unwrap_err().response.status(), 503);

    folder.write("policy.yaml", policy("{audit: {failureMode: Open}}"));
    eventually("the policy", || runtime.may_pass()).await;
    assert!(runtime.metrics().contains("outrider_audit_healthy 0"));
    std::fs::remove_file(folder.path("state/audit.jsonl")).unwrap();
    eventually("the recovery", || runtime.metrics().contains("outrider_audit_healthy 1")).await;
    assert_eq!(folder.records()[0].tool.as_deref(), Some("read"));
}

#[tokio::test]
async fn processes_that_share_a_state_folder_each_have_a_log() {
    let folder = Folder::new();
    let (first, second) = (folder.proxy("{}", &[]).await, folder.proxy("{}", &[]).await);
    for runtime in [first, second] {
        call(&runtime, "read", json!({})).await;
        stop(runtime).await;
    }
    for log in ["state/audit.jsonl", "state/audit-2.jsonl"] {
        assert_eq!(outrider_audit::verify_files(&[folder.path(log)], &[], Default::default()).unwrap().records, 1);
    }
}
