//! One budget for all of the sidecar's memory.
//!
//! What is used is not added up by hand but read from the kernel, so connections, policies, caches, WASM guards and
//! waiting messages all count, whoever allocated them. Code asks before it takes much, and holds a [`Reservation`] for
//! memory that may fill with nobody asking, such as a flow-control window. [`Bodies`] says in which order bodies get it.

mod bodies;
mod kernel;
mod turn;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::bodies::{Bodies, Draining, Exhausted, Lease};
pub use self::kernel::{memory_limit, trim_heap, tune_allocator};
pub use self::turn::Turn;

/// Messages up to this size take no turns, and may use a quarter more than the bodies' share.
const SMALL: usize = 128 * 1024;
/// What the buffers of one socket or HTTP/2 request grow to, unless the budget is tight.
const STREAM_BUFFERS: usize = 256 * 1024;
/// With no memory limit, windows are sized as for this one.
const NOMINAL_LIMIT: usize = 1 << 30;
/// Nobody reports what they free, so past half of the limit a reading is trusted only this long.
const FRESH: Duration = Duration::from_millis(1);
/// Trimming the heap takes milliseconds. It is done this often past half of the limit,
const TRIM_EVERY: Duration = Duration::from_secs(1);
/// and this often when something would have to wait or be refused.
const TRIM_IN_NEED_EVERY: Duration = Duration::from_millis(50);
/// How often a task that waits for memory looks again.
const POLL: Duration = Duration::from_millis(10);

pub struct Budget {
    limit: Option<usize>,
    /// Gives the bytes that the kernel cannot take back.
    gauge: Box<dyn Fn() -> usize + Send + Sync>,
    reading: AtomicUsize,
    /// At most this much has been allocated since that reading.
    taken: AtomicUsize,
    reserved: AtomicUsize,
    /// The work of all turns.
    judging: AtomicUsize,
    /// How many large bodies are in memory.
    large_bodies: AtomicUsize,
    streams: AtomicUsize,
    is_tight: AtomicBool,
    times: Mutex<Times>,
    shortage: Notify,
}

struct Times {
    read: Instant,
    trimmed: Instant,
}

/// The budget of this process.
#[inline]
pub fn budget() -> &'static Budget {
    static BUDGET: LazyLock<Budget> = LazyLock::new(|| Budget::new(memory_limit(), kernel::gauge()));
    &BUDGET
}

impl Budget {
    pub fn new(limit: Option<usize>, gauge: impl Fn() -> usize + Send + Sync + 'static) -> Self {
        Self {
            limit,
            reading: gauge().into(),
            gauge: Box::new(gauge),
            taken: 0.into(),
            reserved: 0.into(),
            judging: 0.into(),
            large_bodies: 0.into(),
            streams: 0.into(),
            is_tight: false.into(),
            times: Mutex::new(Times { read: Instant::now(), trimmed: Instant::now() }),
            shortage: Notify::new(),
        }
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Counts memory that has just been allocated.
    #[inline]
    pub fn note(&self, bytes: usize) {
        if let Some(limit) = self.limit {
            self.taken.fetch_add(bytes, Relaxed);
            self.used(limit, 0);
        }
    }

    /// How much a body, or the work on one, may still take.
    #[inline]
    pub fn spare(&self) -> usize {
        self.spare_for(0)
    }

    /// Counts memory that is about to be allocated, unless there is no room for it.
    #[inline]
    pub fn try_take(&self, bytes: usize) -> bool {
        let Some(_) = self.limit else { return true };
        let fits = self.has_room(bytes);
        self.taken.fetch_add(if fits { bytes } else { 0 }, Relaxed);
        fits
    }

    /// Likewise, but waits up to `patience` for the room.
    pub async fn take(&self, bytes: usize, patience: Duration) -> bool {
        let wait = async {
            while !self.try_take(bytes) {
                tokio::time::sleep(POLL).await;
            }
        };
        // Boxed, to keep the rare path out of every request's future.
        self.try_take(bytes) || Box::pin(tokio::time::timeout(patience, wait)).await.is_ok()
    }

    /// Like [`Self::take`], for the work on a message. It waits only while there is another that could make room.
    pub async fn take_for_work(&self, bytes: usize, patience: Duration) -> bool {
        let is_alone = || self.large_bodies.load(Relaxed) <= 1 && self.reserved.load(Relaxed) == 0;
        let began = Instant::now();
        // One round lets idle things go, and the heap be trimmed.
        while !self.take(bytes, 4 * TRIM_IN_NEED_EVERY).await {
            if is_alone() || began.elapsed() > patience {
                return false;
            }
        }
        true
    }

    /// Whether connections' buffers have filled even the margin that bodies and work leave. The caller should then end
    /// its stream to save the others.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.limit.is_some_and(|limit| {
            let filled = self.used(limit, 0).saturating_sub(self.reserved.load(Relaxed));
            filled > limit - limit / 16
        })
    }

    /// Whether full-sized buffers for all that is open would take memory past half of the limit. Data should then move
    /// in small pieces, and what is merely nice to keep should go.
    #[inline]
    pub fn is_tight(&self) -> bool {
        self.is_tight.load(Relaxed)
    }

    /// Resolves when idle things should be let go.
    pub async fn shortage(&self) {
        self.shortage.notified().await;
    }

    /// Holds nothing yet.
    pub fn reservation(&'static self) -> Reservation {
        Reservation { budget: self, size: 0 }
    }

    /// Counts a socket or an HTTP/2 request, until it is dropped.
    pub fn open_stream(&'static self) -> OpenStream {
        self.streams.fetch_add(1, Relaxed);
        self.note(STREAM_BUFFERS / 4);
        OpenStream(self)
    }

    fn has_room(&self, bytes: usize) -> bool {
        let fits = self.spare_for(bytes) >= bytes;
        if !fits {
            self.shortage.notify_one();
        }
        fits
    }

    /// Freed heap counts as used until it is trimmed. For work that can't wait, this trims if `bytes` would not fit.
    fn trim_for(&self, bytes: usize) {
        if let Some(limit) = self.limit {
            self.read(limit, bytes + self.reserved.load(Relaxed), Duration::ZERO);
        }
    }

    #[inline]
    fn spare_for(&self, wanted: usize) -> usize {
        self.limit.map_or(usize::MAX, |limit| ceiling(limit).saturating_sub(self.used(limit, wanted)))
    }

    /// Never too low. It is exact where that matters to someone who has `wanted` bytes in mind.
    fn used(&self, limit: usize, wanted: usize) -> usize {
        let reserved = self.reserved.load(Relaxed);
        let (taken, buffers) = (self.taken.load(Relaxed), self.streams.load(Relaxed) * STREAM_BUFFERS);
        let mut used = self.reading.load(Relaxed) + taken + reserved;
        let has_grown = taken.saturating_add(wanted) > limit / 128;
        if has_grown || (used > limit / 2 && self.times.lock().read.elapsed() > FRESH) {
            used = self.read(limit, wanted.saturating_add(reserved), TRIM_IN_NEED_EVERY) + reserved;
        }
        let is_tight = used - reserved + buffers > limit / 2;
        if is_tight != self.is_tight() {
            self.is_tight.store(is_tight, Relaxed);
            if is_tight {
                self.shortage.notify_one();
            }
        }
        used
    }

    #[cold]
    fn read(&self, limit: usize, wanted: usize, pause_in_need: Duration) -> usize {
        let mut times = self.times.lock();
        self.taken.store(0, Relaxed);
        let mut reading = (self.gauge)();
        let is_in_need = reading.saturating_add(wanted) > ceiling(limit);
        let pause = if is_in_need { pause_in_need } else { TRIM_EVERY };
        if (is_in_need || reading > limit / 2) && times.trimmed.elapsed() >= pause {
            trim_heap();
            (reading, times.trimmed) = ((self.gauge)(), Instant::now());
        }
        times.read = Instant::now();
        self.reading.store(reading, Relaxed);
        reading
    }
}

/// The rest is for the program's code, the kernel's tables, and what connections take between two readings.
fn ceiling(limit: usize) -> usize {
    limit - limit / 32 * 3
}

pub struct OpenStream(&'static Budget);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
        self.0.note(0);
    }
}

/// Memory that its holder may fill at any time. It is given back on drop.
pub struct Reservation {
    budget: &'static Budget,
    size: usize,
}

impl Reservation {
    pub fn size(&self) -> usize {
        self.size
    }

    /// False, and unchanged, if there is no room.
    pub fn try_resize(&mut self, size: usize) -> bool {
        let fits = size <= self.size || self.budget.has_room(size - self.size);
        if fits {
            self.resize(size);
        }
        fits
    }

    /// Likewise for a window that only adds speed, so it is refused once all reservations together would pass one
    /// `part` in so many of the limit.
    pub fn try_widen(&mut self, size: usize, part: usize) -> bool {
        let others = self.budget.reserved.load(Relaxed) - self.size;
        others + size <= self.budget.limit.unwrap_or(NOMINAL_LIMIT) / part && self.try_resize(size)
    }

    fn resize(&mut self, size: usize) {
        self.budget.reserved.fetch_add(size, Relaxed);
        self.budget.reserved.fetch_sub(std::mem::replace(&mut self.size, size), Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    pub const MIB: usize = 1 << 20;

    /// A budget of 128 MiB, and what its gauge shows.
    pub fn gauged() -> (&'static Budget, Arc<AtomicUsize>) {
        let resident = Arc::new(AtomicUsize::new(0));
        let shown = resident.clone();
        (Box::leak(Box::new(Budget::new(Some(128 * MIB), move || shown.load(Relaxed)))), resident)
    }

    #[test]
    fn memory_that_nobody_asked_for_counts_too() {
        let (budget, resident) = gauged();
        assert!(budget.try_take(100 * MIB));
        resident.store(100 * MIB, Relaxed);
        assert!(!budget.try_take(20 * MIB) && budget.try_take(10 * MIB));
        assert!(budget.is_tight() && !budget.is_full());
        resident.store(121 * MIB, Relaxed);
        budget.note(11 * MIB);
        assert!(budget.is_full());
    }

    #[test]
    fn small_allocations_add_up_to_a_new_reading() {
        let (budget, resident) = gauged();
        let granted = (0..).take_while(|_| budget.try_take(4096) && resident.fetch_add(4096, Relaxed) < 128 * MIB);
        assert_eq!(granted.count() * 4096, 116 * MIB);
    }

    #[test]
    fn a_reservation_counts_until_it_is_dropped_and_windows_get_only_a_part() {
        let (budget, _) = gauged();
        let (mut call, mut window) = (budget.reservation(), budget.reservation());
        assert!(window.try_widen(32 * MIB, 4) && !window.try_widen(33 * MIB, 4));
        assert!(!call.try_resize(100 * MIB) && call.try_resize(80 * MIB));
        assert_eq!(budget.spare(), 4 * MIB);
        drop((call, window));
        assert_eq!(budget.spare(), 116 * MIB);
    }

    #[test]
    fn many_open_streams_make_it_tight_before_their_buffers_fill() {
        let (budget, _) = gauged();
        let streams: Vec<_> = (0..300).map(|_| budget.open_stream()).collect();
        assert!(budget.is_tight());
        drop(streams);
        assert!(!budget.is_tight());
    }

    #[tokio::test]
    async fn a_waiter_goes_on_when_memory_is_freed_in_silence() {
        let (budget, resident) = gauged();
        resident.store(110 * MIB, Relaxed);
        assert!(!budget.take(20 * MIB, Duration::from_millis(20)).await);
        let free = async { resident.store(0, Relaxed) };
        assert!(tokio::join!(biased; budget.take(20 * MIB, Duration::from_secs(60)), free).0);
    }
}
