//! DNS: the sidecar's own resolver, and the server that answers the agent under the policy.

mod names;
mod resolver;
pub mod server;
mod system;

pub use names::Names;
pub use resolver::{ResolveError, Resolver};
pub use system::{System, normalize};
