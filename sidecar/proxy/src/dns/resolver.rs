//! A small caching stub resolver. The agent's lookups and the sidecar's own share it, so both see the same addresses.
//!
//! hickory's own `Resolver` would follow a CNAME with queries for names that the policy has not judged, and would
//! answer for some zones itself. The agent should get the server's answer, so only hickory's client is used.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_proto::op::{DnsRequestOptions, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer};
use hickory_resolver::net::{DnsError, NetError};
use lru::LruCache;
use parking_lot::Mutex;

use super::client::{self, ATTEMPT_TIMEOUT, Client};
use super::system::{System, normalize};

const ATTEMPTS: usize = 2;
pub const MAX_TTL: u32 = 30;
/// Short, so that a Service made a moment ago is found.
const NEGATIVE_TTL: u32 = 1;
const MAX_ENTRIES: NonZeroUsize = NonZeroUsize::new(512).unwrap();

#[derive(Debug, thiserror::Error, Clone, Copy)]
pub enum ResolveError {
    #[error("the name has no address")]
    NotFound,
    #[error("no DNS server answered")]
    Unavailable,
}

/// A server's reply, and when it came.
pub struct Answer {
    pub code: ResponseCode,
    pub records: Vec<Record>,
    pub received: Instant,
}

impl Answer {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.records.iter().filter_map(|record| match &record.data {
            RData::A(address) => Some(address.0.into()),
            RData::AAAA(address) => Some(IpAddr::V6(address.0).to_canonical()),
            _ => None,
        })
    }

    fn is_fresh(&self) -> bool {
        let ttl = self.records.iter().map(|record| record.ttl.min(MAX_TTL)).min().unwrap_or(NEGATIVE_TTL);
        self.received.elapsed() < Duration::from_secs(ttl.into())
    }
}

pub struct Resolver {
    pub system: System,
    clients: Vec<Client>,
    cache: Mutex<LruCache<Query, Arc<Answer>>>,
}

impl Resolver {
    pub fn new(system: System) -> Self {
        // Only a TLS configuration can fail, and none is built.
        let clients = system.servers.iter().copied().flat_map(client::for_server).collect();
        Self { system, clients, cache: LruCache::sparse(MAX_ENTRIES).into() }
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
            if v4?.code == ResponseCode::ServFail {
                error = ResolveError::Unavailable;
            }
        }
        Err(error)
    }

    /// The query is built afresh, so nothing of the agent's packet but the name and type reaches a server.
    pub async fn lookup(&self, name: &Name, kind: RecordType) -> Result<Arc<Answer>, ResolveError> {
        // Letter case could carry data to a server.
        let query = Query::query(name.to_lowercase(), kind);
        if let Some(answer) = self.cache.lock().get(&query).filter(|answer| answer.is_fresh()) {
            return Ok(answer.clone());
        }
        let answer = Arc::new(self.ask_in_turn(&query).await?);
        self.cache.lock().put(query, answer.clone());
        Ok(answer)
    }

    /// The first definite answer, or else the last error that a server gave.
    async fn ask_in_turn(&self, query: &Query) -> Result<Answer, ResolveError> {
        let mut failure = None;
        for client in std::iter::repeat_n(&self.clients, ATTEMPTS).flatten() {
            let Some(answer) = ask(client, query).await else { continue };
            if matches!(answer.code, ResponseCode::NoError | ResponseCode::NXDomain) {
                return Ok(answer);
            }
            failure = Some(answer);
        }
        failure.ok_or(ResolveError::Unavailable)
    }
}

/// `None` if the server gave no reply.
async fn ask(client: &Client, query: &Query) -> Option<Answer> {
    let reply = client.lookup(query.clone(), DnsRequestOptions::default()).first_answer();
    // hickory's timeout starts again for TCP.
    let (code, records) = match tokio::time::timeout(ATTEMPT_TIMEOUT, reply).await.ok()? {
        Ok(reply) => (reply.metadata.response_code, reply.into_message().answers),
        Err(NetError::Dns(DnsError::NoRecordsFound(empty))) => (empty.response_code, Vec::new()),
        Err(NetError::Dns(DnsError::ResponseCode(code))) => (code, Vec::new()),
        Err(_) => return None,
    };
    Some(Answer { code, records, received: Instant::now() })
}

#[cfg(test)]
mod tests;
