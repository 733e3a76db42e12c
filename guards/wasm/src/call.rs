//! One call in a fresh instance, under limits on time, memory, the answer and the log.

use std::time::Duration;

use outrider_budget::{Reservation, budget};
use outrider_control::display::one_line;
use outrider_inspect::{Destination, GuardInput, GuardOutput};
use rustix::time::{ClockId, clock_gettime};
use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline};

use crate::bindings::{self, log};
use crate::engine::Linked;
use crate::{MAX_CAUSE_BYTES, describe};

const MAX_LOG_LINES: usize = 16;
const MAX_LOG_LINE_BYTES: usize = 1024;
/// The first tick may come at once, so two give at least one whole interval.
const SLICE_TICKS: u64 = 2;

#[derive(Clone, Copy)]
pub(crate) enum Question<'a> {
    /// Only instantiate.
    Start,
    Connection(&'a Destination),
    Message(GuardInput<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The thread's CPU time, which stands still while a container is throttled. `None`: a slice of a few ticks.
    pub cpu: Option<Duration>,
    /// Besides `texts`, which is what the question takes of the guard's memory.
    pub memory: usize,
    pub texts: usize,
    pub answer: usize,
}

pub(crate) enum Fault {
    Time,
    Memory,
    /// The guard may have more memory, but the sidecar has none.
    SidecarMemory,
    /// What the guard handed over could not be copied out, for this cause.
    Answer(String),
    Trap(String),
}

pub(crate) struct Outcome {
    pub result: Result<GuardOutput, Fault>,
    /// Kept until the call counts, so that one that is run again logs once.
    pub log: Vec<(log::Level, String)>,
}

pub(crate) struct State {
    limits: Limits,
    /// A guard may grow its memory long before it fills it.
    reservation: Reservation,
    shortage: Option<Fault>,
    log: Vec<(log::Level, String)>,
}

pub(crate) fn run(linked: &Linked, config: &str, question: Question, limits: Limits) -> Outcome {
    let state = State { limits, reservation: budget().reservation(), shortage: None, log: Vec::new() };
    let mut store = Store::new(&linked.runtime.engine, state);
    store.limiter(|state| state);
    store.set_hostcall_fuel(limits.answer);
    store.set_epoch_deadline(if limits.cpu.is_some() { 1 } else { SLICE_TICKS });
    if let Some(cpu) = limits.cpu {
        let deadline = thread_cpu_time().saturating_add(cpu);
        store.epoch_deadline_callback(move |_| {
            Ok(if thread_cpu_time() < deadline { UpdateDeadline::Continue(1) } else { UpdateDeadline::Interrupt })
        });
    }

    let ticking = linked.runtime.ticker.enter();
    let result = ask(linked, &mut store, config, question);
    drop(ticking);

    let state = store.data_mut();
    let result = result.map_err(|fault| state.shortage.take().unwrap_or(fault));
    Outcome { result, log: std::mem::take(&mut state.log) }
}

fn ask(linked: &Linked, store: &mut Store<State>, config: &str, question: Question) -> Result<GuardOutput, Fault> {
    let instance = linked.pre.instantiate(&mut *store);
    let instance = instance.map_err(|error| trapped(&error).unwrap_or_else(|| Fault::Trap(describe(&error))))?;
    let guard = instance.outrider_guard_judge();
    let verdict = match question {
        Question::Start => return Ok(GuardOutput::Allow),
        Question::Connection(destination) => guard.call_connect(store, config, bindings::destination(destination)),
        Question::Message(input) => {
            let texts: Vec<_> = input.texts.iter().map(String::as_str).collect();
            guard.call_inspect(store, config, bindings::message(&input, &texts))
        }
    };
    // A call fails with no trap when a value cannot cross between guard and host. wasmtime has no public type that
    // tells a value that is too large from one that is malformed, so one fault stands for both.
    let unreadable =
        |error: &wasmtime::Error| Fault::Answer(one_line(&error.root_cause().to_string(), MAX_CAUSE_BYTES));
    verdict.map(bindings::output).map_err(|error| trapped(&error).unwrap_or_else(|| unreadable(&error)))
}

fn trapped(error: &wasmtime::Error) -> Option<Fault> {
    Some(match error.downcast_ref::<Trap>()? {
        Trap::Interrupt => Fault::Time,
        trap => Fault::Trap(trap.to_string()),
    })
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

impl log::Host for State {
    fn write(&mut self, level: log::Level, message: String) {
        if self.log.len() < MAX_LOG_LINES {
            self.log.push((level, one_line(&message, MAX_LOG_LINE_BYTES)));
        }
    }
}

impl ResourceLimiter for State {
    /// Traps rather than refuses: a guard that carried on without the memory might allow what it never read.
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        let Limits { memory, texts, .. } = self.limits;
        // The texts are written at once, so the budget will see them without a reservation.
        let (for_texts, besides) = (desired.min(texts).saturating_sub(current), desired.saturating_sub(texts));
        let shortage = match () {
            () if besides > memory => Fault::Memory,
            () if !(budget().try_take(for_texts) && self.reservation.try_resize(besides)) => Fault::SidecarMemory,
            () => return Ok(true),
        };
        self.shortage = Some(shortage);
        wasmtime::bail!("out of memory")
    }

    /// The pool bounds tables.
    fn table_growing(&mut self, _current: usize, _desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        Ok(true)
    }
}
