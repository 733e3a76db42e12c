//! Counts the memory that judging one message takes beside the message itself: its node lists, decoded copies,
//! findings and edits. A few kilobytes of gzip can ask for hundreds of megabytes of those.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Finding;
use crate::scope::{Cx, Stop, over_limit};

/// What a finding takes on its way to being an edit, with the slack of the lists that hold it.
pub const FINDING_BYTES: usize = 320;
/// Less than this is not worth counting.
const NEGLIGIBLE: usize = 16 * 1024;

/// Memory that counts against its message until this is dropped.
pub struct Held<'a> {
    work: &'a AtomicUsize,
    bytes: usize,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.work.fetch_sub(self.bytes, Relaxed);
        }
    }
}

impl<'a> Cx<'a> {
    /// How much more the message may take.
    pub fn room(self) -> usize {
        self.engine.memory.max_work.saturating_sub(self.scope.work.load(Relaxed))
    }

    pub fn overworked(self) -> Finding {
        over_limit("max-work-bytes", "the memory that it takes to judge the message", self.engine.memory.max_work)
    }

    /// Call it before taking the memory.
    pub fn check_room(self, bytes: usize) -> Result<(), Stop> {
        if bytes <= self.room() { Ok(()) } else { Err(self.stop(self.overworked())) }
    }

    pub fn hold(self, bytes: usize) -> Result<Held<'a>, Stop> {
        let work = &self.scope.work;
        if bytes < NEGLIGIBLE {
            return Ok(Held { work, bytes: 0 });
        }
        self.check_room(bytes)?;
        work.fetch_add(bytes, Relaxed);
        Ok(Held { work, bytes })
    }
}
