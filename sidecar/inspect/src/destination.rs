//! Where traffic is going.

/// The far end of an exchange or a session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Destination {
    /// A name or an address (IPv6 without brackets); for stdio, the server's name.
    pub host: String,
    /// 0 for stdio and for plain text.
    pub port: u16,
    /// The upstream is reached over TLS with a verified certificate. Brokered credentials go nowhere else.
    pub tls: bool,
}

impl Destination {
    /// Lower-cases the host, and drops its brackets and trailing dot.
    pub fn new(host: &str, port: u16, tls: bool) -> Self {
        let host = host.trim_start_matches('[').trim_end_matches([']', '.']).to_ascii_lowercase();
        Self { host, port, tls }
    }
}
