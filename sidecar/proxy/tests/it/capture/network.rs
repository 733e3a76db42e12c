//! Two network namespaces of the test's own, "pod" and "world", joined by a cable and by nothing else.
//!
//! A namespace belongs to a thread, and a socket to the namespace in which it was made. Each test runs on one thread,
//! which stays in the pod except while it makes the world's sockets.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::Arc;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use parking_lot::Mutex;
use rustix::thread::{CapabilitySet, LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::node::{Node, keep_only};
use crate::support::*;

pub const POD: [&str; 2] = ["10.77.0.1", "fd77::1"];
/// Where `api.test` is.
pub const API: [&str; 2] = ["10.77.0.2", "fd77::2"];
/// Another server, which has no name.
pub const STRANGER: [&str; 2] = ["10.77.0.3", "fd77::3"];

pub fn at(address: &str, port: u16) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), port)
}

/// Who installs the rules.
#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Sidecar,
    NodeAgent,
}

pub struct Network {
    by: By,
    pub node: Node,
    home: File,
    pod: File,
    world: File,
    /// The names that the world's DNS server was asked for.
    pub asked: Arc<Mutex<Vec<String>>>,
}

fn current() -> File {
    File::open("/proc/thread-self/ns/net").unwrap()
}

fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

fn fresh() -> Option<File> {
    // SAFETY: only the network namespace is unshared, so descriptors stay valid on every thread.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.ok().map(|()| current())
}

pub fn ip(arguments: &str) {
    let output = Command::new("ip").args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {arguments}: {output:?}");
}

fn configure(addresses: &[[&str; 2]]) {
    // Duplicate address detection would keep IPv6 down for a second or two.
    std::fs::write("/proc/sys/net/ipv6/conf/cable/accept_dad", "0").unwrap();
    for [v4, v6] in addresses {
        ip(&format!("address add {v4}/24 dev cable"));
        ip(&format!("address add {v6}/64 dev cable nodad"));
    }
    ip("link set lo up");
    ip("link set cable up");
}

impl Network {
    pub fn new() -> Option<Self> {
        Self::captured(By::Sidecar)
    }

    /// `None`, and says so, where namespaces cannot be made.
    pub fn captured(by: By) -> Option<Self> {
        let home = current();
        let made = Command::new("ip").arg("-V").output().ok().and_then(|_| Some((fresh()?, fresh()?)));
        let Some((world, pod)) = made else {
            skip("making network namespaces needs root and iproute2");
            return None;
        };
        let mut network = Self { by, node: Node::new(), home, pod, world, asked: Arc::default() };
        let far_end = format!("/proc/{}/fd/{}", std::process::id(), network.world.as_raw_fd());
        ip(&format!("link add cable type veth peer name cable netns {far_end}"));
        configure(&[POD]);
        network.in_world(|| configure(&[API, STRANGER]));
        tokio::spawn(serve_names(network.udp(at(API[0], 53)), network.asked.clone()));
        if by == By::NodeAgent {
            network.start_node_agent();
        }
        Some(network)
    }

    pub fn start_node_agent(&mut self) {
        self.node.agent = Some(self.in_world(|| self.node.command().spawn()).unwrap());
    }

    /// Readies a sidecar's command for this way of capture. Its state folder must be `state`.
    pub fn prepare(&self, command: &mut Command) {
        if self.by == By::NodeAgent {
            let state = command.get_current_dir().unwrap().join("state");
            if !state.exists() {
                std::os::unix::fs::symlink(self.node.volume("agent"), state).unwrap();
            }
            keep_only(CapabilitySet::empty(), command.env("OUTRIDER_CAPTURE", "node"));
        }
    }

    pub fn in_world<T>(&self, act: impl FnOnce() -> T) -> T {
        enter(&self.world);
        let outcome = act();
        enter(&self.pod);
        outcome
    }

    pub fn tcp(&self, address: SocketAddr) -> TcpListener {
        let listener = self.in_world(|| std::net::TcpListener::bind(address)).unwrap();
        listener.set_nonblocking(true).unwrap();
        listener.try_into().unwrap()
    }

    pub fn udp(&self, address: SocketAddr) -> UdpSocket {
        let socket = self.in_world(|| std::net::UdpSocket::bind(address)).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket.try_into().unwrap()
    }

    pub fn echo(&self, address: SocketAddr) -> Upstream {
        Upstream::echo_on(self.tcp(address), &["h2", "http/1.1"])
    }

    pub fn launch(&self, spec: &str, flags: &[&str]) -> Program {
        Program::spawn(spec, |command| {
            command.env("OUTRIDER_POD_NAME", "test").args(["sidecar", "--shared-dir=shared", "--dns-server", API[0]]);
            command.arg("--dns-search=agents.svc.cluster.local,svc.cluster.local").args(flags);
            self.prepare(command);
        })
    }

    pub async fn sidecar(&self, spec: &str) -> Program {
        let mut sidecar = self.launch(spec, &[]);
        sidecar.wait_for_log("ready").await;
        sidecar
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        enter(&self.home);
    }
}

async fn serve_names(socket: UdpSocket, asked: Arc<Mutex<Vec<String>>>) {
    let mut buffer = [0; 1500];
    while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
        let query = Message::from_vec(&buffer[..length]).unwrap();
        let (question, mut reply) = (&query.queries[0], Message::response(query.metadata.id, OpCode::Query));
        let name = question.name.to_ascii();
        reply.add_query(question.clone());
        if ["api.test.", "db.agents.svc.cluster.local."].contains(&name.as_str()) {
            let data = API.map(|address| RData::from(address.parse::<IpAddr>().unwrap()));
            let wanted = data.into_iter().filter(|data| data.record_type() == question.query_type);
            reply.add_answers(wanted.map(|data| Record::from_rdata(question.name.clone(), 300, data)));
        } else {
            reply.metadata.response_code = ResponseCode::NXDomain;
        }
        asked.lock().push(name);
        socket.send_to(&reply.to_vec().unwrap(), client).await.unwrap();
    }
}

/// Asks as the agent would, and gives the addresses or the error code.
pub async fn lookup(server: &str, name: &str, kind: RecordType, over_tcp: bool) -> Result<Vec<String>, ResponseCode> {
    let mut query = Message::new(7, MessageType::Query, OpCode::Query);
    query.add_query(Query::query(Name::from_ascii(format!("{name}.")).unwrap(), kind));
    let (query, server) = (query.to_vec().unwrap(), at(server, 53));
    let mut reply = vec![0; 1500];
    if over_tcp {
        use tokio::io::AsyncReadExt;
        let mut stream = TcpStream::connect(server).await.unwrap();
        write(&mut stream, [&(query.len() as u16).to_be_bytes(), &query[..]].concat()).await;
        reply.truncate(soon(stream.read_u16()).await.unwrap().into());
        stream.read_exact(&mut reply).await.unwrap();
    } else {
        let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await.unwrap();
        socket.connect(server).await.unwrap();
        socket.send(&query).await.unwrap();
        let length = soon(socket.recv(&mut reply)).await.unwrap();
        reply.truncate(length);
    }
    let reply = Message::from_vec(&reply).unwrap();
    match reply.metadata.response_code {
        ResponseCode::NoError => Ok(reply.answers.iter().map(|record| record.data.to_string()).collect()),
        code => Err(code),
    }
}
