//! The copy of the log on stdout or stderr. It has its own thread, so that a pipe nobody reads never holds up the file.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::queue::{BACKLOG_LIMIT, recycle};
use crate::reprint::{Backlog, Bookmark};

/// A write to a pipe of up to this size is never interleaved with another process's.
const PIPE_BUF: usize = 4096;

/// Where records are printed besides the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Default)]
pub(crate) struct Console {
    state: Mutex<State>,
    changed: Condvar,
    broken: AtomicBool,
}

#[derive(Default)]
struct State {
    pending: Vec<u8>,
    /// The number of the last record in `pending`.
    last: u64,
    writing: bool,
    closed: bool,
}

impl Console {
    /// Prints `backlog` ahead of all else, and keeps `bookmark` at the last record that has come out.
    pub fn start(stream: Stream, bookmark: Option<Bookmark>, backlog: Option<Backlog>) -> io::Result<Arc<Self>> {
        // A descriptor of our own, since blocking under the standard library's lock would stop all logging.
        let (descriptor, piece) = match stream {
            Stream::Stdout => (io::stdout().as_fd().try_clone_to_owned()?, usize::MAX),
            Stream::Stderr => (io::stderr().as_fd().try_clone_to_owned()?, PIPE_BUF),
        };
        let console = Arc::new(Self::default());
        console.state.lock().writing = backlog.is_some();
        let shared = console.clone();
        let print = move || shared.run(descriptor.into(), piece, bookmark.as_ref(), backlog);
        std::thread::Builder::new().name("audit-print".into()).spawn(print)?;
        Ok(console)
    }

    /// Whether lines are coming out about as fast as they go in.
    pub fn keeps_up(&self) -> bool {
        !self.broken.load(Relaxed) && self.state.lock().pending.len() < BACKLOG_LIMIT
    }

    /// Stays true for a while after `keeps_up` has turned false, for the records of requests already under way.
    pub fn has_room(&self) -> bool {
        self.state.lock().pending.len() < 2 * BACKLOG_LIMIT
    }

    /// Queues whole lines that end with record `last`.
    pub fn print(&self, lines: &[u8], last: u64) {
        let mut state = self.state.lock();
        state.pending.extend_from_slice(lines);
        state.last = last;
        drop(state);
        self.changed.notify_all();
    }

    pub fn close(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        let mut state = self.state.lock();
        state.closed = true;
        self.changed.notify_all();
        self.changed.wait_while_until(&mut state, |state| state.writing || !state.pending.is_empty(), deadline);
    }

    fn run(&self, mut out: File, piece: usize, bookmark: Option<&Bookmark>, backlog: Option<Backlog>) {
        let conclude = |printed: io::Result<u64>| {
            self.broken.store(printed.is_err(), Relaxed);
            if let (Ok(last), Some(bookmark)) = (printed, bookmark) {
                // A bookmark that lags only makes the next run repeat more.
                let _ = bookmark.set(last);
            }
        };
        if let Some(backlog) = backlog {
            conclude(backlog.replay(|line| write_lines(&mut out, line, piece)));
        }
        let mut batch = Vec::new();
        let mut state = self.state.lock();
        loop {
            state.writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut state, |state| state.pending.is_empty() && !state.closed);
            if state.pending.is_empty() {
                return;
            }
            std::mem::swap(&mut batch, &mut state.pending);
            state.writing = true;
            let last = state.last;
            MutexGuard::unlocked(&mut state, || {
                conclude(write_lines(&mut out, &batch, piece).map(|()| last));
                recycle(&mut batch);
            });
        }
    }
}

/// Writes up to `piece` bytes at a time, in whole lines; a longer line goes alone.
fn write_lines(out: &mut File, mut lines: &[u8], piece: usize) -> io::Result<()> {
    while !lines.is_empty() {
        let window = &lines[..lines.len().min(piece)];
        let end = memchr::memrchr(b'\n', window).or_else(|| memchr::memchr(b'\n', lines));
        match out.write(&lines[..end.map_or(lines.len(), |end| end + 1)]) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => lines = &lines[written..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // Node makes the pipes that it shares with its children non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(10)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
