//! What requests and the log's thread share: the records that wait, and whether they can be written.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use parking_lot::{Condvar, Mutex};

/// The most that waits at each stage while a disk or pipe is stuck.
pub(crate) const BACKLOG_LIMIT: usize = 1 << 20;
/// A queue of this size is written without waiting for more.
pub(crate) const BATCH: usize = 128 << 10;

/// Bits of the byte before each queued record: the observer is told of it,
pub(crate) const OBSERVED: u8 = 1;
/// and the findings log gets a copy.
pub(crate) const COPIED: u8 = 2;

#[derive(Default)]
pub(crate) struct Shared {
    pub queue: Mutex<Queue>,
    pub wake: Condvar,
    /// The last write failed.
    pub failing: AtomicBool,
    /// The writer has stopped emptying the queue.
    pub congested: AtomicBool,
    pub lost: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Queue {
    /// One record a line, each after a byte of [`OBSERVED`] and [`COPIED`].
    pub records: Vec<u8>,
    /// The writer sleeps until it is woken, instead of coming back by itself shortly.
    pub idle: bool,
    pub urgent: bool,
    pub closed: bool,
    /// How many batches the writer has taken, and how many of those it has written or failed to write.
    pub taken: u64,
    pub finished: u64,
    /// The tasks to wake when the next batch is finished.
    pub waiting: Vec<Waker>,
}

/// Empties a buffer, and gives back what a burst made it take.
pub(crate) fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(4 * BATCH);
}
