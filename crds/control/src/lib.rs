//! The contract between a sidecar and the operator: HTTPS routes, their JSON messages, and the shape of a pod.
//!
//! The two sides are upgraded at different times. So a reader ignores fields that it does not know, every field has
//! a default, and a change that an older sidecar must not ignore gets a new route prefix.

mod approval;
pub mod archive;
pub mod display;
pub mod memory;
pub mod node;
pub mod pod;
mod records;
mod watch;

pub use approval::*;
pub use records::*;
pub use watch::*;

/// The operator's routes, over HTTP/2 or HTTP/1.1.
///
/// Each needs `Authorization: Bearer` with the token at [`pod::path::TOKEN`], which alone says which pod is calling.
/// A failure has a 4xx or 5xx status and a sentence of plain text; 429 and 5xx are worth retrying. A sidecar
/// whose watch gets 401 or 403 locks itself down.
pub mod route {
    /// `GET`: an endless stream of [`WatchEvent`](crate::WatchEvent)s, one per line. When it ends, reconnect.
    pub const WATCH: &str = "/v1/watch";
    /// `POST` a [`Report`](crate::Report): 204.
    pub const REPORT: &str = "/v1/report";
    /// `POST` an [`ApprovalRequest`](crate::ApprovalRequest): an [`ApprovalReply`](crate::ApprovalReply).
    pub const APPROVALS: &str = "/v1/approvals";
    /// `POST` a [`PinRequest`](crate::PinRequest): a [`PinReply`](crate::PinReply).
    pub const PINS: &str = "/v1/pins";
    /// `POST` a [`Checkpoint`](crate::Checkpoint): 204 once it is stored.
    pub const CHECKPOINTS: &str = "/v1/checkpoints";
    /// `POST` a checkpoint's line or an empty line, and then consecutive records of that chain, as they were written: 204
    /// once they are stored, or 404 where no archive is kept. With the query `last`, they wait for no others.
    pub const RECORDS: &str = "/v1/records";
    /// `POST` [`Denials`](crate::Denials): 204.
    pub const DENIALS: &str = "/v1/denials";
    /// `GET`: more roots to trust for upstreams, as PEM text.
    pub const UPSTREAM_CA: &str = "/v1/upstream-ca";
    /// The prefix of [`module`].
    pub const MODULES: &str = "/v1/modules";

    /// `GET`: the bytes of a WASM module that the pod's bundle names, by its digest (`sha256:...`).
    pub fn module(digest: &str) -> String {
        format!("{MODULES}/{digest}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_line_from_a_newer_operator_still_delivers_its_bundle() {
        let line = r#"{"novel":1,"bundle":{"digest":"sha256:1","signature":"x","bundle":{"version":99}}}"#;
        let delivery = serde_json::from_str::<WatchEvent>(line).unwrap().bundle.unwrap();
        assert_eq!((delivery.digest.as_str(), delivery.bundle.get()), ("sha256:1", r#"{"version":99}"#));
    }

    #[test]
    fn a_heartbeat_is_an_empty_object() {
        assert_eq!(serde_json::to_string(&WatchEvent::default()).unwrap(), "{}");
    }

    #[test]
    fn an_unknown_or_missing_outcome_approves_nothing() {
        for reply in [r#"{"outcome":"Escalated"}"#, "{}"] {
            assert_eq!(serde_json::from_str::<ApprovalReply>(reply).unwrap().outcome, Outcome::Refused);
        }
    }

    #[test]
    fn a_report_from_an_older_sidecar_needs_only_its_digest() {
        let report: Report = serde_json::from_str(r#"{"digest":"sha256:1"}"#).unwrap();
        assert_eq!(report, Report { digest: Some("sha256:1".into()), ..Report::default() });
    }
}
