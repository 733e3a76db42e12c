//! What a sidecar hands to the operator for keeping: tool pins, audit checkpoints and denials.

use serde::{Deserialize, Serialize};

/// The most [`Sighting`]s or [`Denial`]s in one request.
pub const MAX_BATCH: usize = 512;
/// [`Sighting::definition`] is cut to this many bytes.
pub const MAX_DEFINITION_BYTES: usize = 8 * 1024;

/// The accepted definition of a tool, for all pods of a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pin {
    pub server: String,
    pub tool: String,
    pub digest: String,
}

/// A definition that has no pin yet, or differs from its pin.
///
/// The first becomes the pin. The second is recorded for a person to accept, and the pin stays.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sighting {
    pub server: String,
    pub tool: String,
    pub digest: String,
    /// What the person who accepts it sees, with secrets masked. May be empty.
    pub definition: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PinRequest {
    pub sightings: Vec<Sighting>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PinReply {
    /// The pin now in force for each sighting, which another pod may have set first.
    pub pins: Vec<Pin>,
}

/// A signed checkpoint of an audit chain. Send one only when the chain has grown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Checkpoint {
    pub chain: String,
    /// The last record covered. The operator never lets a chain's checkpoint move backwards.
    pub sequence: u64,
    /// The checkpoint as `outrider audit verify` reads it: one line of JSON, at most 4 KiB, kept verbatim.
    pub line: String,
}

/// Denials to publish as Kubernetes Events on the pod. The operator limits their rate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Denials {
    pub denials: Vec<Denial>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Denial {
    /// The id of the audit decision.
    pub decision: String,
    pub policy: String,
    pub rule: String,
    pub destination: String,
    /// Empty unless a tool was denied.
    pub tool: String,
    /// How many more like it this one stands for.
    pub repeats: u32,
}
