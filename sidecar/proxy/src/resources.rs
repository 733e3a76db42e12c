//! Fits the process to its container: threads from the CPU limit, default limits from the memory limit.

use std::io;
use std::sync::LazyLock;

use outrider_control::pod::env;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::settings::Limits;

/// The share of the memory limit that each connection is allowed: about twice what a busy one over TLS takes.
const CONNECTION_COST: usize = 120 * 1024;

/// With one CPU or less, one thread does everything and never has to wake another.
pub fn executor(limits: &Limits) -> io::Result<Runtime> {
    tune_allocator();
    let descriptors = getrlimit(Resource::Nofile);
    // At worst the soft limit stays, and accepting waits when descriptors run out.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });

    let available = std::thread::available_parallelism().map_or(1, usize::from);
    let allowed = limits.cpu_limit_millis.map_or(available, |millis| millis.div_ceil(1000).clamp(1, available));
    match limits.threads.unwrap_or(allowed) {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    }
}

/// The container's memory limit, if it has one.
static MEMORY_LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let sources =
        std::env::var(env::MEMORY_LIMIT_BYTES).into_iter().chain(files.iter().flat_map(std::fs::read_to_string));
    // cgroup v1 spells "no limit" as a huge number.
    sources.filter_map(|text| text.trim().parse().ok()).find(|limit| (1..1 << 60).contains(limit))
});

/// A quarter: the rest is for the one body that may overdraw, its working copies, connections and the program.
pub fn default_budget() -> usize {
    MEMORY_LIMIT.map_or(64 << 20, |limit| (limit / 4).min(512 << 20))
}

/// A body that could not be held and rewritten within the memory limit is better refused than tried.
pub fn default_max_body() -> usize {
    MEMORY_LIMIT.map_or(usize::MAX, |limit| limit / 3).min(32 << 20)
}

pub fn default_max_connections() -> usize {
    MEMORY_LIMIT.map_or(usize::MAX, |limit| limit / CONNECTION_COST).clamp(64, 4096)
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
    // SAFETY: the call takes a number and locks the allocator itself.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn shed_start_up() {}
