//! The order in which bodies get memory. A reader that gets none waits, which its sender feels as TCP back-pressure.
//!
//! Bodies of unknown size grow as they are read, so several could each hold a part and wait for more. To rule that
//! deadlock out, bodies side by side get only a share of the budget, and one at a time, the leader, may use the rest.
//! Bytes that only wait for their reader will not grow, so up to a bound they leave the share.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use crate::{Budget, POLL, SMALL, Turn};

/// How long the leader may take to arrive before others use the room that judging it will need.
const ARRIVAL: Duration = Duration::from_secs(2);
/// How long a body waits for bodies and windows that are only on their way. It is then judged in what room there is.
const TURN: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Exhausted {
    #[error("the bodies in flight have filled their share of {0} bytes")]
    Share(usize),
    #[error("the container's memory limit is nearly reached")]
    Limit,
}

pub struct Bodies {
    budget: &'static Budget,
    share: usize,
    timeout: Duration,
    /// The sizes of all leases but the leader's.
    shared: AtomicUsize,
    claim: Mutex<Option<Claim>>,
    draining: AtomicUsize,
    waiting: AtomicUsize,
    freed: Notify,
    lead: Semaphore,
}

/// What judging the leader's body may take. Other large bodies leave that free.
#[derive(Clone, Copy)]
struct Claim {
    bytes: usize,
    /// None once the body has arrived.
    lapses: Option<Instant>,
}

impl Bodies {
    /// Beside a body that is being rewritten there are its decoded text and the result.
    pub const WORKING_COPIES: usize = 2;

    pub fn new(budget: &'static Budget, share: usize, timeout: Duration) -> Self {
        let (shared, claim, draining, waiting, freed) = Default::default();
        Self { budget, share, timeout, shared, claim, draining, waiting, freed, lead: Semaphore::new(1) }
    }

    pub fn lease(&'static self) -> Lease {
        Lease { bodies: self, size: 0, shared: 0, lead: None }
    }

    /// Whether a body that has been sent should be freed, rather than kept in case it must be sent again.
    pub fn is_busy(&self) -> bool {
        self.shared.load(SeqCst) + self.draining.load(SeqCst) > self.share / 2 || self.budget.is_tight()
    }

    fn leaves_room(&self, bytes: usize) -> bool {
        self.budget.has_room(bytes + self.claimed())
    }

    fn claimed(&self) -> usize {
        let claim = self.claim.lock().filter(|claim| claim.lapses.is_none_or(|lapses| Instant::now() < lapses));
        claim.map_or(0, |claim| claim.bytes)
    }
}

/// Bytes that wait for their reader, outside the share.
pub struct Draining {
    bodies: &'static Bodies,
    size: usize,
}

impl Drop for Draining {
    fn drop(&mut self) {
        self.bodies.draining.fetch_sub(self.size, SeqCst);
        self.bodies.budget.large_bodies.fetch_sub(1, SeqCst);
    }
}

/// The memory of one body, given back on drop.
pub struct Lease {
    bodies: &'static Bodies,
    size: usize,
    /// Its part of the bodies' `shared`.
    shared: usize,
    lead: Option<SemaphorePermit<'static>>,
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
        let Some(more) = size.checked_sub(self.size) else {
            self.settle(size);
            return Ok(());
        };
        if more == 0 {
            return Ok(());
        }
        if !self.try_share(size) {
            // Boxed, to keep the rare path out of every request's future.
            Box::pin(self.wait(|lease| lease.try_share(size))).await?;
        }
        self.set_size(size);
        if self.lead.is_some() {
            self.share(0);
            let first = Claim { bytes: 0, lapses: Some(Instant::now() + ARRIVAL) };
            self.bodies.claim.lock().get_or_insert(first).bytes = Bodies::WORKING_COPIES * size;
            // This tells idle things to go, while there is still time.
            self.bodies.leaves_room(more);
            let is_after_readers = self.bodies.draining.load(SeqCst) > 0;
            if is_after_readers || self.bodies.budget.judging.load(SeqCst) > 0 {
                Box::pin(self.give_way(more + if is_after_readers { Bodies::WORKING_COPIES * size } else { 0 })).await;
            }
        }
        self.fill(more).await
    }

    /// Call it before writing to memory that the lease has covered for a while. Something else may have taken the room.
    pub async fn fill(&self, bytes: usize) -> Result<(), Exhausted> {
        if self.bodies.budget.take(bytes, self.bodies.timeout).await { Ok(()) } else { Err(Exhausted::Limit) }
    }

    /// Records what is in memory already, such as a body that a rewrite made longer.
    pub fn settle(&mut self, size: usize) {
        let (bodies, before) = (self.bodies, self.set_size(size));
        if size > before {
            bodies.budget.note(size - before);
        }
        if self.lead.is_some() {
            *bodies.claim.lock() = None;
            self.lead.take_if(|_| size == 0 || bodies.shared.load(SeqCst) + size <= bodies.share);
        } else if size > before.max(SMALL) && bodies.shared.load(SeqCst) + size - self.shared > bodies.share {
            self.lead = bodies.lead.try_acquire().ok();
        }
        self.share(if self.lead.is_some() { 0 } else { size });
    }

    /// Gives the size that it had.
    fn set_size(&mut self, size: usize) -> usize {
        let (count, before) = (&self.bodies.budget.large_bodies, std::mem::replace(&mut self.size, size));
        match (before > SMALL, size > SMALL) {
            (false, true) => _ = count.fetch_add(1, SeqCst),
            (true, false) => _ = count.fetch_sub(1, SeqCst),
            _ => {}
        }
        before
    }

    /// Takes `size` bytes that only wait for their reader out of the lease. None if they are few, or if such bytes
    /// would fill more than three eighths of the memory limit.
    pub fn set_aside(&mut self, size: usize) -> Option<Draining> {
        let (bodies, most) = (self.bodies, self.bodies.budget.limit().filter(|_| size > SMALL)? / 8 * 3);
        bodies.draining.fetch_update(SeqCst, SeqCst, |all| Some(all + size).filter(|all| *all <= most)).ok()?;
        bodies.budget.large_bodies.fetch_add(1, SeqCst);
        self.settle(self.size.saturating_sub(size));
        Some(Draining { bodies, size })
    }

    /// Waits before a step that may take up to `bytes` at once, and whose real cost is known only afterwards.
    pub async fn await_room(&mut self, bytes: usize) -> Result<(), Exhausted> {
        let bodies = self.bodies;
        let is_clear = |_: &mut Self| bodies.shared.load(SeqCst) <= bodies.share && bodies.leaves_room(bytes);
        if !is_clear(self) {
            Box::pin(self.wait(is_clear)).await?;
        }
        self.fill(bytes).await
    }

    /// Call it before judging the body. `work` says about how much memory that takes.
    pub async fn await_turn(&self, work: impl FnOnce() -> usize) -> Option<Turn> {
        let budget = self.bodies.budget;
        let work = budget.work_on(self.size, work)?;
        if self.lead.is_some()
            && let Some(claim) = &mut *self.bodies.claim.lock()
        {
            claim.lapses = None;
        }
        Box::pin(self.give_way(work)).await;
        Some(Turn::begin(budget, work))
    }

    /// Waits until `bytes` fit beside what other bodies will need, or until waiting is of no more use.
    async fn give_way(&self, bytes: usize) {
        let (bodies, began) = (self.bodies, Instant::now());
        loop {
            let (judging, draining) = (bodies.budget.judging.load(SeqCst), bodies.draining.load(SeqCst));
            let claimed = judging + if self.lead.is_some() { 0 } else { bodies.claimed() };
            let held = bodies.shared.load(SeqCst) - self.shared + draining + bodies.budget.reserved.load(SeqCst);
            let patience = if judging + draining > 0 { bodies.timeout } else { bodies.timeout.min(TURN) };
            if claimed + held == 0 || bodies.budget.has_room(bytes + claimed) || began.elapsed() > patience {
                return;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Grows to `size` within the share, if that has room and so has the budget.
    fn try_share(&mut self, size: usize) -> bool {
        let (bodies, is_small) = (self.bodies, size <= SMALL);
        // So that large bodies never starve ordinary calls.
        let ceiling = if is_small { bodies.share + bodies.share / 4 } else { bodies.share };
        let fits = self.lead.is_none()
            && bodies.shared.load(SeqCst) + size - self.shared <= ceiling
            && (is_small || bodies.leaves_room(size - self.size + Bodies::WORKING_COPIES * size));
        if fits {
            self.share(size);
        }
        fits
    }

    fn share(&mut self, size: usize) {
        let (bodies, before) = (self.bodies, std::mem::replace(&mut self.shared, size));
        if size > before {
            bodies.shared.fetch_add(size - before, SeqCst);
        } else if size < before {
            bodies.shared.fetch_sub(before - size, SeqCst);
            if bodies.waiting.load(SeqCst) > 0 {
                bodies.freed.notify_waiters();
            }
        }
    }

    /// Returns when `ready` holds, or this lease leads.
    async fn wait(&mut self, ready: impl Fn(&mut Self) -> bool) -> Result<(), Exhausted> {
        struct Waiting(&'static Bodies);
        impl Drop for Waiting {
            fn drop(&mut self) {
                self.0.waiting.fetch_sub(1, SeqCst);
            }
        }
        if self.lead.is_some() {
            return Ok(());
        }
        let bodies = self.bodies;
        bodies.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(bodies);
        // Made once, to keep its place in the queue.
        let mut lead = std::pin::pin!(bodies.lead.acquire());
        let mut timeout = std::pin::pin!(tokio::time::sleep(bodies.timeout));
        loop {
            let freed = bodies.freed.notified();
            if ready(self) {
                return Ok(());
            }
            tokio::select! {
                biased;
                permit = &mut lead => {
                    self.lead = permit.ok();
                    return Ok(());
                }
                () = &mut timeout => return Err(Exhausted::Share(bodies.share)),
                () = freed => {}
                // Any number may wait here, so they look seldom.
                () = tokio::time::sleep(25 * POLL) => {}
            }
        }
    }

    /// Covers just `bytes` until their last copy is gone, which for a body is when it has been written.
    pub fn attach(mut self, bytes: Bytes) -> Bytes {
        struct Leased(Bytes, #[expect(dead_code, reason = "held for its drop")] (Lease, Option<Draining>));
        impl AsRef<[u8]> for Leased {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        self.settle(bytes.len());
        let draining = self.set_aside(bytes.len());
        if bytes.is_empty() { bytes } else { Bytes::from_owner(Leased(bytes, (self, draining))) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.settle(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{MIB, gauged};

    const BRIEFLY: Duration = Duration::from_millis(20);

    fn bodies(budget: &'static Budget, timeout: Duration) -> &'static Bodies {
        Box::leak(Box::new(Bodies::new(budget, 4 * MIB, timeout)))
    }

    #[tokio::test]
    async fn bodies_that_together_outgrow_the_share_all_finish() {
        let bodies = bodies(gauged().0, Duration::from_secs(60));
        let readers = (0..20).map(|_| async {
            let mut lease = bodies.lease();
            for _ in 0..6 {
                lease.grow(MIB).await.unwrap();
                assert!(bodies.shared.load(SeqCst) <= 4 * MIB);
                tokio::task::yield_now().await;
            }
        });
        futures_util::future::join_all(readers).await;
        assert_eq!((bodies.shared.load(SeqCst), bodies.claimed()), (0, 0));
    }

    #[tokio::test]
    async fn a_small_body_passes_while_large_ones_wait() {
        let bodies = bodies(gauged().0, BRIEFLY);
        let (mut full, mut leader) = (bodies.lease(), bodies.lease());
        full.grow(4 * MIB).await.unwrap();
        leader.grow(MIB).await.unwrap();
        assert_eq!(bodies.lease().grow(MIB).await, Err(Exhausted::Share(4 * MIB)));
        assert!(bodies.lease().grow(1024).await.is_ok());
    }

    #[tokio::test]
    async fn a_leader_that_shrinks_into_the_share_lets_another_lead() {
        let bodies = bodies(gauged().0, BRIEFLY);
        let mut expanded = bodies.lease();
        expanded.grow(9 * MIB).await.unwrap();
        assert!(bodies.lease().grow(9 * MIB).await.is_err());
        let _compressed = expanded.attach(vec![0; MIB].into());
        assert!(bodies.lease().grow(9 * MIB).await.is_ok());
        assert_eq!((bodies.shared.load(SeqCst), bodies.draining.load(SeqCst)), (0, MIB));
    }

    #[tokio::test]
    async fn bodies_that_wait_for_their_readers_hold_up_no_other_until_they_fill_three_eighths_of_the_limit() {
        let (bodies, mut unread) = (bodies(gauged().0, BRIEFLY), Vec::new());
        for _ in 0..7 {
            let mut lease = bodies.lease();
            lease.grow(8 * MIB).await.unwrap();
            unread.push(lease.attach(vec![0; 8 * MIB].into()));
        }
        assert_eq!(bodies.lease().grow(8 * MIB).await, Err(Exhausted::Share(4 * MIB)));
        drop(unread);
        assert_eq!((bodies.draining.load(SeqCst), bodies.budget.large_bodies.load(SeqCst)), (0, 0));
    }

    #[tokio::test]
    async fn work_waits_for_memory_only_while_another_body_could_free_some() {
        let (budget, resident) = gauged();
        let bodies = bodies(budget, BRIEFLY);
        let (mut own, mut other) = (bodies.lease(), bodies.lease());
        own.grow(MIB).await.unwrap();
        other.grow(MIB).await.unwrap();
        resident.store(110 * MIB, SeqCst);
        let take = || budget.take_for_work(20 * MIB, Duration::MAX);
        assert!(tokio::time::timeout(Duration::from_secs(1), take()).await.is_err());
        drop(other);
        assert!(!take().await);
    }

    #[tokio::test]
    async fn others_leave_the_leader_room_to_be_judged_and_go_on_once_it_is() {
        let (budget, resident) = gauged();
        let bodies = bodies(budget, BRIEFLY);
        let mut leader = bodies.lease();
        leader.grow(32 * MIB).await.unwrap();
        resident.store(50 * MIB, SeqCst);
        assert!(bodies.lease().grow(MIB).await.is_err());
        assert!(bodies.lease().grow(1024).await.is_ok());
        leader.settle(32 * MIB);
        assert!(bodies.lease().grow(MIB).await.is_ok());
    }

    #[tokio::test]
    async fn a_leader_that_is_slow_to_arrive_keeps_no_room_free_until_it_has() {
        use futures_util::FutureExt;
        let (budget, resident) = gauged();
        let bodies = bodies(budget, Duration::from_secs(60));
        let (mut leader, mut other) = (bodies.lease(), bodies.lease());
        leader.grow(32 * MIB).await.unwrap();
        resident.store(60 * MIB, SeqCst);
        other.grow(MIB).await.unwrap();
        leader.grow(MIB).await.unwrap();
        assert!(other.await_turn(|| MIB).now_or_never().is_some());
        assert!(leader.await_turn(|| 60 * MIB).now_or_never().is_none());
        assert!(bodies.lease().grow(MIB).now_or_never().is_none());
    }

    #[tokio::test]
    async fn bodies_that_have_no_room_to_be_judged_together_take_turns() {
        use futures_util::FutureExt;
        let (budget, resident) = gauged();
        let bodies = bodies(budget, Duration::from_secs(60));
        let (mut other, mut leader) = (bodies.lease(), bodies.lease());
        other.grow(4 * MIB).await.unwrap();
        leader.grow(20 * MIB).await.unwrap();
        let may_go = |lease: &Lease| lease.await_turn(|| 20 * MIB).now_or_never().is_some();
        for (used, expected) in [(30, [true, true]), (90, [true, false]), (100, [false, false])] {
            resident.store(used * MIB, SeqCst);
            assert_eq!([may_go(&leader), may_go(&other)], expected, "{used}");
        }
        let mut window = budget.reservation();
        assert!(window.try_resize(MIB));
        drop(leader);
        assert!(!may_go(&other));
        drop(window);
        resident.store(80 * MIB, SeqCst);
        let turn = other.await_turn(|| 20 * MIB).await;
        let mut next = bodies.lease();
        next.grow(MIB).await.unwrap();
        assert!(!may_go(&next));
        drop(turn);
        assert!(may_go(&next));
    }

    #[tokio::test]
    async fn not_even_the_leader_passes_the_limit() {
        let (budget, resident) = gauged();
        resident.store(100 * MIB, SeqCst);
        assert_eq!(bodies(budget, BRIEFLY).lease().grow(20 * MIB).await, Err(Exhausted::Limit));
    }

    #[tokio::test]
    async fn what_was_taken_unasked_holds_up_the_next_leap() {
        let bodies = bodies(gauged().0, BRIEFLY);
        let (mut leader, mut second) = (bodies.lease(), bodies.lease());
        leader.settle(9 * MIB);
        second.settle(9 * MIB);
        assert!(bodies.lease().await_room(MIB).await.is_err());
        drop(second);
        assert!(bodies.lease().await_room(MIB).await.is_ok());
    }
}
