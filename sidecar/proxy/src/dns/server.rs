//! Answers the agent's DNS queries, whichever server they were meant for. A denied name is never asked upstream.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use outrider_inspect::{Engine, Report, Verdict};
use outrider_policy::Host;
use outrider_runtime::Timing;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::normalize;
use super::resolver::{MAX_TTL, framed, read_framed};
use crate::connection::listen::{self, ListenError};
use crate::proxy::Proxy;

const MAX_QUERIES: usize = 256;
const MAX_CONNECTIONS: usize = 32;
const TCP_IDLE: Duration = Duration::from_secs(10);
/// How long a resolver may take to walk its search list.
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// Queries for one name that come this close together are the A and AAAA of one lookup.
const SAME_LOOKUP: Duration = Duration::from_millis(50);
const MAX_RECENT: usize = 1024;

struct Server {
    proxy: &'static Proxy,
    queries: Semaphore,
    connections: Semaphore,
    deferred: Semaphore,
    /// When each name was last asked for.
    recent: Mutex<HashMap<String, Instant>>,
}

pub async fn spawn(proxy: &'static Proxy, address: SocketAddr) -> Result<(), ListenError> {
    let tcp = listen::bind(address)?;
    let udp = Arc::new(UdpSocket::bind(address).await.map_err(|source| ListenError { address, source })?);
    let [queries, connections, deferred] = [MAX_QUERIES, MAX_CONNECTIONS, MAX_QUERIES].map(Semaphore::new);
    let server: &'static _ =
        Box::leak(Box::new(Server { proxy, queries, connections, deferred, recent: Mutex::default() }));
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
                server.converse(stream).await;
                drop(permit);
            });
        }
    });
    Ok(())
}

impl Server {
    async fn converse(&'static self, mut stream: TcpStream) -> Option<()> {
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
        let bytes = reply.to_vec().ok()?;
        if datagram && bytes.len() > query.max_payload().into() { reply.truncate().to_vec().ok() } else { Some(bytes) }
    }

    async fn resolve(&'static self, question: &Query) -> Result<Vec<Record>, ResponseCode> {
        let (proxy, kind) = (self.proxy, question.query_type);
        let spelled = question.name.to_ascii();
        // "No such name" and not "refused", which would stop a resolver from trying its next search domain.
        if !self.permits(spelled.trim_end_matches('.')) {
            return Err(ResponseCode::NXDomain);
        }
        // These records offer QUIC and an encrypted SNI, and neither can pass.
        if matches!(kind, RecordType::HTTPS | RecordType::SVCB) {
            return Ok(Vec::new());
        }
        let name = normalize(&spelled);
        if let Some(addresses) = proxy.resolver.system.hosts.get(&name) {
            let data = addresses.iter().map(|address| RData::from(*address)).filter(|data| data.record_type() == kind);
            return Ok(data.map(|data| Record::from_rdata(question.name.clone(), MAX_TTL, data)).collect());
        }

        let answer = proxy.resolver.lookup(&question.name, kind).await.map_err(|_| ResponseCode::ServFail)?;
        if answer.message.metadata.response_code != ResponseCode::NoError {
            return Err(answer.message.metadata.response_code);
        }
        answer.addresses().for_each(|address: IpAddr| proxy.names.remember(address, &name));
        let age = u32::try_from(answer.received.elapsed().as_secs()).unwrap_or(u32::MAX);
        let mut records = answer.message.answers.clone();
        records.iter_mut().for_each(|record| record.ttl = record.ttl.min(MAX_TTL).saturating_sub(age));
        Ok(records)
    }

    /// The name keeps its letter case, which a secret in it may need in order to be recognised.
    fn permits(&'static self, spelled: &str) -> bool {
        let (engine, name) = (self.proxy.runtime.engine(), normalize(spelled));
        let typed = self.proxy.resolver.system.unexpanded(&name);
        // A name that a rule denies must not reach the resolver with a search domain behind it either.
        let denied = typed.iter().find(|typed| typed.contains('.') && is_denied_by_rule(&engine, typed));
        let report = engine.dns_name(denied.copied().unwrap_or(spelled));
        // A clean lookup has no record, so it goes on while the log is stuck. The connection is then told the reason.
        let permitted =
            report.verdict == Verdict::Allow || report.verdict != Verdict::Block && self.proxy.runtime.may_pass();
        self.record(report, &name, &typed);
        permitted
    }

    /// One lookup by the agent is up to a dozen queries: A and AAAA, for each search domain. An objection is recorded
    /// once, and for a name with a search domain only if no query for the name without it follows.
    fn record(&'static self, report: Report, name: &str, typed: &[&str]) {
        let (runtime, now) = (&self.proxy.runtime, Instant::now());
        let mut recent = self.recent.lock();
        if recent.len() >= MAX_RECENT {
            recent.clear();
        }
        let repeated = recent.insert(name.to_owned(), now).is_some_and(|last| now - last < SAME_LOOKUP);
        drop(recent);
        if report.verdict != Verdict::Allow && repeated {
            return;
        }
        let deferrable = report.verdict != Verdict::Allow && !typed.is_empty();
        let Some(permit) = deferrable.then(|| self.deferred.try_acquire().ok()).flatten() else {
            return runtime.record(&report, &Timing::start());
        };
        let typed: Vec<String> = typed.iter().map(|typed| (*typed).to_owned()).collect();
        tokio::spawn(async move {
            tokio::time::sleep(SEARCH_TIME).await;
            let followed = typed.iter().any(|typed| self.recent.lock().get(typed).is_some_and(|asked| *asked >= now));
            if !followed {
                runtime.record(&report, &Timing::start());
            }
            drop(permit);
        });
    }
}

/// As opposed to the default action, which also denies the short forms of names that are allowed in full.
fn is_denied_by_rule(engine: &Engine, name: &str) -> bool {
    let Ok(host @ Host::Name(_)) = Host::parse(name) else { return false };
    let decision = engine.plan().egress.resolve(&host);
    decision.rulings.iter().any(|ruling| {
        ruling.origin.enforced
            && ruling.effect == outrider_policy::Effect::Deny
            && ruling.origin.field.contains("rules[")
    })
}
