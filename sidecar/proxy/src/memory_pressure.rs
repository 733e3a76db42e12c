//! Notices when so many connections are open that their buffers could outgrow the memory limit. Under this memory
//! pressure, data moves one small piece at a time, so a peer that stops reading leaves little waiting in the process.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::resources::{has_room, memory_limit};

/// The most that one read takes under pressure. hyper doubles its buffer of 8 KiB whenever a read fills that.
pub const SMALL_READ: usize = 8 * 1024 - 1;
/// Pressure begins at one open stream for this much of the memory limit. Up to there, full-sized buffers take a tenth
/// of the limit.
const MEMORY_PER_STREAM: usize = 2 << 20;
const MIN_STREAMS: usize = 32;
/// Reading the process's real memory takes system calls, so while there is room it is done once in this many calls.
const SAMPLE_EVERY: usize = 16;

static OPEN_STREAMS: AtomicUsize = AtomicUsize::new(0);

/// Counts a socket or an HTTP/2 request, until it is dropped.
pub struct OpenStream(());

impl OpenStream {
    pub fn register() -> Self {
        OPEN_STREAMS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        OPEN_STREAMS.fetch_sub(1, Relaxed);
    }
}

/// The memory limit, if it is nearly reached under pressure. The caller should then end its stream to save the others.
pub fn nearly_full_limit() -> Option<usize> {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static FULL: AtomicBool = AtomicBool::new(false);
    if !is_under_pressure() {
        return None;
    }
    let limit = memory_limit()?;
    if FULL.load(Relaxed) || CALLS.fetch_add(1, Relaxed).is_multiple_of(SAMPLE_EVERY) {
        // The margin is for what may be taken before the next sample.
        FULL.store(!has_room(limit / 32), Relaxed);
    }
    FULL.load(Relaxed).then_some(limit)
}

pub fn open_streams() -> usize {
    OPEN_STREAMS.load(Relaxed)
}

/// Never true with no memory limit.
#[inline]
pub fn is_under_pressure() -> bool {
    let open = open_streams();
    open > MIN_STREAMS && memory_limit().is_some_and(|limit| open > limit / MEMORY_PER_STREAM)
}
