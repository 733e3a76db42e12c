//! Answers the agent's DNS queries, whichever server they were meant for. A denied name is never asked upstream.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use hickory_proto::serialize::binary::{BinEncodable, BinEncoder};
use lru::LruCache;
use outrider_inspect::{Engine, Report, Verdict};
use outrider_policy::{Host, Origin};
use outrider_runtime::Timing;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::normalize;
use super::resolver::MAX_TTL;
use crate::connection::listen::{self, ListenError};
use crate::proxy::Proxy;

const MAX_QUERIES: usize = 256;
const MAX_CONNECTIONS: usize = 32;
const TCP_IDLE: Duration = Duration::from_secs(10);
/// How long a resolver may take to walk its search list.
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// Queries for one name that come this close together are the A and AAAA of one lookup.
const SAME_LOOKUP: Duration = Duration::from_millis(50);
const MAX_RECENT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

struct Server {
    proxy: &'static Proxy,
    queries: Semaphore,
    connections: Semaphore,
    deferred: Semaphore,
    /// When each name was last asked for.
    recent: Mutex<LruCache<String, Instant>>,
    /// When each name, with or without a search domain, last proved to exist.
    found: Mutex<LruCache<String, Instant>>,
}

pub async fn spawn(proxy: &'static Proxy, address: SocketAddr) -> Result<(), ListenError> {
    let tcp = listen::bind(address)?;
    let udp = Arc::new(UdpSocket::bind(address).await.map_err(|source| ListenError { address, source })?);
    let [queries, connections, deferred] = [MAX_QUERIES, MAX_CONNECTIONS, MAX_QUERIES].map(Semaphore::new);
    let [recent, found] = [(); 2].map(|()| LruCache::sparse(MAX_RECENT).into());
    let server: &'static _ = Box::leak(Box::new(Server { proxy, queries, connections, deferred, recent, found }));
    tokio::spawn(async move {
        let mut buffer = vec![0; 4096];
        while let Ok(permit) = server.queries.acquire().await {
            let Ok((length, client)) = udp.recv_from(&mut buffer).await else { continue };
            let (query, udp) = (buffer[..length].to_vec(), udp.clone());
            tokio::spawn(async move {
                if let Some(reply) = server.answer(&query, true).await {
                    let _ = udp.send_to(&reply, client).await;
                }
                drop(permit);
            });
        }
    });
    tokio::spawn(async move {
        while let Ok(permit) = server.connections.acquire().await {
            let stream = listen::accept(&tcp).await;
            tokio::spawn(async move {
                server.serve_tcp(stream).await;
                drop(permit);
            });
        }
    });
    Ok(())
}

impl Server {
    async fn serve_tcp(&'static self, mut stream: TcpStream) -> Option<()> {
        loop {
            let query = timeout(TCP_IDLE, read_framed(&mut stream)).await.ok()?.ok()?;
            let reply = self.answer(&query, false).await?;
            timeout(TCP_IDLE, stream.write_all(&framed(&reply))).await.ok()?.ok()?;
        }
    }

    async fn answer(&'static self, packet: &[u8], datagram: bool) -> Option<Vec<u8>> {
        let Ok(query) = Message::from_vec(packet) else {
            let id = u16::from_be_bytes(*packet.first_chunk()?);
            return Message::error_msg(id, OpCode::Query, ResponseCode::FormErr).to_vec().ok();
        };
        if query.metadata.message_type != MessageType::Query {
            return None;
        }
        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        reply.metadata.recursion_desired = query.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.queries.clone_from(&query.queries);
        let outcome = match query.queries.as_slice() {
            [question] if query.metadata.op_code == OpCode::Query && question.query_class == DNSClass::IN => {
                self.resolve(question).await
            }
            _ => Err(ResponseCode::NotImp),
        };
        match outcome {
            Ok(answers) => reply.answers = answers,
            Err(code) => reply.metadata.response_code = code,
        }
        encode(&reply, if datagram { query.max_payload() } else { u16::MAX })
    }

    async fn resolve(&'static self, question: &Query) -> Result<Vec<Record>, ResponseCode> {
        let (proxy, kind) = (self.proxy, question.query_type);
        let queried = question.name.to_ascii();
        // "No such name" and not "refused", which would stop a resolver from trying its next search domain.
        if !self.permits(queried.trim_end_matches('.')) {
            return Err(ResponseCode::NXDomain);
        }
        // These records offer QUIC and an encrypted SNI, and neither can pass.
        if matches!(kind, RecordType::HTTPS | RecordType::SVCB) {
            return Ok(Vec::new());
        }
        let name = normalize(&queried);
        if let Some(addresses) = proxy.resolver.system.hosts.get(&name) {
            let data = addresses.iter().map(|address| RData::from(*address)).filter(|data| data.record_type() == kind);
            return Ok(data.map(|data| Record::from_rdata(question.name.clone(), MAX_TTL, data)).collect());
        }

        let answer = proxy.resolver.lookup(&question.name, kind).await.map_err(|_| ResponseCode::ServFail)?;
        if answer.code != ResponseCode::NoError {
            return Err(answer.code);
        }
        for typed in proxy.resolver.system.unexpanded(&name).into_iter().chain([name.as_str()]) {
            self.found.lock().put(typed.to_owned(), Instant::now());
        }
        answer.addresses().for_each(|address: IpAddr| proxy.names.remember(address, &name));
        if let Some(cluster) = proxy.runtime.engine().plan().egress.cluster() {
            proxy.services.remember(cluster, &name);
        }
        let age = u32::try_from(answer.received.elapsed().as_secs()).unwrap_or(u32::MAX);
        let mut records = answer.records.clone();
        records.iter_mut().for_each(|record| record.ttl = record.ttl.min(MAX_TTL).saturating_sub(age));
        Ok(records)
    }

    /// The name keeps its letter case, which a secret in it may need in order to be recognised.
    fn permits(&'static self, queried: &str) -> bool {
        let (engine, name) = (self.proxy.runtime.engine(), normalize(queried));
        let typed = self.proxy.resolver.system.unexpanded(&name);
        // A name that a rule denies must not reach the resolver with a search domain behind it either.
        let denied = typed.iter().find(|typed| typed.contains('.') && is_denied_by_rule(&engine, typed));
        let report = engine.dns_name(denied.copied().unwrap_or(queried));
        // A clean lookup has no record, so it goes on while the log is stuck. The connection is then told the reason.
        let permitted = match report.verdict {
            Verdict::Allow => true,
            Verdict::Block => false,
            _ => self.proxy.runtime.may_pass(),
        };
        self.record(report, &name, &typed);
        permitted
    }

    /// One lookup by the agent is up to a dozen queries: A and AAAA, for each search domain. An objection is recorded
    /// once, and for a name with a search domain only if no query for the name without it follows.
    fn record(&'static self, report: Report, name: &str, typed: &[&str]) {
        let (runtime, now) = (&self.proxy.runtime, Instant::now());
        let repeated = self.recent.lock().put(name.to_owned(), now).is_some_and(|last| now - last < SAME_LOOKUP);
        // Some resolvers go on down their search list for AAAA, when the name that they have found has only an A.
        let was_found =
            |name: &str| self.found.lock().peek(name).is_some_and(|at| now.duration_since(*at) < SEARCH_TIME);
        let is_by_default = || report.findings.iter().all(|finding| finding.rule == Origin::DEFAULT_DENY);
        let is_stray = || is_by_default() && typed.iter().copied().chain([name]).any(was_found);
        if report.verdict != Verdict::Allow && (repeated || is_stray()) {
            return;
        }
        let deferrable = report.verdict != Verdict::Allow && !typed.is_empty();
        let Some(permit) = deferrable.then(|| self.deferred.try_acquire().ok()).flatten() else {
            return runtime.record(&report, &Timing::start());
        };
        let typed: Vec<String> = typed.iter().map(|typed| (*typed).to_owned()).collect();
        tokio::spawn(async move {
            tokio::time::sleep(SEARCH_TIME).await;
            let followed = typed.iter().any(|typed| self.recent.lock().peek(typed).is_some_and(|asked| *asked >= now));
            if !followed {
                runtime.record(&report, &Timing::start());
            }
            drop(permit);
        });
    }
}

/// A message as TCP carries it, after its length.
fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}

async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

/// A reply that is too long keeps the records that fit: musl before 1.2.4 never asks again over TCP.
fn encode(reply: &Message, limit: u16) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = BinEncoder::new(&mut bytes);
    encoder.set_max_size(limit);
    reply.emit(&mut encoder).ok()?;
    Some(bytes)
}

/// As opposed to the default action, which also denies the short forms of names that are allowed in full.
fn is_denied_by_rule(engine: &Engine, name: &str) -> bool {
    let Ok(host @ Host::Name(_)) = Host::parse(name) else { return false };
    let decision = engine.plan().egress.resolve(&host);
    decision
        .rulings
        .iter()
        .any(|ruling| ruling.origin.enforced && ruling.kind == outrider_policy::RulingKind::EgressRule)
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::Name;

    use super::*;

    #[test]
    fn a_reply_with_forty_addresses_is_cut_to_those_that_fit() {
        let name = Name::from_ascii("many.example.com.").unwrap();
        let mut reply = Message::response(7, OpCode::Query);
        reply.add_query(Query::query(name.clone(), RecordType::A));
        let record = |last| Record::from_rdata(name.clone(), 30, RData::from(IpAddr::from([192, 0, 2, last])));
        reply.answers = (0..40).map(record).collect();

        let bytes = encode(&reply, 512).unwrap();
        let cut = Message::from_vec(&bytes).unwrap();
        assert!(cut.metadata.truncation && cut.to_vec().unwrap() == bytes);
        assert_eq!(cut.answers, reply.answers[..29]);
        assert!(!Message::from_vec(&encode(&reply, 1232).unwrap()).unwrap().metadata.truncation);
    }
}
