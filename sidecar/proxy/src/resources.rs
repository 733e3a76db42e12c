//! Fits the process to its container: threads from the CPU limit, default limits from the memory limit.

use std::io;
use std::sync::LazyLock;

use outrider_control::pod::env;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::settings::Limits;

/// The share of the memory limit that each connection is allowed: about what one over TLS takes in a crowd, when its
/// client has stopped reading.
const CONNECTION_COST: usize = 120 * 1024;
/// Beside a body that is being rewritten there are its decoded text and the result.
pub const WORKING_COPIES: usize = 2;
/// Each thread may be judging a body, so each needs room for the working copies of the largest.
const MEMORY_PER_THREAD: usize = 128 << 20;

/// With one CPU or less, one thread does everything and never has to wake another.
pub fn executor(limits: &Limits) -> io::Result<Runtime> {
    tune_allocator();
    let descriptors = getrlimit(Resource::Nofile);
    // At worst the soft limit stays, and accepting waits when descriptors run out.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });

    let available = std::thread::available_parallelism().map_or(1, usize::from);
    let allowed = limits.cpu_limit_millis.map_or(available, |millis| millis.div_ceil(1000).clamp(1, available));
    let affordable = memory_limit().map_or(usize::MAX, |limit| (limit / MEMORY_PER_THREAD).max(1));
    match limits.threads.unwrap_or(allowed.min(affordable)) {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    }
}

/// The container's memory limit, if it has one.
pub fn memory_limit() -> Option<usize> {
    static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
        let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
        let sources =
            std::env::var(env::MEMORY_LIMIT_BYTES).into_iter().chain(files.iter().flat_map(std::fs::read_to_string));
        // cgroup v1 spells "no limit" as a huge number.
        sources.filter_map(|text| text.trim().parse().ok()).find(|limit| (1..1 << 60).contains(limit))
    });
    *LIMIT
}

/// Whether the process can take `more` bytes and keep a sixteenth of its limit free. True where that can't be known.
pub fn has_room(more: usize) -> bool {
    let Some(limit) = memory_limit() else { return true };
    let fits = || anonymous_memory().is_none_or(|used| used + more <= limit - limit / 16);
    fits() || {
        trim_heap();
        fits()
    }
}

/// What the kernel cannot take back from the process.
fn anonymous_memory() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}

/// Two fifths of what the largest body leaves while it is rewritten, and from a tenth to a quarter of the limit. The
/// rest is for the reserve of small bodies, connections and the program.
pub fn default_budget() -> usize {
    let Some(limit) = memory_limit() else { return 64 << 20 };
    let left = limit.saturating_sub((1 + WORKING_COPIES) * default_max_body());
    (left / 5 * 2).clamp(limit / 10, limit / 4).min(512 << 20)
}

/// A body that could not be held and rewritten within the memory limit is better refused than tried.
pub fn default_max_body() -> usize {
    memory_limit().map_or(usize::MAX, |limit| limit / (1 + WORKING_COPIES)).min(32 << 20)
}

/// The threads share half of the memory limit, and each has room to rewrite the largest body. Call it on the executor.
pub fn default_max_work(limits: &Limits) -> usize {
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    let share = memory_limit().map_or(outrider_inspect::Memory::DEFAULT_MAX_WORK, |limit| limit / 2 / threads);
    share.max(limits.max_body_bytes.saturating_mul(WORKING_COPIES))
}

pub fn default_max_connections() -> usize {
    memory_limit().map_or(usize::MAX, |limit| limit / CONNECTION_COST).clamp(64, 4096)
}

/// Left alone, glibc raises its threshold after the first large body and from then on keeps such memory for itself.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn tune_allocator() {
    for (option, bytes) in [(libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20)] {
        // SAFETY: the call takes two numbers and locks the allocator itself.
        unsafe { libc::mallopt(option, bytes) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn tune_allocator() {}

/// Start-up maps most of the program and frees much of what it allocated. This gives both back; a page of the program
/// that is needed again comes from the page cache.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn shed_start_up() {
    unsafe extern "C" {
        /// The linker's names for the start of the program and the end of its code.
        static __executable_start: u8;
        static etext: u8;
    }
    // A multiple of any size of page, so that no part of the data after the code is taken.
    const PAGES: usize = 64 << 10;
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: these whole pages are read-only and mapped from the program's file, so they come back unchanged.
    unsafe { libc::madvise(start.cast_mut().cast(), (end.addr() - start.addr()) / PAGES * PAGES, libc::MADV_DONTNEED) };
    trim_heap();
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn shed_start_up() {}

/// Gives the heap's free pages back to the kernel.
fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes a number and locks the allocator itself.
    unsafe {
        libc::malloc_trim(0)
    };
}
