//! DNS: the sidecar's own resolver, and the server that answers the agent under the policy.

mod client;
mod names;
mod resolver;
pub mod server;
mod services;
mod system;

pub use names::Names;
pub use resolver::{ResolveError, Resolver};
pub use services::{ServicePort, Services};
pub use system::{System, normalize};
