//! What Outrider's programs tell about themselves: logs, traces and metrics, and the connections that carry them.

pub mod attribute;
mod backoff;
mod client;
mod dial;
mod logging;
mod metrics;
mod random;
mod stderr;
mod trace;
mod verify;

pub use backoff::Backoff;
pub use client::{AddressCheck, Client, ClientError, ClientOptions, causes};
pub use dial::{Datagrams, Lookup, Opening, Sockets, connect, dial, dial_udp, dial_within, set_resolver, set_sockets};
pub use logging::init_logging;
pub use metrics::{METRICS_CONTENT_TYPE, Metrics};
pub use random::random_id;
pub use stderr::log_in_background;
pub use trace::{TraceConfig, TraceConfigError, Tracer, parent_context};
pub use verify::tls_client;
