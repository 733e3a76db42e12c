//! Outrider's Kubernetes kinds, and the definitions generated from them.

#![allow(clippy::duplicated_attributes, reason = "printer columns of one type look like repeats")]

mod access;
mod approval;
mod checkpoint;
mod crd;
mod pin;
mod pod_state;
mod policy;
mod report;
mod status;

pub use access::*;
pub use approval::*;
pub use checkpoint::*;
pub use crd::definitions;
pub use pin::*;
pub use pod_state::*;
pub use policy::*;
pub use report::*;
pub use status::*;
