//! Advances wasmtime's epoch, which is what makes running guards look at their deadlines.
//! It sleeps while no guard runs, so an idle sidecar never wakes for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(2);

pub(crate) struct Ticker {
    shared: Arc<Shared>,
    thread: Thread,
}

#[derive(Default)]
struct Shared {
    running: AtomicUsize,
    /// A call began since the last tick. Under steady traffic this keeps the thread up, so calls need not wake it.
    used: AtomicBool,
    parked: AtomicBool,
    stopped: AtomicBool,
}

/// Ticks come for as long as one of these lives.
pub(crate) struct Ticking<'a>(&'a Shared);

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = Arc::clone(&shared);
        let handle = thread::Builder::new().name("wasm-ticker".to_owned()).spawn(move || tick(&engine, &theirs))?;
        Ok(Self { shared, thread: handle.thread().clone() })
    }

    pub fn enter(&self) -> Ticking<'_> {
        self.shared.running.fetch_add(1, SeqCst);
        if self.shared.parked.load(SeqCst) {
            self.thread.unpark();
        } else {
            self.shared.used.store(true, SeqCst);
        }
        Ticking(&self.shared)
    }
}

fn tick(engine: &Engine, shared: &Shared) {
    while !shared.stopped.load(SeqCst) {
        if !shared.used.swap(false, SeqCst) {
            // A call that begins now either is counted here, or sees the flag and unparks us.
            shared.parked.store(true, SeqCst);
            if shared.running.load(SeqCst) == 0 {
                thread::park();
            }
            shared.parked.store(false, SeqCst);
        }
        thread::sleep(TICK);
        engine.increment_epoch();
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}
