//! A loaded guard, and where its calls run.
//!
//! Nearly every call ends in microseconds, so it runs on the caller's thread. One that outlasts a short slice, or
//! wants much memory, is dropped and run again on a blocking thread. An instance remembers nothing, so that is safe.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrider_budget::budget;
use outrider_inspect::{BoxFuture, CustomGuard, Destination, GuardFailure, GuardInput, GuardOutput};
use tokio::sync::Semaphore;

use crate::bindings::log::Level;
use crate::call::{self, Fault, Limits, Outcome, Question};
use crate::engine::Linked;
use crate::{GuardSpec, LoadError};

/// More text than this would not fit the slice.
const INLINE_TEXT_BYTES: usize = 256 << 10;
const INLINE_MEMORY_BYTES: usize = 4 << 20;
/// Calls of one guard on blocking threads.
const LONG_CALLS: usize = 2;
/// How long such a call waits for other messages to leave it memory.
const MEMORY_WAIT: Duration = Duration::from_secs(30);
/// What one text costs in a guard's memory besides its bytes: its entry in the list, and the allocator's share.
const BYTES_PER_TEXT: usize = 48;

pub struct WasmGuard {
    inner: Arc<Inner>,
    long_calls: Arc<Semaphore>,
}

struct Inner {
    linked: Arc<Linked>,
    name: String,
    config: String,
    timeout: Duration,
    memory: usize,
    max_answer: usize,
}

impl WasmGuard {
    pub(crate) fn start(linked: Arc<Linked>, spec: &GuardSpec, max_answer: usize) -> Result<Arc<Self>, LoadError> {
        let config = if spec.config.is_null() { "{}".to_owned() } else { spec.config.to_string() };
        let name = spec.name.to_owned();
        let inner = Inner { linked, name, config, timeout: spec.timeout, memory: spec.memory, max_answer };
        inner.run_in_full(Question::Start).map_err(|failure| LoadError::Start(failure.0))?;
        Ok(Arc::new(Self { inner: Arc::new(inner), long_calls: Arc::new(Semaphore::new(LONG_CALLS)) }))
    }

    async fn ask(&self, question: Question<'_>) -> Result<GuardOutput, GuardFailure> {
        if let Some(outcome) = self.inner.try_inline(question) {
            return self.inner.conclude(outcome);
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return self.inner.run_in_full(question) };
        let stopped = || GuardFailure("the guard was stopped".to_owned());
        let permit = Arc::clone(&self.long_calls).acquire_owned().await.map_err(|_| stopped())?;
        let slot = Arc::clone(&self.inner.linked.runtime.long_calls).acquire_owned().await.map_err(|_| stopped())?;
        // A copy in the guard, and what most guards take besides.
        if !budget().take_for_work(size(question) + INLINE_MEMORY_BYTES, MEMORY_WAIT).await {
            return self.inner.conclude(Outcome { result: Err(Fault::SidecarMemory), log: Vec::new() });
        }
        let (inner, question) = (Arc::clone(&self.inner), owned(question));
        let call = runtime.spawn_blocking(move || {
            let _permits = (permit, slot);
            question(&inner)
        });
        call.await.map_err(|_| stopped())?
    }
}

impl CustomGuard for WasmGuard {
    fn judge<'a>(&'a self, input: GuardInput<'a>) -> BoxFuture<'a, Result<GuardOutput, GuardFailure>> {
        Box::pin(self.ask(Question::Message(input)))
    }

    fn judge_connection<'a>(
        &'a self,
        destination: &'a Destination,
    ) -> BoxFuture<'a, Result<GuardOutput, GuardFailure>> {
        Box::pin(self.ask(Question::Connection(destination)))
    }
}

impl Inner {
    /// `None` if the call must be run in full. Only that can find a guard out of time or memory.
    fn try_inline(&self, question: Question) -> Option<Outcome> {
        let size = size(question);
        if size > INLINE_TEXT_BYTES {
            return None;
        }
        let memory = self.memory.min(INLINE_MEMORY_BYTES);
        let limits = Limits { cpu: None, memory, texts: size, answer: self.max_answer };
        let began = Instant::now();
        let outcome = call::run(&self.linked, &self.config, question, limits);
        let exhausted = matches!(outcome.result, Err(Fault::Time | Fault::Memory | Fault::SidecarMemory));
        (!exhausted && began.elapsed() <= self.timeout).then_some(outcome)
    }

    /// The limits grow with the text, so that a long prompt does not fail a healthy guard.
    fn run_in_full(&self, question: Question) -> Result<GuardOutput, GuardFailure> {
        let size = size(question);
        let cpu = self.timeout.saturating_mul(u32::try_from(size >> 20).unwrap_or(u32::MAX).saturating_add(1));
        let limits = Limits { cpu: Some(cpu), memory: self.memory, texts: size, answer: self.max_answer };
        self.conclude(call::run(&self.linked, &self.config, question, limits))
    }

    fn conclude(&self, outcome: Outcome) -> Result<GuardOutput, GuardFailure> {
        let guard = self.name.as_str();
        for (level, message) in outcome.log {
            match level {
                Level::Debug => tracing::debug!(guard, "{message}"),
                Level::Info => tracing::info!(guard, "{message}"),
                Level::Warn => tracing::warn!(guard, "{message}"),
                Level::Error => tracing::error!(guard, "{message}"),
            }
        }
        outcome.result.map_err(|fault| {
            GuardFailure(match fault {
                Fault::Time => format!("the guard used more than its {:?} of CPU time (wasm.timeout)", self.timeout),
                Fault::Memory => {
                    format!("the guard needs more than its {} KiB of memory (wasm.memory)", self.memory >> 10)
                }
                Fault::SidecarMemory => {
                    "the sidecar's memory limit leaves no room for the guard; give the pod a larger size".into()
                }
                Fault::Answer(cause) => format!(
                    "the guard's answer is malformed or larger than {} bytes (OUTRIDER_MAX_ANSWER_BYTES): {cause}",
                    self.max_answer
                ),
                Fault::Trap(cause) => format!("the guard crashed: {cause}"),
            })
        })
    }
}

/// What the question takes of the guard's memory.
fn size(question: Question) -> usize {
    let Question::Message(input) = question else { return 0 };
    input.texts.iter().map(String::as_str).chain(input.arguments).map(|text| text.len() + BYTES_PER_TEXT).sum()
}

type OwnedCall = Box<dyn FnOnce(&Inner) -> Result<GuardOutput, GuardFailure> + Send>;

/// Owns what a question borrows, for another thread.
fn owned(question: Question) -> OwnedCall {
    match question {
        Question::Start => Box::new(|inner| inner.run_in_full(Question::Start)),
        Question::Connection(destination) => {
            let destination = destination.clone();
            Box::new(move |inner| inner.run_in_full(Question::Connection(&destination)))
        }
        Question::Message(input) => {
            let (phase, destination) = (input.phase, input.destination.clone());
            let (tool, arguments) = (input.tool.map(str::to_owned), input.arguments.map(str::to_owned));
            let texts = Arc::clone(input.texts);
            Box::new(move |inner| {
                let (tool, arguments) = (tool.as_deref(), arguments.as_deref());
                let input = GuardInput { phase, destination: &destination, tool, arguments, texts: &texts };
                inner.run_in_full(Question::Message(input))
            })
        }
    }
}
