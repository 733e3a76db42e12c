//! Fits the process to its container: threads from the CPU limit, the budget from the memory limit.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::settings::Limits;

const DEFAULT_BUDGET: usize = 64 << 20;
const MAX_DERIVED_BUDGET: usize = 512 << 20;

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

/// A quarter: the rest is for the one body that may overdraw, its working copies, connections and the program.
pub fn memory_budget(limits: &Limits) -> usize {
    let cgroup = || {
        let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
        let limit = files.iter().find_map(|file| std::fs::read_to_string(file).ok()?.trim().parse::<usize>().ok());
        // cgroup v1 spells "no limit" as a huge number.
        limit.filter(|limit| *limit < 1 << 60)
    };
    let derived = || Some((limits.memory_limit_bytes.or_else(cgroup)? / 4).min(MAX_DERIVED_BUDGET));
    limits.memory_budget_bytes.or_else(derived).unwrap_or(DEFAULT_BUDGET)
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
