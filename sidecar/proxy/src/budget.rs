//! One memory budget for all the bodies that the process holds. A reader that would exceed it waits, which its
//! sender feels as TCP back-pressure.
//!
//! Bodies of unknown size grow as they are read, so several could each hold a part and wait for more. To rule that
//! deadlock out, one lease at a time may overdraw: it never waits, and so it finishes. The peak is the budget plus
//! one body.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// Leases up to this size may use a reserve above the budget, so that large bodies never starve ordinary calls.
const SMALL: usize = 128 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("no memory came free in time")]
pub struct Exhausted {
    pub limit: usize,
}

pub struct Budget {
    limit: usize,
    patience: Duration,
    used: AtomicUsize,
    waiting: AtomicUsize,
    freed: Notify,
    overdraft: Arc<Semaphore>,
}

impl Budget {
    pub fn new(limit: usize, patience: Duration) -> Self {
        let (used, waiting) = Default::default();
        Self { limit, patience, used, waiting, freed: Notify::new(), overdraft: Arc::new(Semaphore::new(1)) }
    }

    pub fn lease(&'static self) -> Lease {
        Lease { budget: self, held: 0, overdraft: None }
    }
}

/// A share of the budget, given back on drop.
pub struct Lease {
    budget: &'static Budget,
    held: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Lease {
    pub async fn grow(&mut self, more: usize) -> Result<(), Exhausted> {
        if self.try_grow(more) {
            return Ok(());
        }
        let limit = self.budget.limit;
        // Boxed, to keep the rare path out of every request's future.
        Box::pin(tokio::time::timeout(self.budget.patience, self.wait(more))).await.map_err(|_| Exhausted { limit })
    }

    fn try_grow(&mut self, more: usize) -> bool {
        if more == 0 || self.overdraft.is_some() {
            return true;
        }
        let Budget { limit, used, .. } = self.budget;
        let ceiling = if self.held + more <= SMALL { limit + limit / 4 } else { *limit };
        let grown = used.fetch_update(SeqCst, SeqCst, |used| Some(used + more).filter(|sum| *sum <= ceiling)).is_ok();
        self.held += if grown { more } else { 0 };
        grown
    }

    async fn wait(&mut self, more: usize) {
        struct Waiting(&'static Budget);
        impl Drop for Waiting {
            fn drop(&mut self) {
                self.0.waiting.fetch_sub(1, SeqCst);
            }
        }
        let budget = self.budget;
        budget.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(budget);
        // Made once, to keep its place in the queue.
        let mut overdraft = std::pin::pin!(budget.overdraft.clone().acquire_owned());
        loop {
            let freed = budget.freed.notified();
            if self.try_grow(more) {
                return;
            }
            tokio::select! {
                () = freed => {}
                permit = &mut overdraft => return self.overdraft = permit.ok(),
            }
        }
    }

    /// Keeps the lease until the last copy of `bytes` is gone, which for a body is when it has been written.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        struct Leased(Bytes, #[expect(dead_code, reason = "held for its drop")] Lease);
        impl AsRef<[u8]> for Leased {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        if self.held == 0 && self.overdraft.is_none() { bytes } else { Bytes::from_owner(Leased(bytes, self)) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.held > 0 {
            self.budget.used.fetch_sub(self.held, SeqCst);
            if self.budget.waiting.load(SeqCst) > 0 {
                self.budget.freed.notify_waiters();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn budget(patience: Duration) -> &'static Budget {
        Box::leak(Box::new(Budget::new(4 * MIB, patience)))
    }

    #[tokio::test]
    async fn bodies_that_together_outgrow_the_budget_all_finish() {
        let budget = budget(Duration::from_secs(60));
        let readers = (0..20).map(|_| async {
            let mut lease = budget.lease();
            for _ in 0..6 {
                lease.grow(MIB).await.unwrap();
                assert!(budget.used.load(SeqCst) <= 4 * MIB);
                tokio::task::yield_now().await;
            }
        });
        futures_util::future::join_all(readers).await;
        assert_eq!(budget.used.load(SeqCst), 0);
    }

    #[tokio::test]
    async fn a_small_body_passes_while_large_ones_wait() {
        let budget = budget(Duration::from_millis(20));
        let (mut full, mut overdrawn) = (budget.lease(), budget.lease());
        full.grow(4 * MIB).await.unwrap();
        overdrawn.grow(MIB).await.unwrap();
        assert!(budget.lease().grow(MIB).await.is_err());
        assert!(budget.lease().grow(1024).await.is_ok());
    }
}
