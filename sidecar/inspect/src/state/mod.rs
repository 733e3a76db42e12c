//! What lasts beyond one message: the pod's Secrets, conversations' values, and the bounded stores that hold them.

pub mod conversation;
pub mod memory;
pub mod recent;
mod secret_parts;
pub mod secrets;
