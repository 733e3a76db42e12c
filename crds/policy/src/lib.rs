//! What a policy says and what it means.
//!
//! [`Policy::parse`] validates one object, [`compile`] puts a pod's policies into a [`Bundle`], and
//! [`Bundle::plan`] turns that into the [`Plan`] that the sidecar runs. Nothing here touches a socket, a file or a clock.

mod bundle;
mod coverage;
mod decision;
mod diagnostic;
mod egress;
mod expression;
mod glob;
mod guards;
mod host;
mod lint;
mod load;
mod meter;
mod models;
mod network;
mod plan;
mod policy;
mod remote;
pub mod spec;
mod tools;
mod units;

pub use bundle::{BUNDLE_FORMAT, Bundle, BundleError, FEATURES, compile};
pub use decision::{Decision, Effect, Origin, Ruling, RulingKind};
pub use diagnostic::{Diagnostic, Diagnostics, decode_spec};
pub use egress::{Admission, Destination, Egress, GitRequest, GitService, RequestLine, WorkloadIdentity};
pub use guards::{GuardKind, Phases, PlannedGuard, PlannedSecret, PlannedWasm, default_guard_specs, fingerprint};
pub use host::{Host, HostPattern, HostSet, InvalidHost};
pub use load::{API_VERSION, FileError, FileErrors, Loaded, YamlFile, line_of, load, lockdown_in};
pub use meter::Meters;
pub use models::{ModelRules, TokenLedger};
pub use network::{AddressKind, ApiServer, Cluster, Locality, classify};
pub use plan::{Brokered, Plan, brokered_placeholder};
pub use policy::{MAX_NEW_AUTOMATA_BYTES, MAX_POLICY_BYTES, Override, Policy, Scope, Target};
pub use remote::PlannedRemote;
pub use spec::*;
pub use tools::{
    Provenance, ReadCall, ToolCall, ToolNames, ToolRules, bare_tool_name, is_discovery, is_servers_request,
};
pub use units::{Quantity, parse_duration, parse_size, parse_time};
