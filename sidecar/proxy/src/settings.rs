//! The flags that `proxy` and `sidecar` share.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use outrider_control::pod::env;
use outrider_runtime::parse_size as size;

use crate::resources;

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub runtime: outrider_runtime::Args,
    #[command(flatten)]
    pub upstream: UpstreamSettings,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Upstreams")]
pub struct UpstreamSettings {
    /// PEM file of CAs to trust besides the public roots. May be repeated.
    #[arg(long, env = "OUTRIDER_UPSTREAM_CA", value_name = "FILE", value_delimiter = ',')]
    pub upstream_ca: Vec<PathBuf>,
    /// The same, as PEM text.
    #[arg(long, env = env::UPSTREAM_CA_PEM, value_name = "PEM", hide_env_values = true, allow_hyphen_values = true)]
    pub upstream_ca_pem: Option<String>,
    /// Reach upstreams through this HTTP proxy: http://[USER:PASSWORD@]HOST:PORT.
    #[arg(long, env = env::UPSTREAM_PROXY, value_name = "URL", hide_env_values = true)]
    pub upstream_proxy: Option<String>,
    /// Domains, addresses and ranges to reach without that proxy, separated by commas.
    #[arg(long, env = "OUTRIDER_UPSTREAM_NO_PROXY", value_name = "LIST", default_value = "")]
    pub upstream_no_proxy: String,
    /// Give a name an address, as /etc/hosts would. May be repeated.
    #[arg(long, env = "OUTRIDER_RESOLVE", value_name = "HOST=IP", value_delimiter = ',', value_parser = pin)]
    pub resolve: Vec<(String, IpAddr)>,
    /// Ask this DNS server instead of those in /etc/resolv.conf. May be repeated.
    #[arg(long, env = "OUTRIDER_DNS_SERVER", value_name = "IP[:PORT]", value_delimiter = ',', value_parser = dns_server)]
    pub dns_server: Vec<SocketAddr>,
    /// Search this domain instead of those in /etc/resolv.conf. May be repeated.
    #[arg(long, env = "OUTRIDER_DNS_SEARCH", value_name = "DOMAIN", value_delimiter = ',')]
    pub dns_search: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
#[group(id = "wire-limits")]
pub struct Limits {
    /// The largest request that is held and judged whole, and so the largest call, gRPC or WebSocket message.
    #[arg(long, env = "OUTRIDER_MAX_BODY_BYTES", value_name = "SIZE", value_parser = size)]
    #[arg(default_value_t = resources::default_max_body())]
    pub max_body_bytes: usize,
    /// A text reply up to this size is held and judged whole. A larger one streams.
    #[arg(long, env = "OUTRIDER_MAX_HELD_REPLY_BYTES", value_name = "SIZE", default_value = "8Mi", value_parser = size)]
    pub max_held_reply_bytes: usize,
    /// How many times its size a compressed body may expand to, once it is past --max-body-bytes.
    #[arg(long, env = "OUTRIDER_MAX_EXPANSION", value_name = "RATIO", default_value = "200", value_parser = count)]
    pub max_expansion: usize,
    /// The most that a message's URL and headers may take together.
    #[arg(long, env = "OUTRIDER_MAX_HEADER_BYTES", value_name = "SIZE", default_value = "64Ki", value_parser = size)]
    pub max_header_bytes: usize,
    /// Open connections from clients, and likewise HTTP/2 requests in flight.
    #[arg(long, env = "OUTRIDER_MAX_CONNECTIONS", value_name = "COUNT", value_parser = count)]
    #[arg(default_value_t = resources::default_max_connections())]
    pub max_connections: usize,
    /// Concurrent requests on one HTTP/2 connection.
    #[arg(long, env = "OUTRIDER_MAX_STREAMS", value_name = "COUNT", default_value = "128", value_parser = count)]
    pub max_streams: usize,
    /// The share of memory for bodies that are held side by side. One body at a time may use the rest.
    #[arg(long, env = "OUTRIDER_MEMORY_BUDGET_BYTES", value_name = "SIZE", value_parser = size)]
    #[arg(default_value_t = resources::default_body_share())]
    pub memory_budget_bytes: usize,
    /// How long a request may wait for memory, or pause in the middle of its body.
    #[arg(long, env = "OUTRIDER_STALL_SECONDS", value_name = "SECONDS", default_value_t = 60)]
    pub stall_seconds: u32,
    /// How long connecting to an upstream may take, TLS included.
    #[arg(long, env = "OUTRIDER_CONNECT_SECONDS", value_name = "SECONDS", default_value_t = 15)]
    pub connect_seconds: u32,
    /// How long requests in flight get to finish after SIGTERM.
    #[arg(long, env = "OUTRIDER_DRAIN_SECONDS", value_name = "SECONDS", default_value_t = 2)]
    pub drain_seconds: u32,
    /// Threads that serve traffic [default: the CPU limit, rounded up, and at most one for each 128 MiB of memory].
    #[arg(long, env = "OUTRIDER_THREADS", value_name = "COUNT", value_parser = count)]
    pub threads: Option<usize>,
    #[arg(long, env = env::CPU_LIMIT_MILLIS, hide = true)]
    pub cpu_limit_millis: Option<usize>,
}

impl Limits {
    pub fn is_past_expansion(&self, encoded: usize, expanded: usize) -> bool {
        expanded > self.max_body_bytes.max(encoded.saturating_mul(self.max_expansion))
    }
}

/// The reason for a refusal at a limit: what was too large, and how to allow it.
pub fn past_limit(what: &str, flag: &str, value: usize) -> String {
    let variable = flag.trim_start_matches('-').replace('-', "_").to_uppercase();
    format!("{what} is past the limit of {value} set by {flag} (OUTRIDER_{variable})")
}

fn count(text: &str) -> Result<usize, String> {
    text.parse::<u32>().ok().filter(|count| *count > 0).map(|count| count as usize).ok_or("use a number above 0".into())
}

fn pin(text: &str) -> Result<(String, IpAddr), String> {
    let pin = text.split_once('=').and_then(|(host, address)| {
        Some((crate::dns::normalize(host), address.trim_matches(['[', ']']).parse().ok()?))
    });
    pin.ok_or("use HOST=IP, such as api.example.com=127.0.0.1".into())
}

fn dns_server(text: &str) -> Result<SocketAddr, String> {
    let server = text.parse().or_else(|_| text.parse().map(|address| SocketAddr::new(address, 53)));
    server.map_err(|_| "use an address, with or without a port".into())
}
