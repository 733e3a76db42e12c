//! Fits the process to its container: threads from the CPU limit, default limits from the memory limit.

use std::io;

use outrider_budget::{Bodies, memory_limit, tune_allocator};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::settings::Limits;

/// The share of the memory limit that each connection is allowed: about what a TLS connection takes when
/// the budget is tight and its client has stopped reading.
const CONNECTION_COST: usize = 120 * 1024;
/// Each thread may be judging a body, so each needs room for the working copies of the largest.
const MEMORY_PER_THREAD: usize = 128 << 20;

/// With one CPU or less, one thread does everything and never has to wake another.
pub fn executor(limits: &Limits) -> io::Result<Runtime> {
    tune_allocator();
    raise_descriptor_limit();

    let available = std::thread::available_parallelism().map_or(1, usize::from);
    let allowed = limits.cpu_limit_millis.map_or(available, |millis| millis.div_ceil(1000).clamp(1, available));
    let affordable = memory_limit().map_or(usize::MAX, |limit| (limit / MEMORY_PER_THREAD).max(1));
    match limits.threads.unwrap_or(allowed.min(affordable)) {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    }
}

pub fn raise_descriptor_limit() {
    let descriptors = getrlimit(Resource::Nofile);
    // At worst the soft limit stays, and accepting waits when descriptors run out.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
}

/// Two fifths of what the largest body leaves while it is rewritten, and from a tenth to a quarter of the limit. The
/// rest is for the reserve of small bodies, connections and the program.
pub fn default_body_share() -> usize {
    let Some(limit) = memory_limit() else { return 64 << 20 };
    let left = limit.saturating_sub((1 + Bodies::WORKING_COPIES) * default_max_body());
    (left / 5 * 2).clamp(limit / 10, limit / 4).min(512 << 20)
}

/// A body that could not be buffered and rewritten within the memory limit is better refused than tried.
pub fn default_max_body() -> usize {
    memory_limit().map_or(usize::MAX, |limit| limit / (1 + Bodies::WORKING_COPIES)).min(32 << 20)
}

/// The threads share half of the memory limit, and each has room to rewrite the largest body. Call it on the executor.
pub fn default_max_work(limits: &Limits) -> usize {
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    let share = memory_limit().map_or(outrider_inspect::Memory::DEFAULT_MAX_WORK, |limit| limit / 2 / threads);
    share.max(limits.max_body_bytes.saturating_mul(Bodies::WORKING_COPIES))
}

pub fn default_max_connections() -> usize {
    memory_limit().map_or(usize::MAX, |limit| limit / CONNECTION_COST).clamp(64, 4096)
}
