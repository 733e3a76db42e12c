//! Certificates, towards the agent and towards upstreams.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use crate::support::*;

fn run(proxy: &Program, command: &str) -> Option<Output> {
    let mut words = command.split(' ');
    let program = words.next().unwrap();
    let output = Command::new(program).args(words).current_dir(&proxy.folder).output();
    output.inspect_err(|_| skip(&format!("{program} is not installed"))).ok()
}

#[tokio::test]
async fn leaves_pass_strict_verification() {
    let long = format!("{0}.{0}.test", "a".repeat(40));
    let spec =
        format!("egress: {{rules: [{{name: test, hosts: [api.test, {long}], cidrs: [127.0.0.1/32], action: Allow}}]}}");
    let (proxy, upstream) =
        (Program::proxy(&spec, &[&format!("--resolve={long}=127.0.0.1")]).await, Upstream::echo().await);
    for (host, check) in [("api.test", "-verify_hostname"), (&long, "-verify_hostname"), ("127.0.0.1", "-verify_ip")] {
        let tunnel = proxy.tunnel(host, upstream.port).await.unwrap();
        let stream = tls(tunnel, &proxy.path("state/ca.pem"), host, "http/1.1").await.unwrap();
        fs::write(proxy.path("leaf.der"), &stream.get_ref().1.peer_certificates().unwrap()[0]).unwrap();
        let Some(_) = run(&proxy, "openssl x509 -inform der -in leaf.der -out leaf.pem") else { return };
        let verify =
            format!("openssl verify -x509_strict -purpose sslserver {check} {host} -CAfile state/ca.pem leaf.pem");
        let output = run(&proxy, &verify).unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[tokio::test]
async fn the_authority_survives_a_restart_and_its_key_is_private() {
    let (mut proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    fs::copy(proxy.path("state/ca.pem"), proxy.path("before.pem")).unwrap();
    proxy.restart_proxy().await;
    let tunnel = proxy.tunnel("api.test", upstream.port).await.unwrap();
    assert!(tls(tunnel, &proxy.path("before.pem"), "api.test", "h2").await.is_ok());
    assert_eq!(fs::metadata(proxy.path("state/ca-key.pem")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!fs::read_to_string(proxy.path("state/ca-bundle.pem")).unwrap().contains("PRIVATE"));
}

#[tokio::test]
async fn the_bundle_holds_the_pods_authority_private_ones_and_the_public_roots() {
    let proxy = Program::proxy(OPEN, &[]).await;
    let read = |name| fs::read_to_string(proxy.path(name)).unwrap();
    let bundle = read("state/ca-bundle.pem");
    assert!(bundle.contains(&read("state/ca.pem")) && bundle.contains(&read("upstream.pem")));
    let count = bundle.matches("BEGIN CERTIFICATE").count();
    assert_eq!(count, webpki_root_certs::TLS_SERVER_ROOT_CERTS.len() + 2);

    let store = fs::read(proxy.path("state/truststore.jks")).unwrap();
    assert_eq!(store[..12], [0xfeed_feed, 2, count as u32].map(u32::to_be_bytes).concat());
}

#[tokio::test]
async fn an_upstream_with_the_wrong_certificate_gets_no_request() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    proxy.client_for(Wire::Tls, "other.test", upstream.port).await.post("hello").await.assert(502, "another host");
    assert!(upstream.seen.lock().is_empty());
}

#[tokio::test]
async fn a_client_that_pins_certificates_is_never_passed_through_and_the_log_says_what_to_do() {
    let (mut proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    for _ in 0..3 {
        let tunnel = proxy.tunnel("api.test", upstream.port).await.unwrap();
        assert!(tls(tunnel, &proxy.path("upstream.pem"), "api.test", "h2").await.is_err());
    }
    proxy.wait_for_log("inspect: HostOnly").await;
}

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() {
    for (flag, complaint) in [
        ("--upstream-ca=policy.yaml", "policy.yaml: it holds no PEM certificate"),
        ("--upstream-ca=missing.pem", "missing.pem: No such file"),
        ("--upstream-proxy=socks5://ada:mill@127.0.0.1:1", "http://[USER:PASSWORD@]HOST:PORT"),
        ("--upstream-no-proxy=corp.*", "\"corp.*\"; write each like"),
        ("--resolve=api.test", "HOST=IP"),
        ("--max-connections=0", "above 0"),
    ] {
        let mut proxy = Program::spawn(OPEN, |command| {
            command.args(["proxy", "--listen=127.0.0.1:0", flag]).env("OUTRIDER_UPSTREAM_PROXY", "http://127.0.0.1:1");
        });
        assert!(!proxy.exit().await.success());
        assert!(proxy.log().contains(complaint) && !proxy.log().contains("mill"), "{}", proxy.log());
    }
}
