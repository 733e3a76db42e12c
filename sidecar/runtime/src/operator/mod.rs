//! The sidecar's side of the control path.

mod approvals;
mod follower;
mod link;
mod modules;
mod outbox;
mod settings;
mod shipper;
mod upstream_ca;
mod watch;

pub(crate) use approvals::Approvals;
pub(crate) use follower::Follower;
pub(crate) use link::Link;
pub(crate) use modules::ModuleStore;
pub(crate) use outbox::Outbox;
pub use settings::SecretSettings;
pub(crate) use shipper::Shipper;
pub(crate) use watch::Watcher;
