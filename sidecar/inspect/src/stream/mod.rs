//! A reply that comes event by event: what waits, for how long, and how the pieces of a text or a call are put together.

mod calls;
mod events;
mod numbering;
mod queue;
mod text;
mod unheld;

pub use self::calls::RefusedGroup;
pub use self::events::Events;
pub use self::queue::heartbeat;
