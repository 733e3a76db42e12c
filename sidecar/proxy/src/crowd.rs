//! Notices when so many connections are open that their buffers could outgrow the memory limit. In a crowd, data
//! moves in small pieces and one piece at a time, so a peer that stops reading leaves little waiting in the process.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::resources::{has_room, memory_limit};

/// The most that one read takes in a crowd. hyper doubles its buffer of 8 KiB whenever a read fills that.
pub const SMALL_READ: usize = 8 * 1024 - 1;
/// One member for this much of the memory limit makes a crowd. The full-sized buffers of fewer take a tenth of it.
const MEMORY_PER_MEMBER: usize = 2 << 20;
const SMALLEST_CROWD: usize = 32;
/// Reading the process's real memory takes system calls, so while there is room it is done once in this many askings.
const SAMPLE_EVERY: usize = 16;

static MEMBERS: AtomicUsize = AtomicUsize::new(0);

/// Counts a socket or an HTTP/2 request, until it is dropped.
pub struct Member(());

impl Member {
    pub fn join() -> Self {
        MEMBERS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        MEMBERS.fetch_sub(1, Relaxed);
    }
}

/// The memory limit, if a crowd has nearly filled it. Whoever asks should then give up, which saves the others.
pub fn overflows() -> Option<usize> {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    static FULL: AtomicBool = AtomicBool::new(false);
    if !is_crowded() {
        return None;
    }
    let limit = memory_limit()?;
    if FULL.load(Relaxed) || ASKED.fetch_add(1, Relaxed).is_multiple_of(SAMPLE_EVERY) {
        // The margin is for what may be taken before the next sample.
        FULL.store(!has_room(limit / 32), Relaxed);
    }
    FULL.load(Relaxed).then_some(limit)
}

pub fn size() -> usize {
    MEMBERS.load(Relaxed)
}

/// Never true with no memory limit.
#[inline]
pub fn is_crowded() -> bool {
    let members = size();
    members > SMALLEST_CROWD && memory_limit().is_some_and(|limit| members > limit / MEMORY_PER_MEMBER)
}
