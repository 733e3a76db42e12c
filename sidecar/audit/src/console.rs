//! The copy of the log on stdout or stderr. It has its own thread, so that a pipe nobody reads never holds up the file.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::log::BACKLOG_LIMIT;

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
    writing: bool,
    closed: bool,
}

impl Console {
    pub fn start(stream: Stream) -> io::Result<Arc<Self>> {
        // A descriptor of our own, since blocking under the standard library's lock would stop all logging.
        let (descriptor, piece) = match stream {
            Stream::Stdout => (io::stdout().as_fd().try_clone_to_owned()?, usize::MAX),
            Stream::Stderr => (io::stderr().as_fd().try_clone_to_owned()?, PIPE_BUF),
        };
        let console = Arc::new(Self::default());
        let shared = console.clone();
        std::thread::Builder::new().name("audit-print".into()).spawn(move || shared.run(descriptor.into(), piece))?;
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

    pub fn print(&self, lines: &[u8]) {
        self.state.lock().pending.extend_from_slice(lines);
        self.changed.notify_all();
    }

    pub fn close(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        let mut state = self.state.lock();
        state.closed = true;
        self.changed.notify_all();
        self.changed.wait_while_until(&mut state, |state| state.writing || !state.pending.is_empty(), deadline);
    }

    fn run(&self, mut out: File, piece: usize) {
        let mut batch = Vec::new();
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.pending.is_empty() && !state.closed);
            if state.pending.is_empty() {
                return;
            }
            std::mem::swap(&mut batch, &mut state.pending);
            state.writing = true;
            MutexGuard::unlocked(&mut state, || {
                self.broken.store(write_lines(&mut out, &batch, piece).is_err(), Relaxed);
                crate::log::recycle(&mut batch);
            });
            state.writing = false;
            self.changed.notify_all();
        }
    }
}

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
