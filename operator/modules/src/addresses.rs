//! Keeps pulls away from the operator's own ports and from the clouds' metadata services. A policy's author picks the
//! registry, and the registry picks its redirects and its token service, so each of them is checked.

use std::net::{IpAddr, SocketAddr};

use outrider_policy::{AddressKind, classify};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Url};

const MAX_REDIRECTS: usize = 10;

#[derive(Debug, thiserror::Error)]
#[error("{0} is a loopback, link-local or metadata address, from which no module is pulled")]
pub(crate) struct Forbidden(String);

/// Says which addresses may be dialled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AddressRule(pub fn(IpAddr) -> bool);

impl Default for AddressRule {
    fn default() -> Self {
        Self(|address| matches!(classify(address), AddressKind::Public | AddressKind::Private))
    }
}

impl AddressRule {
    /// Covers names and redirects. Each first URL still needs [`check`](Self::check).
    pub fn enforce(self, client: ClientBuilder) -> ClientBuilder {
        client.dns_resolver(self).redirect(Policy::custom(move |redirect| match self.check(redirect.url()) {
            Err(forbidden) => redirect.error(forbidden),
            Ok(()) if redirect.previous().len() > MAX_REDIRECTS => redirect.error("too many redirects"),
            Ok(()) => redirect.follow(),
        }))
    }

    /// An address in a URL never reaches the resolver. The URL's parser has made all of its spellings one.
    pub fn check(self, url: &Url) -> Result<(), Forbidden> {
        let host = url.host_str().unwrap_or_default();
        match host.trim_matches(['[', ']']).parse() {
            Ok(address) if !self.0(address) => Err(Forbidden(host.to_owned())),
            _ => Ok(()),
        }
    }

    fn keep_allowed(self, name: &str, mut addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Forbidden> {
        addresses.retain(|address| self.0(address.ip()));
        if addresses.is_empty() { Err(Forbidden(name.to_owned())) } else { Ok(addresses) }
    }
}

/// The client dials only what this returns, so a name can't change its address between the check and the dial.
impl Resolve for AddressRule {
    fn resolve(&self, name: Name) -> Resolving {
        let rule = *self;
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(rule.keep_allowed(name.as_str(), found)?.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_link_local_and_metadata_addresses_are_refused_in_every_spelling() {
        let allows = |host| AddressRule::default().check(&format!("https://{host}:5000/").parse().unwrap()).is_ok();
        let loopback = ["127.0.0.1", "127.1", "2130706433", "0x7f.1", "0177.0.0.1", "127.0.0.1.", "0", "[::1]", "[::]"];
        let wrapped = ["[::ffff:127.0.0.1]", "[::ffff:a9fe:a9fe]", "[64:ff9b::a9fe:a9fe]", "user@169.254.169.254"];
        let metadata = ["169.254.169.254", "169.254.170.2", "[fe80::1]", "[fd00:ec2::254]", "100.100.100.200"];
        for host in loopback.into_iter().chain(wrapped).chain(metadata) {
            assert!(!allows(host), "{host}");
        }
        for host in ["10.96.0.9", "192.168.1.4", "[fd12::9]", "203.0.113.7", "registry.example"] {
            assert!(allows(host), "{host}");
        }
    }

    #[test]
    fn of_a_names_addresses_only_the_allowed_ones_are_dialled() {
        let [metadata, private] = ["169.254.169.254:0", "10.96.0.9:0"].map(|address| address.parse().unwrap());
        let rule = AddressRule::default();
        assert_eq!(rule.keep_allowed("mixed.example", vec![metadata, private]).unwrap(), [private]);
        assert!(rule.keep_allowed("metadata.example", vec![metadata]).is_err());
    }
}
