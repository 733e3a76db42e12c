//! Upstreams: dialling only addresses that the policy allows, and keeping HTTP connections for reuse.

mod dial;
mod link;
mod no_proxy;
mod parent;
mod pool;

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

pub use dial::{Dialer, connect};
pub use link::{PoolKey, Reply, UpstreamBody, is_refused_stream, send};
use outrider_inspect::{Denial, Destination, Exchange};
pub use parent::{Parent, ParentError, authority};
pub use pool::Pool;
use rustls::{AlertDescription, CertificateError};

use crate::dns::ResolveError;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub destination: Destination,
    /// The address that the agent dialled. It is used only if it belongs to the destination.
    pub original_ip: Option<IpAddr>,
    /// The cluster's DNS has said that `original_ip` serves the destination, a Service, on that port.
    pub is_backend: bool,
}

impl Route {
    pub fn new(destination: Destination, original_ip: Option<IpAddr>) -> Self {
        Self { destination, original_ip, is_backend: false }
    }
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
        match (self, tls.and_then(remedy)) {
            (Self::Denied(_), _) => None,
            (_, Some(remedy)) => Some(format!("{}. {remedy}", outrider_telemetry::causes(self))),
            (_, None) => Some(outrider_telemetry::causes(self)),
        }
    }
}

fn remedy(error: &rustls::Error) -> Option<&'static str> {
    use AlertDescription::{
        BadCertificate, CertificateRequired, HandshakeFailure, InsufficientSecurity, ProtocolVersion,
    };
    use CertificateError as Bad;
    Some(match error {
        rustls::Error::InvalidCertificate(Bad::UnknownIssuer | Bad::BadSignature) => {
            "Its issuer is not trusted: name its CA, or a self-signed certificate itself, in --upstream-ca \
             (OUTRIDER_UPSTREAM_CA), and have the server send its intermediate certificates"
        }
        rustls::Error::InvalidCertificate(Bad::NotValidForName | Bad::NotValidForNameContext { .. }) => {
            "The certificate is for another host: use a name from its subjectAltName, or add this one there"
        }
        rustls::Error::InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => {
            "The certificate has expired: renew it"
        }
        rustls::Error::InvalidCertificate(Bad::NotValidYet | Bad::NotValidYetContext { .. }) => {
            "The certificate is not valid yet: check the clocks"
        }
        rustls::Error::AlertReceived(CertificateRequired | BadCertificate) => {
            "The host needs mutual TLS: give it an egress rule with `inspect: HostOnly`"
        }
        rustls::Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)
        | rustls::Error::PeerIncompatible(_) => {
            "The host needs a client certificate, or has only old ciphers or TLS before 1.2: give it an egress rule \
             with `inspect: HostOnly`"
        }
        rustls::Error::InvalidMessage(_) => "This port does not speak TLS: check the URL's scheme and port",
        _ => return None,
    })
}
