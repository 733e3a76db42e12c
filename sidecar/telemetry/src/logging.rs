//! Diagnostics go to stderr, since stdout carries audit records or a protocol.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

/// Sets up logging from `OUTRIDER_LOG` (a level, or `target=level,...`) and `OUTRIDER_LOG_FORMAT` (`text` or `json`).
/// Only the first call has an effect.
pub fn init_logging() {
    let wanted = std::env::var("OUTRIDER_LOG").unwrap_or_default();
    let parsed = if wanted.is_empty() { "info" } else { &wanted }.parse::<Targets>();
    let mut filter = parsed.as_ref().cloned().unwrap_or_default();
    if filter.default_level().is_none() {
        filter = filter.with_default(LevelFilter::INFO);
    }
    // At debug level these libraries print frames, headers and queries, which hold secrets.
    let libraries = ["h2", "hickory_net", "hickory_proto", "hickory_resolver", "hyper", "hyper_util", "rustls"];
    let filter = filter.with_targets(libraries.map(|name| (name, LevelFilter::WARN)));
    let builder = tracing_subscriber::fmt()
        .with_max_level(LevelFilter::TRACE)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(|| crate::stderr::Stderr);
    let installed = if std::env::var("OUTRIDER_LOG_FORMAT").is_ok_and(|format| format.eq_ignore_ascii_case("json")) {
        tracing::subscriber::set_global_default(builder.json().flatten_event(true).finish().with(filter))
    } else {
        tracing::subscriber::set_global_default(builder.finish().with(filter))
    };
    if let (Ok(()), Err(error)) = (installed, parsed) {
        tracing::warn!(%error, "OUTRIDER_LOG is not a level or a list of target=level; logging at info");
    }
}
