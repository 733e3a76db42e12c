//! A small caching stub resolver. The agent's lookups and the sidecar's own share it, so both see the same addresses.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::OnceCell;

use super::system::{System, normalize};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 2;
pub const MAX_TTL: u32 = 30;
/// Short, so that a Service made a moment ago is found.
const NEGATIVE_TTL: u32 = 1;
const MAX_ENTRIES: usize = 512;
const MAX_UDP: u16 = 1232;

#[derive(Debug, thiserror::Error, Clone, Copy)]
pub enum ResolveError {
    #[error("the name has no address")]
    NotFound,
    #[error("no DNS server answered")]
    Unavailable,
}

/// A server's reply, and when it came.
pub struct Answer {
    pub message: Message,
    pub received: Instant,
    lifetime: Duration,
}

impl Answer {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.message.answers.iter().filter_map(|record| match &record.data {
            RData::A(address) => Some(address.0.into()),
            RData::AAAA(address) => Some(IpAddr::V6(address.0).to_canonical()),
            _ => None,
        })
    }
}

/// Concurrent lookups of one name wait on one cell, and so send one query.
type Slot = Arc<OnceCell<Arc<Answer>>>;

pub struct Resolver {
    pub system: System,
    cache: Mutex<HashMap<(Name, RecordType), Slot>>,
}

impl Resolver {
    pub fn new(system: System) -> Self {
        Self { system, cache: Mutex::default() }
    }

    /// Takes over the lookups for the operator, the collector and sinks, which must leave on marked sockets.
    pub fn serve_own_lookups(self: &Arc<Self>) {
        let resolver = self.clone();
        outrider_telemetry::set_resolver(move |host| {
            let resolver = resolver.clone();
            Box::pin(async move { Ok(resolver.resolve(&normalize(&host)).await.map_err(io::Error::other)?.1) })
        });
    }

    /// The addresses of a host that takes no query: a literal, or a name in the hosts file.
    pub fn known(&self, host: &str) -> Option<Vec<IpAddr>> {
        if let Ok(outrider_policy::Host::Address(address)) = outrider_policy::Host::parse(host) {
            return Some(vec![address.to_canonical()]);
        }
        let local = host == "localhost" || host.ends_with(".localhost");
        let loopback = || local.then(|| vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        self.system.hosts.get(host).cloned().or_else(loopback)
    }

    /// The full name of a host and its addresses, as the agent would find them. IPv4 comes first.
    pub async fn resolve(&self, host: &str) -> Result<(String, Vec<IpAddr>), ResolveError> {
        if let Some(addresses) = self.known(host) {
            return Ok((host.to_owned(), addresses));
        }
        let mut error = ResolveError::NotFound;
        for candidate in self.system.candidates(host) {
            let Ok(name) = Name::from_ascii(format!("{candidate}.")) else { continue };
            let (v4, v6) = tokio::join!(self.lookup(&name, RecordType::A), self.lookup(&name, RecordType::AAAA));
            let addresses: Vec<_> = v4.iter().chain(&v6).flat_map(|answer| answer.addresses()).collect();
            if !addresses.is_empty() {
                return Ok((candidate, addresses));
            }
            if v4?.message.metadata.response_code == ResponseCode::ServFail {
                error = ResolveError::Unavailable;
            }
        }
        Err(error)
    }

    pub async fn lookup(&self, name: &Name, kind: RecordType) -> Result<Arc<Answer>, ResolveError> {
        // Letter case could carry data to a server.
        let name = name.to_lowercase();
        let slot = {
            let mut cache = self.cache.lock();
            if cache.len() >= MAX_ENTRIES {
                cache.clear();
            }
            let slot = cache.entry((name.clone(), kind)).or_default();
            if slot.get().is_some_and(|answer| answer.received.elapsed() >= answer.lifetime) {
                *slot = Slot::default();
            }
            slot.clone()
        };
        slot.get_or_try_init(|| self.ask(name, kind)).await.cloned()
    }

    /// The query is built afresh, so nothing of the agent's packet but the name and type reaches a server.
    async fn ask(&self, name: Name, kind: RecordType) -> Result<Arc<Answer>, ResolveError> {
        let mut query = Message::new(u16::from_ne_bytes(crate::random()), MessageType::Query, OpCode::Query);
        query.metadata.recursion_desired = true;
        query.add_query(Query::query(name, kind));
        let mut edns = Edns::new();
        edns.set_max_payload(MAX_UDP);
        query.set_edns(edns);

        let mut failure = None;
        for server in std::iter::repeat_n(&self.system.servers, ATTEMPTS).flatten() {
            let Ok(Ok(message)) = tokio::time::timeout(ATTEMPT_TIMEOUT, exchange(*server, &query)).await else {
                continue;
            };
            let ttl = message.answers.iter().map(|record| record.ttl.min(MAX_TTL)).min().unwrap_or(NEGATIVE_TTL);
            let definite = matches!(message.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
            let answer = Answer { message, received: Instant::now(), lifetime: Duration::from_secs(ttl.into()) };
            if definite {
                return Ok(Arc::new(answer));
            }
            failure = Some(Arc::new(answer));
        }
        failure.ok_or(ResolveError::Unavailable)
    }
}

async fn exchange(server: SocketAddr, query: &Message) -> io::Result<Message> {
    let bytes = query.to_vec().map_err(io::Error::other)?;
    let answers = |reply: &Message| reply.metadata.id == query.metadata.id && reply.queries == query.queries;

    let host = server.ip().to_string();
    let socket = outrider_telemetry::dial_udp(&host, server.port()).await?;
    socket.send(&bytes).await?;
    let mut buffer = vec![0; 4096];
    loop {
        let length = socket.recv(&mut buffer).await?;
        match Message::from_vec(&buffer[..length]) {
            Ok(reply) if !answers(&reply) => {}
            Ok(reply) if !reply.metadata.truncation => return Ok(reply),
            _ => break,
        }
    }

    let mut stream = outrider_telemetry::dial(&host, server.port()).await?;
    stream.write_all(&framed(&bytes)).await?;
    let reply = Message::from_vec(&read_framed(&mut stream).await?).map_err(io::Error::other)?;
    if answers(&reply) { Ok(reply) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// A message as TCP carries it, after its length.
pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}

pub async fn read_framed(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}
