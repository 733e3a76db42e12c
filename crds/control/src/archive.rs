//! A search of the archive: what the plugin asks, and the lines that it gets back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// `POST` a [`Query`]. Each line of the reply is an audit record as it was written, or else an [`Event`].
pub const SEARCH: &str = "/v1/search";
/// Carries the ticket of an `AuditAccessReview`. The API server's proxy passes no identity on.
pub const TICKET_HEADER: &str = "outrider-ticket";
/// The largest [`Query::limit`].
pub const MAX_LIMIT: usize = 10_000;
/// A sidecar hands over about this much at a time.
pub const BATCH_BYTES: usize = 512 << 10;

/// An exchange matches if all that is given holds. Its ticket says which namespaces are searched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Query {
    /// A pod's name, or its start and `*`.
    pub pod: Option<String>,
    /// Labels that the pod had.
    pub labels: BTreeMap<String, String>,
    /// In Unix milliseconds.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Any of these.
    pub verdicts: Vec<String>,
    pub tool: Option<String>,
    pub conversation: Option<String>,
    pub decision: Option<String>,
    /// Each stands somewhere in its records, in any case.
    pub words: Vec<String>,
    /// Only so many of the latest, oldest first. With none, all of them, as they are read.
    pub limit: Option<usize>,
}

impl Query {
    /// Whether a pod's name fits [`Self::pod`].
    pub fn takes_pod(&self, name: &str) -> bool {
        self.pod.as_ref().is_none_or(|pod| pod.strip_suffix('*').map_or(name == pod, |start| name.starts_with(start)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    /// How many of the objects have been read.
    Progress { done: usize, total: usize },
    /// The last line of a search that failed.
    Failed(String),
    /// The last line of any other.
    Done(Summary),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// How many exchanges matched, whatever the limit.
    pub matched: u64,
    /// How many records were checked against their chains.
    pub verified: u64,
    /// How many were checked only against their own hash, since retention has removed the records around them.
    pub findings_alone: u64,
    pub chains: Vec<Chain>,
    /// A sentence for each edit, gap or missing signature.
    pub problems: Vec<String>,
    /// Since when records are kept, in Unix milliseconds.
    pub kept_since: i64,
    /// Up to when a namespace has only its findings left.
    pub trimmed_until: BTreeMap<String, i64>,
}

/// The part of one pod's chain that was read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Chain {
    pub chain: String,
    pub namespace: String,
    pub pod: String,
    pub labels: BTreeMap<String, String>,
    pub last: u64,
    /// Of that record.
    pub hash: String,
}
