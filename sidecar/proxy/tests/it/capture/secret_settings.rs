//! A sidecar whose pod's spec holds no credential, with an operator, a proxy and sinks on the pod's own loopback.

#[allow(dead_code)]
#[path = "../../../../runtime/tests/it/mock_operator.rs"]
mod mock_operator;

use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mock_operator::{MockOperator, bundle, policy};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use super::ONLY_API;
use super::network::*;
use crate::support::*;

struct Sidecar(std::process::Child);

impl Drop for Sidecar {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

async fn next_head(listener: &TcpListener) -> String {
    let (mut stream, mut head) = (soon(listener.accept()).await.unwrap().0, Vec::new());
    while !head.ends_with(b"\r\n\r\n") {
        head.push(soon(stream.read_u8()).await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

async fn get(host: &str) -> TcpStream {
    let mut stream = TcpStream::connect(at(API[0], 80)).await.unwrap();
    write(&mut stream, format!("GET / HTTP/1.1\r\nhost: {host}\r\n\r\n")).await;
    stream
}

async fn secret_settings_come_over_the_watch_and_outlast_a_restart_with_no_operator(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let (folder, operator) = (tempfile::tempdir().unwrap(), MockOperator::start().await);
    let log = || std::fs::read_to_string(folder.path().join("log")).unwrap();
    let launch = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_outrider"));
        command.env_clear().envs([("OUTRIDER_POD_NAME", "agent"), ("OUTRIDER_SECRET_SETTINGS", "small")]);
        command.args(["sidecar", "--shared-dir=shared", "--state-dir=state", "--dns-server", API[0]]);
        command.arg("--dns-search=svc.cluster.local").args(operator.flags(folder.path())).current_dir(&folder);
        network.prepare(&mut command);
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        Sidecar(command.stdout(Stdio::null()).stderr(log).spawn().unwrap())
    };
    // As a replica of an older release would: a bundle, and no settings.
    operator.deliver(&bundle(&policy(&format!("{{{ONLY_API}}}")), ""));
    let mut sidecar = launch();
    until(|| log().contains("waiting for the secret settings")).await;

    let listen = async |port| TcpListener::bind(at("127.0.0.1", port)).await.unwrap();
    let login = token();
    let settings = json!({
        "OUTRIDER_UPSTREAM_PROXY": format!("http://ada:{login}@127.0.0.1:3128"),
        "OUTRIDER_AUDIT_WEBHOOK": "http://127.0.0.1:8088/hook",
        "OUTRIDER_AUDIT_WEBHOOK_AUTHORIZATION": format!("Bearer {login}"),
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318",
        "OTEL_EXPORTER_OTLP_HEADERS": format!("api-key={login}"),
    });
    operator.state.event.send_modify(|event| event["secretSettings"] = json!({"large": {}, "small": settings}));
    for restarted in [false, true] {
        if restarted {
            drop(sidecar);
            operator.state.event.send_replace(Value::Null);
            sidecar = launch();
        }
        until(|| log().contains("capture=")).await;
        let (proxy, webhook, collector) = (listen(3128).await, listen(8088).await, listen(4318).await);
        let _requests = (get("api.test").await, get("other.test").await);
        assert!(next_head(&proxy).await.contains(&STANDARD.encode(format!("ada:{login}"))));
        assert!(next_head(&webhook).await.contains(&format!("authorization: Bearer {login}")));
        assert!(next_head(&collector).await.contains(&format!("api-key: {login}")));
        assert!(!log().contains(&login));
    }
}

with_each_capture!(secret_settings_come_over_the_watch_and_outlast_a_restart_with_no_operator,);
