//! Judging can't wait for memory once it has begun, so large messages take turns where they have no room together.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::{Budget, POLL};

/// Lasts while a large message is judged. Others leave its work free.
pub struct Turn {
    budget: &'static Budget,
    work: usize,
}

impl Budget {
    /// `work` says about how much memory judging takes. After `patience` it goes ahead in what room there is.
    pub async fn await_turn(&'static self, work: usize, patience: Duration) -> Turn {
        let (work, began) = (self.bound_work(work), Instant::now());
        while let judging @ 1.. = self.judging.load(SeqCst)
            && !self.has_room(work + judging)
            && began.elapsed() < patience
        {
            tokio::time::sleep(POLL).await;
        }
        self.judging.fetch_add(work, SeqCst);
        Turn { budget: self, work }
    }

    pub(crate) fn bound_work(&self, work: usize) -> usize {
        work.min(self.limit.unwrap_or_default() / 2)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.budget.judging.fetch_sub(self.work, SeqCst);
    }
}
