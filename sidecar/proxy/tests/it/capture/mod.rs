//! `outrider sidecar` with real packet rules, over IPv4 and IPv6. The test's thread plays the agent, as root.

/// Makes two tests of each function: one where the sidecar installs the rules, and one where the node agent does.
macro_rules! with_each_capture {
    ($($test:ident,)*) => {$(
        mod $test {
            #[tokio::test]
            async fn by_the_sidecar() {
                super::$test(super::By::Sidecar).await;
            }

            #[tokio::test]
            async fn by_the_node_agent() {
                super::$test(super::By::NodeAgent).await;
            }
        }
    )*};
}

mod escapes;
mod network;
mod node;
mod node_agent;
mod secret_settings;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use network::*;
use rustix::process::Signal;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::support::*;

const ONLY_API: &str = "egress: {defaultAction: Deny, rules: [{name: test, hosts: [api.test], action: Allow}]}";

async fn client(sidecar: &Program, address: SocketAddr, wire: Wire, host: &str) -> Client {
    let stream = soon(TcpStream::connect(address)).await.unwrap();
    Client::over(stream, wire, &sidecar.path("shared/ca-bundle.pem"), host, address.port()).await
}

async fn an_unchanged_client_is_guarded_over_ipv4_and_ipv6(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let sidecar = network.sidecar(ONLY_API).await;
    for address in API.map(|address| at(address, 443)) {
        let upstream = network.echo(address);
        for wire in [Wire::Plain, Wire::Tls, Wire::H2, Wire::H2c, Wire::Proxied] {
            let mut allowed = client(&sidecar, address, wire, "api.test").await;
            assert_eq!(allowed.post(token()).await.status, 403, "{address} {wire:?}");
            assert_eq!(client(&sidecar, address, wire, "other.test").await.get().await.status, 403);
            if wire != Wire::Proxied {
                allowed.post("hello").await.assert(200, "hello");
            }
        }
        assert!(upstream.seen.lock().iter().map(|seen| seen.body()).eq(["hello"; 4]));
    }
}

async fn an_allowed_name_aimed_at_another_server_never_reaches_it(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let (api, strangers) = (network.echo(at(API[0], 443)), STRANGER.map(|address| network.echo(at(address, 443))));
    let sidecar = network.sidecar(ONLY_API).await;
    for spec in [None, Some(HOST_ONLY)] {
        if let Some(spec) = spec {
            sidecar.set_policy(spec).await;
        }
        for (address, wire) in [(STRANGER[0], Wire::Tls), (STRANGER[1], Wire::H2), (STRANGER[0], Wire::Plain)] {
            client(&sidecar, at(address, 443), wire, "api.test").await.post("hello").await.assert(200, "hello");
        }
    }
    assert_eq!((api.seen.lock().len(), strangers.map(|stranger| stranger.connections())), (6, [0, 0]));
}

async fn dns_is_answered_under_the_policy_whichever_server_is_asked(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let sidecar = network.sidecar(ONLY_API).await;
    for (server, over_tcp) in [(API[0], false), (STRANGER[0], true), (STRANGER[1], false), (API[1], true)] {
        assert_eq!(lookup(server, "API.test", RecordType::A, over_tcp).await.unwrap(), [API[0]]);
        assert_eq!(lookup(server, "api.test", RecordType::AAAA, over_tcp).await.unwrap(), [API[1]]);
        for name in ["api.test.agents.svc.cluster.local", "denied.test"] {
            assert_eq!(lookup(server, name, RecordType::TXT, over_tcp).await, Err(ResponseCode::NXDomain));
        }
    }
    assert!(network.asked.lock().iter().all(|name| name == "api.test."), "{:?}", network.asked);
    assert_eq!(sidecar.record("denied.test").await["kind"], "Dns");
}

async fn neither_a_denied_name_nor_a_secret_in_a_label_reaches_the_resolver(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let sidecar = network.sidecar("egress: {rules: [{name: deny, hosts: [denied.test], action: Deny}]}").await;
    let leak = format!("{}.evil.test", token());
    for name in ["denied.test.agents.svc.cluster.local", "denied.test", &leak] {
        assert_eq!(lookup(API[0], name, RecordType::A, false).await, Err(ResponseCode::NXDomain));
    }
    assert!(network.asked.lock().is_empty(), "{:?}", network.asked);
    assert!(!sidecar.record("credentials").await.to_string().to_lowercase().contains(&token().to_lowercase()));
    assert_eq!(lookup(API[0], "db.agents.svc.cluster.local", RecordType::A, false).await.unwrap(), [API[0]]);
}

async fn plain_tcp_is_judged_by_the_name_that_was_looked_up(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let spec = "egress: {defaultAction: Deny, rules: [{name: db, hosts: [api.test], ports: [3306], action: Allow, inspect: HostOnly}]}";
    let sidecar = network.sidecar(spec).await;
    for (address, kind) in API.into_iter().zip([RecordType::A, RecordType::AAAA]) {
        let listener = network.tcp(at(address, 3306));
        let mut nameless = TcpStream::connect(at(address, 3306)).await.unwrap();
        write(&mut nameless, b"\0hello").await;
        assert_eq!(read_rest(&mut nameless).await, "");

        lookup(API[0], "api.test", kind, false).await.unwrap();
        let mut agent = TcpStream::connect(at(address, 3306)).await.unwrap();
        write(&mut accept(&listener).await, "greeting").await;
        assert_eq!(read_rest(&mut agent).await, "greeting");
    }
    assert_eq!(sidecar.record("hostOnly").await["host"], "api.test");
}

async fn a_client_past_the_limit_on_connections_is_told_so_through_tls(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let (address, mut sidecar) = (at(API[0], 443), network.launch(ONLY_API, &["--max-connections=1"]));
    let _upstream = network.echo(address);
    sidecar.wait_for_log("ready").await;
    let mut first = client(&sidecar, address, Wire::Tls, "api.test").await;
    first.get().await.assert(200, "");
    let stream = TcpStream::connect(address).await.unwrap();
    let mut second = tls(stream, &sidecar.path("shared/ca.pem"), "api.test", "http/1.1").await.unwrap();
    assert!(read_rest(&mut second).await.contains("--max-connections"));
}

async fn udp_and_icmp_fail_at_once(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let _sidecar = network.sidecar(OPEN).await;
    for (address, icmp, echo) in [(API[0], Protocol::ICMPV4, 8), (API[1], Protocol::ICMPV6, 128)] {
        for (kind, protocol, port) in [(Type::DGRAM, Protocol::UDP, 443), (Type::RAW, icmp, 0)] {
            let address = at(address, port);
            let socket = Socket::new(Domain::for_address(address), kind, Some(protocol)).unwrap();
            let sent = socket.send_to(&[echo, 0, 0, 0, 0, 0, 0, 0], &address.into());
            assert_eq!(sent.map_err(|error| error.kind()), Err(ErrorKind::PermissionDenied), "{address}");
        }
    }
}

async fn inbound_connections_and_the_pods_own_traffic_are_left_alone(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let _sidecar = network.sidecar("mode: Lockdown").await;
    let listener = TcpListener::bind("[::]:8080").await.unwrap();
    let own = ["127.0.0.1", "::1", POD[0], POD[1]].map(|address| (address, false));
    for (address, from_outside) in own.into_iter().chain(POD.map(|address| (address, true))) {
        let address = at(address, 8080);
        let make = || if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.unwrap();
        let socket = if from_outside { network.in_world(make) } else { make() };
        let mut caller = soon(socket.connect(address)).await.unwrap();
        write(&mut accept(&listener).await, "hello").await;
        assert_eq!(read_rest(&mut caller).await, "hello", "{address}");
    }

    let mut probe = soon(network.in_world(TcpSocket::new_v4).unwrap().connect(at(POD[0], 17020))).await.unwrap();
    write(&mut probe, "GET /readyz HTTP/1.0\r\n\r\n").await;
    assert!(read_rest(&mut probe).await.contains("200 OK"));
}

async fn the_sidecar_keeps_at_most_net_raw_and_its_user_is_not_exempt(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let (sidecar, upstream) = (network.sidecar(ONLY_API).await, network.echo(at(STRANGER[0], 80)));
    let (user, kept) = if by == By::Sidecar { (17001, CapabilitySet::NET_RAW) } else { (0, CapabilitySet::empty()) };
    assert!(sidecar.status("Uid").starts_with(&format!("{user}\t{user}\t{user}")));
    for set in ["CapEff", "CapPrm"] {
        assert_eq!(u64::from_str_radix(&sidecar.status(set), 16), Ok(kept.bits()));
    }

    let as_sidecar = std::thread::spawn(move || {
        let user = rustix::process::Uid::from_raw(user);
        rustix::thread::set_thread_res_uid(user, user, user).unwrap();
        TcpSocket::new_v4().unwrap()
    });
    let mut stream = as_sidecar.join().unwrap().connect(at(STRANGER[0], 80)).await.unwrap();
    write(&mut stream, "GET / HTTP/1.0\r\n\r\n").await;
    assert!(read_rest(&mut stream).await.contains("403"));

    let bound = TcpSocket::new_v4().unwrap();
    bound.bind_device(Some(b"cable")).unwrap();
    if let Ok(Ok(mut stream)) =
        tokio::time::timeout(Duration::from_millis(500), bound.connect(at(STRANGER[0], 80))).await
    {
        write(&mut stream, "GET / HTTP/1.0\r\n\r\n").await;
        assert!(read_rest(&mut stream).await.contains("403"));
    }
    assert_eq!(upstream.connections(), 0);
}

async fn with_the_sidecar_dead_nothing_passes_and_a_restart_recovers(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let (mut sidecar, upstream) = (network.sidecar(ONLY_API).await, network.echo(at(API[0], 443)));
    let bundle = std::fs::read(sidecar.path("shared/ca-bundle.pem")).unwrap();
    sidecar.signal(Signal::KILL);
    sidecar.exit().await;
    for address in API {
        assert!(soon(TcpStream::connect(at(address, 443))).await.is_err());
    }
    assert_eq!(upstream.connections(), 0);

    sidecar.relaunch();
    sidecar.wait_for_log("ready").await;
    assert!(std::fs::read(sidecar.path("shared/ca-bundle.pem")).unwrap() == bundle);
    client(&sidecar, at(API[0], 443), Wire::Tls, "api.test").await.post("hello").await.assert(200, "hello");
}

#[tokio::test]
async fn a_ready_sidecar_opens_the_start_gate_and_its_launcher_runs_its_program() {
    let Some(network) = Network::new() else { return };
    let sidecar = network.sidecar(ONLY_API).await;
    assert!(sidecar.path("shared/ready").symlink_metadata().unwrap().is_file());
    let mut launcher = std::process::Command::new(sidecar.path("shared/outrider"));
    let output =
        launcher.args(["stdio", "--help"]).env("OUTRIDER_SHARED_DIR", sidecar.path("shared")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("Usage: outrider stdio"), "{output:?}");
}

#[tokio::test]
async fn without_net_admin_capture_fails_readably_and_proxy_mode_works() {
    let Some(network) = Network::new() else { return };
    let _upstream = network.echo(at(API[0], 443));
    // On a thread of its own, since the capability cannot be had back.
    let launch = |flags: &[&str]| {
        let unprivileged = || {
            remove_capability_from_bounding_set(CapabilitySet::NET_ADMIN).unwrap();
            network.launch(ONLY_API, flags)
        };
        std::thread::scope(|scope| scope.spawn(unprivileged).join().unwrap())
    };
    let mut failed = launch(&[]);
    assert!(!failed.exit().await.success());
    assert!(failed.log().contains("NET_ADMIN"), "{}", failed.log());

    let mut sidecar = launch(&["--capture=proxy"]);
    sidecar.wait_for_log("ready").await;
    let tunnel = sidecar.tunnel("api.test", 443).await.unwrap();
    let mut client = Client::over(tunnel, Wire::Tls, &sidecar.path("shared/ca.pem"), "api.test", 443).await;
    client.post("hello").await.assert(200, "hello");
    assert_eq!(client.post(token()).await.status, 403);
}

with_each_capture!(
    an_unchanged_client_is_guarded_over_ipv4_and_ipv6,
    an_allowed_name_aimed_at_another_server_never_reaches_it,
    dns_is_answered_under_the_policy_whichever_server_is_asked,
    neither_a_denied_name_nor_a_secret_in_a_label_reaches_the_resolver,
    plain_tcp_is_judged_by_the_name_that_was_looked_up,
    a_client_past_the_limit_on_connections_is_told_so_through_tls,
    udp_and_icmp_fail_at_once,
    inbound_connections_and_the_pods_own_traffic_are_left_alone,
    the_sidecar_keeps_at_most_net_raw_and_its_user_is_not_exempt,
    with_the_sidecar_dead_nothing_passes_and_a_restart_recovers,
);
