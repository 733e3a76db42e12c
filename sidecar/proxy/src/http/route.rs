//! Finds the one host that a request is for. Every place that names a host must agree, and that host, not the address
//! that the client dialled, is what gets judged and reached.

use std::sync::Arc;

use http::header::HOST;
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, StatusCode, request};
use outrider_inspect::{Denial, Destination, Passage};

use super::{Connection, ConnectionInfo};
use crate::audited::Audited;
use crate::connection::{OriginalDst, Target, admit};
use crate::proxy::Proxy;
use crate::upstream::{PoolKey, Route};

/// Hosts that one HTTP/2 connection may use. Each has to be remembered, to be judged again under a new policy.
const MAX_HOSTS: usize = 64;

/// A host that this connection has been admitted to.
pub struct Routed {
    host: HeaderValue,
    /// The URL's scheme, if it decided port and TLS.
    scheme_tls: Option<bool>,
    pool_key: Arc<PoolKey>,
}

pub enum Admitted {
    Inspect(Arc<PoolKey>),
    HostOnly(Arc<PoolKey>, Box<Audited>),
}

struct Misrouted(StatusCode, &'static str, &'static str);

const NO_HOST: Misrouted = Misrouted(StatusCode::BAD_REQUEST, "host", "a request needs exactly one valid host");
const NOT_PROXIED: Misrouted =
    Misrouted(StatusCode::BAD_REQUEST, "host", "this is an HTTP proxy: set HTTP_PROXY and HTTPS_PROXY to its address");
const SCHEME: Misrouted = Misrouted(StatusCode::BAD_REQUEST, "scheme", "only http and https URLs are carried");
const MISMATCH: Misrouted =
    Misrouted(StatusCode::FORBIDDEN, "host-mismatch", "the request names another host than its SNI or CONNECT did");
const NESTED: Misrouted =
    Misrouted(StatusCode::METHOD_NOT_ALLOWED, "connect", "CONNECT is carried only over plain HTTP/1.1");
const TOO_MANY_HOSTS: Misrouted =
    Misrouted(StatusCode::MISDIRECTED_REQUEST, "host", "too many hosts on one connection; open another");

impl Connection {
    fn refuse(&self, Misrouted(status, rule, reason): Misrouted) -> Denial {
        let ConnectionInfo { original_dst, tls, server_name, .. } = &self.info;
        let known = original_dst.as_ref().map(|original_dst| {
            Destination::new(&server_name.clone().unwrap_or(original_dst.host()), original_dst.port, *tls)
        });
        Audited::new(self.client.proxy, known.unwrap_or_default()).malformed(status, rule, reason)
    }

    /// Leaves the request with a path for its URL, and its host in `Host`.
    pub(super) async fn route(&self, head: &mut request::Parts) -> Result<Admitted, Denial> {
        let scheme_tls = normalize(&self.info, head).map_err(|why| self.refuse(why))?;
        let host = head.headers.get(HOST).ok_or_else(|| self.refuse(NO_HOST))?;
        if let Some(last) = self.last.lock().as_ref().filter(|last| last.host == host && last.scheme_tls == scheme_tls)
        {
            return Ok(Admitted::Inspect(last.pool_key.clone()));
        }
        Box::pin(self.admit(host, scheme_tls)).await
    }

    async fn admit(&self, host: &HeaderValue, scheme_tls: Option<bool>) -> Result<Admitted, Denial> {
        let route = locate(self.client.proxy, &self.info, host, scheme_tls).map_err(|why| self.refuse(why))?;
        let pool_key = Arc::new(PoolKey { route, http2: self.info.http2 });
        *self.last.lock() = None;
        let (granted, others) = {
            let mut grants = self.client.grants.lock();
            // HTTP/1 has one request at a time, so nothing of an earlier host is in flight.
            grants.retain(|grant| self.info.http2 || grant.destination == pool_key.route.destination);
            let granted = grants.iter().find(|grant| grant.destination == pool_key.route.destination);
            (granted.map(|grant| grant.passage), grants.len())
        };
        if granted.is_none() && others >= MAX_HOSTS {
            return Err(self.refuse(TOO_MANY_HOSTS));
        }
        if granted != Some(Passage::Inspect) {
            let (mut audited, verdict) = admit(&self.client, &pool_key.route).await;
            if verdict? == Passage::HostOnly {
                return Ok(Admitted::HostOnly(pool_key, Box::new(audited)));
            }
            audited.quiet = true;
            audited.record_last().await?;
        }
        // Copied, or it would pin the connection's read buffer.
        let host = HeaderValue::from_bytes(host.as_bytes()).map_err(|_| self.refuse(NO_HOST))?;
        *self.last.lock() = Some(Routed { host, scheme_tls, pool_key: pool_key.clone() });
        Ok(Admitted::Inspect(pool_key))
    }

    /// Refuses a tunnel that is sure to be denied. The full judgement comes when its first bytes show what it carries.
    pub(super) async fn tunnel(&self, head: &request::Parts) -> Result<OriginalDst, Denial> {
        if self.info.tls || self.info.http2 {
            return Err(self.refuse(NESTED));
        }
        let target = head.uri.authority().and_then(|target| Some((target.host(), target.port_u16()?)));
        let (host, port) = target.filter(|(host, _)| !host.is_empty()).ok_or_else(|| self.refuse(NO_HOST))?;
        let (proxy, destination) = (self.client.proxy, Destination::new(host, port, false));
        self.client.grants.lock().clear();

        let engine = proxy.runtime.engine();
        let possible = [Passage::Inspect, Passage::HostOnly].map(|passage| engine.may_stay(&destination, passage));
        if !proxy.runtime.may_pass() || possible.iter().all(Result::is_err) {
            let mut audited = Audited::new(proxy, destination.clone());
            audited.quiet = true;
            audited.admit().await?;
        }
        if let Some(addresses) = proxy.resolver.known(&destination.host) {
            let trial = engine.exchange(destination.clone());
            if addresses.iter().all(|address| trial.address(*address).is_err()) {
                Audited::new(proxy, destination.clone()).address(addresses[0])?;
            }
        }
        Ok(OriginalDst::of(&destination))
    }
}

/// Gives whether the URL's scheme asks for TLS, where that is for the URL to say.
fn normalize(info: &ConnectionInfo, head: &mut request::Parts) -> Result<Option<bool>, Misrouted> {
    if head.headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(NO_HOST);
    }
    let Some(authority) = head.uri.authority() else {
        let original_dst = info.original_dst.as_ref().ok_or(NOT_PROXIED)?;
        if !head.headers.contains_key(HOST) {
            let host = info.server_name.clone().unwrap_or_else(|| original_dst.host());
            let host = crate::upstream::authority(&Destination::new(&host, original_dst.port, false));
            head.headers.insert(HOST, host.try_into().map_err(|_| NO_HOST)?);
        }
        return Ok(None);
    };
    let tls = match head.uri.scheme_str() {
        Some("http" | "ws") => false,
        Some("https" | "wss") => true,
        _ => return Err(SCHEME),
    };
    // The URL's host overrides the header, as the standard says; a login in the URL is not part of it.
    let host = authority.as_str().rsplit('@').next().unwrap_or_default();
    if head.headers.get(HOST).is_none_or(|header| header != host) {
        head.headers.insert(HOST, host.try_into().map_err(|_| NO_HOST)?);
    }
    head.uri = match head.uri.path_and_query() {
        Some(path) if path.as_str().starts_with(['/', '*']) => path.clone().into(),
        Some(query) => format!("/{}", query.as_str().trim_start_matches('/')).parse().map_err(|_| NO_HOST)?,
        None => PathAndQuery::from_static("/").into(),
    };
    Ok((!info.tls && !info.http2).then_some(tls))
}

fn locate(
    proxy: &Proxy,
    info: &ConnectionInfo,
    host: &HeaderValue,
    scheme_tls: Option<bool>,
) -> Result<Route, Misrouted> {
    let authority = Authority::try_from(host.as_bytes()).map_err(|_| NO_HOST)?;
    // Nothing but a host and a port: whatever else stood here would go out unjudged.
    let port = authority.as_str().strip_prefix(authority.host()).ok_or(NO_HOST)?;
    let has_bad_port = port.len() > 1 && authority.port_u16().is_none();
    if authority.host().is_empty() || has_bad_port {
        return Err(NO_HOST);
    }
    let port = |tls| authority.port_u16().unwrap_or(if tls { 443 } else { 80 });
    match (&info.original_dst, scheme_tls) {
        // A whole URL: the client takes us for a proxy, even if it dialled one of its own.
        (_, Some(tls)) => Ok(Route::new(Destination::new(authority.host(), port(tls), tls), None)),
        (Some(original_dst), None) => {
            let destination = original_dst.destination(proxy, authority.host(), Some(port(info.tls)), info.tls);
            let connected = if let Target::Name(name) = &original_dst.target { Some(name) } else { None };
            if connected.into_iter().chain(&info.server_name).any(|name| *name != destination.host) {
                return Err(MISMATCH);
            }
            Ok(Route::new(destination, original_dst.ip()))
        }
        (None, None) => Err(NOT_PROXIED),
    }
}
