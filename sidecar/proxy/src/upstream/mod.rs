//! The far side: dialling only addresses that the policy allows, and keeping HTTP connections for reuse.

mod dial;
mod link;
mod parent;
mod pool;

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

pub use dial::{Dialer, connect};
pub use link::{Reply, UpstreamBody, Wish, send};
use outrider_inspect::{Denial, Destination, Exchange};
pub use parent::{Parent, ParentError, authority};
pub use pool::Pool;

use crate::dns::ResolveError;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub destination: Destination,
    /// The address that the agent dialled. It is used only if it belongs to the destination.
    pub aimed: Option<IpAddr>,
}

/// Where a connection really goes.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    /// The name that had this address, with its search domain. It tells a Service from a public name that points at one.
    pub answered: Arc<str>,
}

impl Peer {
    pub fn judge(&self, exchange: &Exchange) -> Result<(), Denial> {
        exchange.address_of(self.address, Some(&self.answered))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("cannot resolve the host")]
    Resolve(#[from] ResolveError),
    #[error("cannot connect")]
    Connect(#[source] io::Error),
    #[error("no connection within the time set by --connect-seconds (OUTRIDER_CONNECT_SECONDS)")]
    Timeout,
    #[error("the destination is this proxy itself")]
    Loop,
    #[error("cannot connect through the upstream proxy")]
    Parent(#[source] io::Error),
    #[error("TLS with the upstream failed")]
    Tls(#[source] io::Error),
    #[error("the upstream gave no valid reply")]
    Http(#[from] hyper::Error),
}

impl UpstreamError {
    /// What went wrong and what to do about it. A denial is no failure.
    pub fn failure(&self) -> Option<String> {
        let tls = std::iter::successors(Some(self as &dyn Error), |error| (*error).source())
            .find_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<rustls::Error>());
        let advice = match (self, tls) {
            (Self::Denied(_), _) => return None,
            (_, Some(rustls::Error::InvalidCertificate(_))) => {
                ". If the host has a private CA, name that in --upstream-ca (OUTRIDER_UPSTREAM_CA)"
            }
            (_, Some(_)) => ". If the host needs mutual TLS, give it an egress rule with `inspect: HostOnly`",
            _ => "",
        };
        Some(outrider_telemetry::causes(self) + advice)
    }
}
