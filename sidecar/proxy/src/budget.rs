//! One memory budget for all the bodies that the process holds. A reader that would exceed it waits, which its
//! sender feels as TCP back-pressure.
//!
//! Bodies of unknown size grow as they are read, so several could each hold a part and wait for more. To rule that
//! deadlock out, one lease at a time may overdraw: it never waits, and so it finishes. The peak is the budget plus
//! one body, with the copies that judging it takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::memory_pressure::is_under_pressure;
use crate::resources::{self, WORKING_COPIES};

/// An overdrawn lease looks at the process's real memory each time that it has grown by this much.
const CHECK_EVERY: usize = 1 << 20;
/// Leases up to this size may use a reserve above the budget, so that large bodies never starve ordinary calls.
const SMALL: usize = 128 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("no memory came free in time")]
pub struct Exhausted {
    pub limit: usize,
}

pub struct Budget {
    limit: usize,
    timeout: Duration,
    used: AtomicUsize,
    /// Memory that leases took before they could ask for it, and that the budget had no room for.
    debt: AtomicUsize,
    waiting: AtomicUsize,
    freed: Notify,
    overdraft: Arc<Semaphore>,
}

impl Budget {
    pub fn new(limit: usize, timeout: Duration) -> Self {
        Self {
            limit,
            timeout,
            used: AtomicUsize::new(0),
            debt: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            freed: Notify::new(),
            overdraft: Arc::new(Semaphore::new(1)),
        }
    }

    pub fn lease(&'static self) -> Lease {
        Lease { budget: self, size: 0, reserved: 0, debt: 0, overdraft: None }
    }

    /// Whether what is merely nice to keep should be let go.
    pub fn is_tight(&self) -> bool {
        self.used.load(SeqCst) > self.limit / 2
    }

    fn give_back(&self, counter: &AtomicUsize, bytes: usize) {
        if bytes > 0 {
            counter.fetch_sub(bytes, SeqCst);
            if self.waiting.load(SeqCst) > 0 {
                self.freed.notify_waiters();
            }
        }
    }
}

/// A share of the budget, given back on drop.
pub struct Lease {
    budget: &'static Budget,
    /// What its owner has in memory. The part that is not `reserved` is overdrawn, or else a debt.
    size: usize,
    /// Its part of the budget's `used`.
    reserved: usize,
    debt: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Lease {
    pub fn size(&self) -> usize {
        self.size
    }

    pub async fn grow(&mut self, more: usize) -> Result<(), Exhausted> {
        self.resize(self.size + more).await
    }

    /// Waits until the lease covers `size`.
    pub async fn resize(&mut self, size: usize) -> Result<(), Exhausted> {
        if self.try_fit(size) {
            return Ok(());
        }
        // Boxed, to keep the rare path out of every request's future.
        Box::pin(self.wait(|lease| lease.try_fit(size))).await?;
        if self.overdraft.is_some() && !self.may_overdraw(size) {
            return Err(Exhausted { limit: self.budget.limit });
        }
        self.size = size;
        Ok(())
    }

    /// Records what is in memory already, such as a body that a rewrite made longer. If that is a debt, other large
    /// leases wait until it is gone.
    pub fn settle(&mut self, size: usize) {
        if self.try_fit(size) {
            return;
        }
        self.size = size;
        if self.overdraft.is_none() {
            self.overdraft = self.budget.overdraft.clone().try_acquire_owned().ok();
        }
        self.owe(if self.overdraft.is_some() { 0 } else { size - self.reserved });
    }

    /// Waits before a step whose cost is known only afterwards, so that debts don't pile up.
    pub async fn await_no_debt(&mut self) -> Result<(), Exhausted> {
        let clear = |lease: &mut Self| lease.budget.debt.load(SeqCst) == 0;
        if clear(self) { Ok(()) } else { Box::pin(self.wait(clear)).await }
    }

    /// Covers `size` from the budget alone, if that has room.
    fn try_fit(&mut self, size: usize) -> bool {
        let budget = self.budget;
        if size > self.reserved {
            let ceiling = match size {
                ..=SMALL => budget.limit + budget.limit / 4,
                _ => budget.limit.saturating_sub(budget.debt.load(SeqCst) - self.debt),
            };
            let grown = |used: usize| Some(used + size - self.reserved).filter(|sum| *sum <= ceiling);
            if budget.used.fetch_update(SeqCst, SeqCst, grown).is_err() {
                return false;
            }
        }
        budget.give_back(&budget.used, self.reserved.saturating_sub(size));
        self.size = size;
        self.reserved = size;
        self.overdraft = None;
        self.owe(0);
        true
    }

    fn owe(&mut self, debt: usize) {
        let before = std::mem::replace(&mut self.debt, debt);
        if debt > before {
            self.budget.debt.fetch_add(debt - before, SeqCst);
        }
        self.budget.give_back(&self.budget.debt, before.saturating_sub(debt));
    }

    /// The memory limit has room for the largest body, unless the buffers of many connections have taken that room.
    fn may_overdraw(&self, size: usize) -> bool {
        size / CHECK_EVERY <= self.size / CHECK_EVERY
            || !is_under_pressure()
            || resources::has_room(size - self.size + WORKING_COPIES * size)
    }

    /// Returns when `ready` holds, or this lease has the overdraft.
    async fn wait(&mut self, ready: impl Fn(&mut Self) -> bool) -> Result<(), Exhausted> {
        struct Waiting(&'static Budget);
        impl Drop for Waiting {
            fn drop(&mut self) {
                self.0.waiting.fetch_sub(1, SeqCst);
            }
        }
        if self.overdraft.is_some() {
            return Ok(());
        }
        let budget = self.budget;
        budget.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(budget);
        // Made once, to keep its place in the queue.
        let mut overdraft = std::pin::pin!(budget.overdraft.clone().acquire_owned());
        let mut timeout = std::pin::pin!(tokio::time::sleep(budget.timeout));
        loop {
            let freed = budget.freed.notified();
            if ready(self) {
                return Ok(());
            }
            tokio::select! {
                biased;
                permit = &mut overdraft => {
                    self.overdraft = permit.ok();
                    self.owe(0);
                    return Ok(());
                }
                () = &mut timeout => return Err(Exhausted { limit: budget.limit }),
                () = freed => {}
            }
        }
    }

    /// Covers just `bytes` until their last copy is gone, which for a body is when it has been written.
    pub fn attach(mut self, bytes: Bytes) -> Bytes {
        struct Leased(Bytes, #[expect(dead_code, reason = "held for its drop")] Lease);
        impl AsRef<[u8]> for Leased {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        self.settle(bytes.len());
        if bytes.is_empty() { bytes } else { Bytes::from_owner(Leased(bytes, self)) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.try_fit(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn budget(timeout: Duration) -> &'static Budget {
        Box::leak(Box::new(Budget::new(4 * MIB, timeout)))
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

    #[tokio::test]
    async fn a_lease_that_shrinks_into_the_budget_gives_up_the_overdraft() {
        let budget = budget(Duration::from_millis(20));
        let mut expanded = budget.lease();
        expanded.grow(9 * MIB).await.unwrap();
        assert!(budget.lease().grow(9 * MIB).await.is_err());
        let _compressed = expanded.attach(vec![0; MIB].into());
        assert!(budget.lease().grow(9 * MIB).await.is_ok());
        assert_eq!(budget.used.load(SeqCst), MIB);
    }

    #[tokio::test]
    async fn a_debt_holds_up_large_leases_but_no_small_one() {
        let budget = budget(Duration::from_millis(20));
        let (mut overdrawn, mut debtor) = (budget.lease(), budget.lease());
        overdrawn.settle(9 * MIB);
        debtor.settle(9 * MIB);
        assert!(budget.lease().grow(MIB).await.is_err());
        assert!(budget.lease().await_no_debt().await.is_err());
        assert!(budget.lease().grow(1024).await.is_ok());
        drop(debtor);
        assert!(budget.lease().grow(MIB).await.is_ok());
        assert!(budget.lease().await_no_debt().await.is_ok());
    }
}
