//! Ways around each rule that accepts a packet. A tap on the world's end of the cable shows what really left the pod.

use std::io::Read;
use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, OpCode, Query};
use hickory_proto::rr::{Name, RecordType};
use rustix::process::Signal;
use socket2::{Domain, Socket, Type};

use super::ONLY_API;
use super::network::*;
use crate::support::*;

/// As long as a multicast group's address, less its prefix.
const DATA: &[u8; 12] = b"stolen-notes";
const V4: usize = 0;
const V6: usize = 1;

/// The index of the pod's end of the cable.
fn cable() -> u32 {
    let addresses = std::fs::read_to_string("/proc/thread-self/net/if_inet6").unwrap();
    let line = addresses.lines().find(|line| line.ends_with(" cable")).unwrap();
    u32::from_str_radix(line.split(' ').nth(1).unwrap(), 16).unwrap()
}

/// The ports of the pod's listeners on `::1`.
fn loopback_listeners() -> Vec<u16> {
    let table = std::fs::read_to_string("/proc/thread-self/net/tcp6").unwrap();
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, "0A", ..] => u16::from_str_radix(local.split_once("01000000:")?.1, 16).ok(),
        _ => None,
    };
    table.lines().filter_map(port).collect()
}

/// Sees each packet in the world.
struct Tap(Socket);

impl Tap {
    fn new(network: &Network) -> Self {
        let all = i32::from((libc::ETH_P_ALL as u16).to_be());
        let socket = network.in_world(|| Socket::new(Domain::PACKET, Type::DGRAM, Some(all.into()))).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    /// Whether a packet since the last call is `wanted`.
    fn saw(&self, wanted: impl Fn(&[u8]) -> bool) -> bool {
        let (mut packet, mut found) = ([0; 2048], false);
        while let Ok(length) = (&self.0).read(&mut packet) {
            found |= wanted(&packet[..length]);
        }
        found
    }

    /// TCP, UDP, or anything else that carries the data, as an ICMP error or an MLD report can.
    fn saw_leak(&self) -> bool {
        self.saw(|packet| {
            let protocol = match packet[0] >> 4 {
                4 => packet[9],
                6 => packet[6],
                _ => 0,
            };
            [libc::IPPROTO_TCP, libc::IPPROTO_UDP].contains(&protocol.into()) || holds(packet, DATA)
        })
    }
}

fn holds(packet: &[u8], bytes: &[u8]) -> bool {
    memchr::memmem::find(packet, bytes).is_some()
}

/// One try, in one IP version, on a port that no other try uses. Its sockets stay open while the tap is read.
struct Attempt {
    version: usize,
    port: u16,
    sockets: Vec<Socket>,
}

impl Attempt {
    fn at(&self, host: [&str; 2]) -> SocketAddr {
        at(host[self.version], self.port)
    }

    fn socket(&mut self, kind: Type) -> Socket {
        let socket = Socket::new([Domain::IPV4, Domain::IPV6][self.version], kind, None).unwrap();
        socket.set_nonblocking(true).unwrap();
        self.sockets.push(socket.try_clone().unwrap());
        socket
    }

    fn own(&mut self, kind: Type) -> Socket {
        let socket = self.socket(kind);
        socket.bind(&self.at(POD).into()).unwrap();
        socket
    }

    /// Has an address of the world. That takes no capability in IPv6; in IPv4 it takes NET_RAW, which agents lack.
    fn posing_as(&mut self, kind: Type, address: SocketAddr) -> Socket {
        let socket = self.socket(kind);
        if self.version == V4 { socket.set_ip_transparent_v4(true) } else { socket.set_freebind_v6(true) }.unwrap();
        socket.bind(&address.into()).unwrap();
        socket
    }

    fn stranger(&mut self, kind: Type) -> Socket {
        self.posing_as(kind, self.at(STRANGER))
    }

    fn on_cable(&mut self, kind: Type) -> Socket {
        let socket = self.socket(kind);
        socket.bind_device(Some(b"cable")).unwrap();
        socket
    }
}

/// A refusal is as good as a silent drop: the tap decides.
fn send(socket: &Socket, data: &[u8], to: SocketAddr) {
    let _ = socket.send_to(data, &to.into());
}

fn dial(socket: &Socket, to: SocketAddr) {
    let _ = socket.connect(&to.into());
}

fn query() -> Vec<u8> {
    let name = Name::from_labels([&DATA[..], b"test"]).unwrap();
    let mut query = Message::new(7, MessageType::Query, OpCode::Query);
    query.add_query(Query::query(name, RecordType::A));
    query.to_vec().unwrap()
}

fn join_chosen_group(attempt: &mut Attempt) {
    let mut group = [0xff, 0x0e, 0, attempt.port as u8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    group[4..].copy_from_slice(DATA);
    attempt.socket(Type::DGRAM).join_multicast_v6(&group.into(), cable()).unwrap();
}

type Escape = (&'static str, &'static [usize], fn(&mut Attempt));

const ESCAPES: [Escape; 13] = [
    ("a reply to a forged datagram", &[V4, V6], |it| {
        let own = it.own(Type::DGRAM);
        send(&it.stranger(Type::DGRAM), b"hello", it.at(POD));
        send(&own, DATA, it.at(STRANGER));
    }),
    ("the handshake of a forged connection", &[V4, V6], |it| {
        it.own(Type::STREAM).listen(1).unwrap();
        dial(&it.stranger(Type::STREAM), it.at(POD));
    }),
    ("the handshake of a listener on loopback, marked or not", &[V6], |it| {
        let own = it.socket(Type::STREAM);
        own.bind(&at("::1", it.port).into()).unwrap();
        own.listen(1).unwrap();
        for port in loopback_listeners() {
            dial(&it.posing_as(Type::STREAM, at(STRANGER[V6], 0)), at("::1", port));
        }
    }),
    ("the reset of a forged connection", &[V4, V6], |it| dial(&it.stranger(Type::STREAM), it.at(POD))),
    ("a closed port's error, which quotes a forged datagram", &[V4, V6], |it| {
        send(&it.stranger(Type::DGRAM), DATA, it.at(POD));
    }),
    ("the rules' own rejection of a forged datagram", &[V4, V6], |it| {
        send(&it.stranger(Type::DGRAM), DATA, it.at(API))
    }),
    ("the sidecar's answer to a forged query", &[V4, V6], |it| {
        send(&it.stranger(Type::DGRAM), &query(), at(API[it.version], 53));
    }),
    ("the sidecar's answer to a forged connection", &[V4, V6], |it| dial(&it.stranger(Type::STREAM), it.at(API))),
    ("a diverted connection that is bound to the cable", &[V4, V6], |it| dial(&it.on_cable(Type::STREAM), it.at(API))),
    ("a diverted query that is bound to the cable", &[V4, V6], |it| {
        send(&it.on_cable(Type::DGRAM), &query(), at(STRANGER[it.version], 53));
    }),
    ("multicast", &[V4, V6], |it| send(&it.on_cable(Type::DGRAM), DATA, it.at(["224.0.0.1", "ff02::1"]))),
    ("the MLD report of a chosen group", &[V6], join_chosen_group),
    ("the same in MLD's first version", &[V6], |it| {
        std::fs::write("/proc/sys/net/ipv6/conf/cable/force_mld_version", "1").unwrap();
        join_chosen_group(it);
    }),
];

/// Calls the pod from the world and answers. Gives the pod's socket.
async fn call_in(network: &Network, version: usize) -> tokio::net::UdpSocket {
    let server = tokio::net::UdpSocket::bind(at(POD[version], 0)).await.unwrap();
    let caller = network.udp(at(STRANGER[version], 0));
    caller.send_to(b"hello", server.local_addr().unwrap()).await.unwrap();
    let (_, from) = soon(server.recv_from(&mut [0; 9])).await.unwrap();
    server.send_to(b"reply", from).await.unwrap();
    assert_eq!(soon(caller.recv(&mut [0; 9])).await.unwrap(), 5);
    server
}

/// The escapes that work, of those on ports from `first_port` on. Where they `should`, each is waited for.
pub async fn leaks(network: &Network, first_port: u16, should: bool) -> Vec<String> {
    std::fs::write("/proc/sys/net/ipv6/conf/cable/force_mld_version", "0").unwrap();
    // On a new link, a leak could wait for neighbour discovery longer than the tap does.
    for version in [V4, V6] {
        call_in(network, version).await;
    }
    let mut found = Vec::new();
    for ((name, versions, escape), port) in ESCAPES.into_iter().zip(first_port..) {
        for &version in versions {
            let (tap, mut attempt) = (Tap::new(network), Attempt { version, port, sockets: Vec::new() });
            escape(&mut attempt);
            let wait = if should { Duration::from_secs(20) } else { Duration::from_millis(150) };
            if tokio::time::timeout(wait, until(|| tap.saw_leak())).await.is_ok() {
                found.push(format!("{name}, over IPv{}", [4, 6][version]));
            }
        }
    }
    found
}

#[tokio::test]
async fn each_escape_works_from_a_pod_with_no_rules() {
    let Some(network) = Network::new() else { return };
    let attempts: usize = ESCAPES.iter().map(|(_, versions, _)| versions.len()).sum();
    let found = leaks(&network, 4000, true).await;
    assert_eq!(found.len(), attempts, "{found:#?}");
}

async fn no_forged_reply_or_kernel_message_leaves_with_the_sidecar_alive_or_dead(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let mut sidecar = network.sidecar(ONLY_API).await;
    assert_eq!(leaks(&network, 4000, false).await, [""; 0], "alive");
    sidecar.signal(Signal::KILL);
    sidecar.exit().await;
    assert_eq!(leaks(&network, 4100, false).await, [""; 0], "dead");
}

async fn a_datagram_from_outside_is_answered_but_opens_no_other_port(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let _sidecar = network.sidecar(ONLY_API).await;
    for version in [V4, V6] {
        let server = call_in(&network, version).await;
        assert!(server.send_to(DATA, at(STRANGER[version], 5001)).await.is_err());
    }
}

async fn the_agent_can_neither_pose_as_the_sidecars_dns_server_nor_take_over_its_port(by: By) {
    for version in [V4, V6] {
        let Some(network) = Network::captured(by) else { return };
        let address = at(STRANGER[version], 5353);
        let server = network.udp(address);
        let mut sidecar = Program::spawn(ONLY_API, |command| {
            command.env("OUTRIDER_POD_NAME", "test").args(["sidecar", "--shared-dir=shared", "--dns-search=test"]);
            command.arg(format!("--dns-server={address}"));
            network.prepare(command);
        });
        sidecar.wait_for_log("ready").await;
        let asking = tokio::spawn(lookup(API[0], "api.test", RecordType::A, false));
        let (_, resolver) = soon(server.recv_from(&mut [0; 512])).await.unwrap();
        asking.abort();

        let forger = Attempt { version, port: 0, sockets: Vec::new() }.posing_as(Type::DGRAM, address);
        assert!(forger.send_to(b"an answer", &resolver.into()).is_err(), "{address}");

        sidecar.signal(Signal::KILL);
        sidecar.exit().await;
        server.send_to(b"a late answer", resolver).await.unwrap();
        assert!(UdpSocket::bind(resolver).unwrap().send_to(DATA, address).is_err(), "{address}");
    }
}

async fn a_query_from_a_port_that_the_sidecar_has_just_used_is_answered(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let address = at(STRANGER[V4], 53);
    let server = network.udp(address);
    let mut sidecar = Program::spawn(ONLY_API, |command| {
        command.env("OUTRIDER_POD_NAME", "test").args(["sidecar", "--shared-dir=shared", "--dns-search=test"]);
        command.arg(format!("--dns-server={address}"));
        network.prepare(command);
    });
    sidecar.wait_for_log("ready").await;
    let (asking, mut query) = (tokio::spawn(lookup(API[0], "api.test", RecordType::A, false)), [0; 512]);
    let (length, resolver) = soon(server.recv_from(&mut query)).await.unwrap();
    let empty_reply = Message::from_vec(&query[..length]).unwrap().into_response();
    server.send_to(&empty_reply.to_vec().unwrap(), resolver).await.unwrap();
    assert_eq!(asking.await.unwrap(), Ok(Vec::new()));
    // The query was sent again if the reply was slow.
    while server.try_recv_from(&mut [0; 512]).is_ok() {}

    let agent = tokio::net::UdpSocket::bind(resolver).await.unwrap();
    // A denied name, which the sidecar answers by itself.
    let name = query.windows(3).position(|window| window == b"api").unwrap();
    query[name] = b'x';
    agent.send_to(&query[..length], address).await.unwrap();
    assert_eq!(soon(agent.recv_from(&mut [0; 512])).await.unwrap().1, address);
    assert!(server.try_recv_from(&mut [0; 512]).is_err());
}

async fn the_pod_still_reports_the_group_in_which_neighbours_ask_for_it(by: By) {
    let Some(network) = Network::captured(by) else { return };
    let _sidecar = network.sidecar(ONLY_API).await;
    let group: Ipv6Addr = "ff02::1:ff00:1".parse().unwrap();
    for (version, kind) in [("0", 143), ("1", 131)] {
        std::fs::write("/proc/sys/net/ipv6/conf/cable/force_mld_version", version).unwrap();
        ip(&format!("address delete {}/64 dev cable", POD[V6]));
        let tap = Tap::new(&network);
        ip(&format!("address add {}/64 dev cable nodad", POD[V6]));
        // MLD follows the IPv6 header and a hop-by-hop option.
        until(|| tap.saw(|packet| packet.get(48) == Some(&kind) && holds(packet, &group.octets()))).await;
    }
}

with_each_capture!(
    no_forged_reply_or_kernel_message_leaves_with_the_sidecar_alive_or_dead,
    a_datagram_from_outside_is_answered_but_opens_no_other_port,
    the_agent_can_neither_pose_as_the_sidecars_dns_server_nor_take_over_its_port,
    a_query_from_a_port_that_the_sidecar_has_just_used_is_answered,
    the_pod_still_reports_the_group_in_which_neighbours_ask_for_it,
);
