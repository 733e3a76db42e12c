//! What Outrider's programs tell about themselves: logs, traces and metrics, and the connections that carry them.

pub mod attribute;
mod backoff;
mod client;
mod dial;
mod logging;
mod metrics;
mod trace;

pub use backoff::Backoff;
pub use client::{Client, ClientError, ClientOptions, causes};
pub use dial::{Lookup, dial, dial_udp, set_resolver, set_socket_mark};
pub use logging::init_logging;
pub use metrics::{METRICS_CONTENT_TYPE, Metrics};
pub use trace::{Span, SpanKind, TraceConfig, TraceConfigError, TraceContext, Tracer, Value, random_id};
