//! What the kernel allows the container and charges it for, and how the allocator gives memory back.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use outrider_control::pod::env;
use parking_lot::Mutex;

/// Only a container's own cgroup v2 has this file: the root has none.
const V2_LIMIT: &str = "/sys/fs/cgroup/memory.max";
const V1_LIMIT: &str = "/sys/fs/cgroup/memory/memory.limit_in_bytes";
const V2_STATISTICS: &str = "/sys/fs/cgroup/memory.stat";
/// The kernel takes tens of microseconds to write that file. Sockets' growth in between is covered by reservations.
const SOCKETS_EVERY: Duration = Duration::from_millis(20);

/// The container's memory limit in bytes, if it has one.
pub fn memory_limit() -> Option<usize> {
    static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
        let files = [V2_LIMIT, V1_LIMIT].into_iter().flat_map(fs::read_to_string);
        let sources = std::env::var(env::MEMORY_LIMIT_BYTES).into_iter().chain(files);
        // cgroup v1 writes "no limit" as a huge number.
        sources.filter_map(|text| text.trim().parse().ok()).find(|limit| (1..1 << 60).contains(limit))
    });
    *LIMIT
}

/// Gives the process's anonymous memory and, since cgroup v2 charges for them too, the container's socket buffers.
/// The files stay open, so it works when descriptors have run out.
pub fn gauge() -> impl Fn() -> usize + Send + Sync {
    let pages = File::open("/proc/self/statm").ok();
    let statistics = Path::new(V2_LIMIT).exists().then(|| File::open(V2_STATISTICS).ok()).flatten();
    // SAFETY: the call takes a number and has no effect.
    let page_size = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096);
    let sockets = Mutex::new((Instant::now(), 0));
    move || {
        let mut sockets = sockets.lock();
        if let Some(file) = statistics.as_ref().filter(|_| sockets.0.elapsed() > SOCKETS_EVERY) {
            *sockets = (Instant::now(), read(file, socket_bytes));
        }
        pages.as_ref().map_or(0, |file| read(file, anonymous_pages)) * page_size + sockets.1
    }
}

fn read(file: &File, figure: fn(&str) -> Option<usize>) -> usize {
    let mut start = [0; 512];
    let length = file.read_at(&mut start, 0).unwrap_or(0);
    str::from_utf8(&start[..length]).ok().and_then(figure).unwrap_or(0)
}

/// The resident pages, less those that a file backs.
fn anonymous_pages(statm: &str) -> Option<usize> {
    let mut fields = statm.split(' ').skip(1).map(|field| field.parse::<usize>().ok());
    fields.next()??.checked_sub(fields.next()??)
}

fn socket_bytes(statistics: &str) -> Option<usize> {
    statistics.lines().find_map(|line| line.strip_prefix("sock ")?.parse().ok())
}

/// Left alone, glibc raises its threshold after the first large body and from then on keeps such memory for itself.
/// A long conversation stays below ours, so its buffers are not paged in afresh on each turn.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, bytes) in [(libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 8 << 20)] {
        // SAFETY: the call takes two numbers and locks the allocator itself.
        unsafe { libc::mallopt(option, bytes) };
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes a number and locks the allocator itself.
    unsafe {
        libc::malloc_trim(0)
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gauge_sees_memory_once_it_is_written() {
        let gauge = gauge();
        let before = gauge();
        let memory = std::hint::black_box(vec![1_u8; 64 << 20]);
        assert!((60 << 20..80 << 20).contains(&(gauge() - before)));
        drop(memory);
    }

    #[test]
    fn socket_buffers_are_read_from_a_cgroups_statistics() {
        let statistics = "anon 4096\nfile 8192\nkernel 1\npercpu 2\nsock 3145728\nsock_throttled 7\nvmalloc 0\n";
        assert_eq!(socket_bytes(statistics), Some(3 << 20));
    }
}
