//! Judging can't wait for memory once it has begun, so large messages take turns where they have no room together.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::{Budget, POLL, SMALL};

/// Lasts while a large message is judged. Others leave its work free.
pub struct Turn {
    budget: &'static Budget,
    work: usize,
}

impl Budget {
    /// For an event, which has no lease of its own. After `patience` it goes ahead in what room there is.
    pub async fn await_turn(&'static self, work: usize, patience: Duration) -> Turn {
        let began = Instant::now();
        while let judging @ 1.. = self.judging.load(SeqCst)
            && !self.has_room(work + judging)
            && began.elapsed() < patience
        {
            tokio::time::sleep(POLL).await;
        }
        Turn::begin(self, work)
    }

    /// The memory that a turn keeps free, given about how much judging takes. None if `size` bytes need no turn.
    pub fn work_on(&self, size: usize, work: impl FnOnce() -> usize) -> Option<usize> {
        self.limit.filter(|_| size > SMALL).map(|limit| work().min(limit / 2))
    }
}

impl Turn {
    pub(crate) fn begin(budget: &'static Budget, work: usize) -> Self {
        // A rewrite takes more than the estimate.
        budget.trim_for(3 * work);
        budget.judging.fetch_add(work, SeqCst);
        Self { budget, work }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.budget.judging.fetch_sub(self.work, SeqCst);
    }
}
