//! The container's memory limit and the process's use of it, for every part of the sidecar that must stay within it.

use std::sync::LazyLock;

use crate::pod::env;

/// The container's memory limit in bytes, if it has one.
pub fn memory_limit() -> Option<usize> {
    static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
        let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
        let sources =
            std::env::var(env::MEMORY_LIMIT_BYTES).into_iter().chain(files.iter().flat_map(std::fs::read_to_string));
        // cgroup v1 writes "no limit" as a huge number.
        sources.filter_map(|text| text.trim().parse().ok()).find(|limit| (1..1 << 60).contains(limit))
    });
    *LIMIT
}

/// How much of a sidecar's memory limit its policies may take. Two sets are alive while one replaces the other.
pub fn policy_share(limit: usize) -> usize {
    limit / 4
}

/// The bytes that the kernel cannot take back from the process.
pub fn anonymous_memory() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}
