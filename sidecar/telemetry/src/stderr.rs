//! Standard error behind a queue, so that a pipe which nobody reads holds up nothing.
//!
//! `tracing-appender` does not fit: with its queue full it prints to stdout, which carries records or a protocol.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

/// Lines past these are dropped.
const QUEUED_LINES: usize = 1024;
const LAST_LINES: Duration = Duration::from_millis(500);

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
static UNWRITTEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else { return io::stderr().write(line) };
        UNWRITTEN.fetch_add(1, SeqCst);
        if queue.try_send(line.into()).is_err() {
            UNWRITTEN.fetch_sub(1, SeqCst);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Dropping it gives the queued lines a moment to come out.
#[must_use]
pub struct LogThread(());

impl Drop for LogThread {
    fn drop(&mut self) {
        let deadline = Instant::now() + LAST_LINES;
        while UNWRITTEN.load(SeqCst) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// From now on a thread writes the log. It inherits the caller's privileges, so give those up first.
pub fn log_in_background() -> io::Result<LogThread> {
    // A descriptor of our own, or the thread would block while it has the standard library's lock.
    let mut stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let (queue, lines) = sync_channel::<Vec<u8>>(QUEUED_LINES);
    std::thread::Builder::new().name("log".into()).spawn(move || {
        for line in lines {
            let _ = stderr.write_all(&line);
            UNWRITTEN.fetch_sub(1, SeqCst);
        }
    })?;
    let _ = QUEUE.set(queue);
    Ok(LogThread(()))
}
