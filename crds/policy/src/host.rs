//! Hosts in one spelling, and the patterns that policies match them with.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// A host name in lower-case ASCII with no trailing dot, or an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

/// Never repeats the host, which may hold what a guard would have stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the host is neither a valid name nor an address")]
pub struct InvalidHost;

impl Host {
    /// Reads any spelling that a resolver would accept: any case, a trailing dot, an IDN, brackets, and IPv4 in
    /// decimal, octal, hexadecimal, shortened or IPv6-mapped form.
    pub fn parse(text: &str) -> Result<Self, InvalidHost> {
        if text.contains(':') {
            let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
            let address: Ipv6Addr = bare.split('%').next().unwrap_or(bare).parse().map_err(|_| InvalidHost)?;
            return Ok(Self::Address(address.to_canonical()));
        }
        let mut name = match text.is_ascii() {
            true => text.to_ascii_lowercase(),
            false => idna::domain_to_ascii(text).map_err(|_| InvalidHost)?,
        };
        if name.ends_with('.') {
            name.pop();
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err(InvalidHost);
        }
        match name.rsplit('.').next().and_then(number) {
            Some(_) => legacy_ipv4(&name).map(|address| Self::Address(address.into())).ok_or(InvalidHost),
            None => Ok(Self::Name(name)),
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            Self::Address(_) => None,
        }
    }

    /// The host that a name such as `_ldap._tcp.HOST` or `_grpc_config.HOST` asks about.
    pub(crate) fn service_owner(&self) -> Option<Self> {
        // The longest that a service's name may be, so there is little room for data.
        const MAX_SERVICE: usize = 15;
        let (service, rest) = self.name()?.strip_prefix('_')?.split_once('.')?;
        let by_protocol = ["_tcp.", "_udp.", "_tls.", "_sctp."].iter().find_map(|protocol| rest.strip_prefix(protocol));
        let owner =
            if service == "grpc_config" { rest } else { by_protocol.filter(|_| service.len() <= MAX_SERVICE)? };
        Some(Self::Name(owner.to_owned()))
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Name(_) => None,
            Self::Address(address) => Some(address.to_canonical()),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(address) => address.fmt(f),
        }
    }
}

fn number(part: &str) -> Option<u64> {
    match part.as_bytes() {
        [b'0', b'x'] => Some(0),
        [b'0', b'x', ..] => u64::from_str_radix(&part[2..], 16).ok(),
        [b'0', _, ..] => u64::from_str_radix(part, 8).ok(),
        _ => part.parse().ok(),
    }
}

/// As `inet_aton` reads it: the last part fills all the bytes that remain.
fn legacy_ipv4(name: &str) -> Option<Ipv4Addr> {
    let parts: Vec<u64> = name.split('.').map(number).collect::<Option<_>>()?;
    let (last, leading) = parts.split_last()?;
    if leading.len() > 3 || leading.iter().any(|part| *part > 255) || last >> (8 * (4 - leading.len())) != 0 {
        return None;
    }
    let bits = leading.iter().enumerate().fold(*last, |bits, (at, part)| bits | part << (24 - 8 * at));
    u32::try_from(bits).ok().map(Ipv4Addr::from)
}

/// One entry of a `hosts` list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostPattern {
    Any,
    /// Subdomains at any depth. The suffix starts with its dot.
    Below(String),
    Exact(Host),
    /// Any name with no dot, which is a Service of the pod's own namespace. No policy can write it.
    Undotted,
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = match text.strip_prefix("*.") {
            _ if text == "*" => Some(Self::Any),
            Some(parent) => Host::parse(parent).ok().and_then(|host| Some(Self::Below(format!(".{}", host.name()?)))),
            None => Host::parse(text).ok().map(Self::Exact),
        };
        parsed.ok_or_else(|| {
            let fix = match text {
                _ if text.contains("://") => "give the host alone, without a scheme or path",
                _ if text.contains('/') => "give the host alone; ranges go in cidrs, and paths in paths",
                _ if text.contains(':') => "give the host alone; ports go in ports",
                _ if text.contains('*') => "a wildcard is a whole first label, as in *.example.com",
                _ => "write it like api.example.com, *.example.com or 192.0.2.7",
            };
            format!("{text:?} is not a host; {fix}")
        })
    }

    pub fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (_, Host::Name(name)) => self.matches_name(name),
            (Self::Any, _) => true,
            (Self::Below(_) | Self::Undotted, _) => false,
            (Self::Exact(exact), _) => exact.address() == host.address(),
        }
    }

    /// Matches a name that is already in lower case, with no trailing dot.
    pub fn matches_name(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Below(suffix) => name.ends_with(suffix.as_str()),
            Self::Exact(exact) => exact.name() == Some(name),
            Self::Undotted => !name.contains('.') && name != "localhost",
        }
    }
}

/// A `hosts` list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostSet(pub(crate) Vec<HostPattern>);

impl HostSet {
    pub fn parse<S: AsRef<str>>(patterns: impl IntoIterator<Item = S>) -> Result<Self, String> {
        patterns.into_iter().map(|pattern| HostPattern::parse(pattern.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, host: &Host) -> bool {
        self.0.iter().any(|pattern| pattern.matches(host))
    }
}
