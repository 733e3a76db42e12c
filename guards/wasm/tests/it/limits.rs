//! A bad guard costs the one call.

use std::io::Write;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use outrider_inspect::GuardOutput;
use outrider_wasm::GuardSpec;
use serde_json::Value;

use crate::{MISBEHAVING, judge, misbehaving_with, spec, warn};

fn with_timeout(millis: u64) -> GuardSpec<'static> {
    GuardSpec { timeout: Duration::from_millis(millis), ..spec(&Value::Null) }
}

#[tokio::test]
async fn each_fault_names_its_cause_and_the_next_call_works() {
    let guard = misbehaving_with(with_timeout(1000)).unwrap();
    for (order, cause) in [
        ("guard-panic", "crashed"),
        ("guard-recurse", "crashed"),
        ("guard-loop", "wasm.timeout"),
        ("guard-eat", "wasm.memory"),
        ("guard-flood", "OUTRIDER_MAX_ANSWER_BYTES"),
    ] {
        let failure = judge(&guard, &[order]).await.unwrap_err();
        assert!(failure.contains(cause), "{order}: {failure}");
        assert_eq!(judge(&guard, &["guard-count"]).await, warn("1"), "after {order}");
    }
}

#[tokio::test]
async fn faults_leak_no_slot_of_the_pool() {
    for _ in 0..2000 {
        assert!(judge(&MISBEHAVING, &["guard-panic"]).await.unwrap_err().contains("unreachable"));
    }
}

#[tokio::test]
async fn a_guard_may_use_its_memory_and_no_more() {
    assert_eq!(judge(&MISBEHAVING, &["guard-nibble"]).await, warn("8388608"));
    let small = misbehaving_with(GuardSpec { memory: 8 << 20, ..spec(&Value::Null) }).unwrap();
    assert!(judge(&small, &["guard-nibble"]).await.unwrap_err().contains("8192 KiB"));
}

/// The runtime has one thread, so a looping call that stayed on it would end before the healthy one began.
#[tokio::test]
async fn looping_calls_hold_up_no_healthy_call_of_the_same_guard() {
    let guard = misbehaving_with(with_timeout(1000)).unwrap();
    let spawn = |guard: Arc<_>| tokio::spawn(async move { judge(&guard, &["guard-loop"]).await });
    let looping: Vec<_> = (0..3).map(|_| spawn(Arc::clone(&guard))).collect();
    tokio::task::yield_now().await;
    // A busy machine can take the thread away for a whole slice, which sends that call to wait with the long ones.
    let answered_at_once = (0..100).any(|_| {
        let poll = pin!(judge(&guard, &["hello"])).poll(&mut Context::from_waker(Waker::noop()));
        poll == Poll::Ready(Ok(GuardOutput::Allow))
    });
    assert!(answered_at_once && looping.iter().any(|call| !call.is_finished()));
    for call in looping {
        assert!(call.await.unwrap().unwrap_err().contains("wasm.timeout"));
    }
}

#[tokio::test]
async fn more_long_calls_than_the_pool_has_slots_wait_their_turn() {
    let guards: Vec<_> = (0..40).map(|_| misbehaving_with(with_timeout(20)).unwrap()).collect();
    let spawn = |guard: Arc<_>| tokio::spawn(async move { judge(&guard, &["guard-loop"]).await });
    for call in guards.iter().chain(&guards).cloned().map(spawn).collect::<Vec<_>>() {
        let failure = call.await.unwrap().unwrap_err();
        assert!(failure.contains("wasm.timeout"), "{failure}");
    }
}

#[test]
fn with_no_async_runtime_a_long_call_runs_in_place() {
    let poll = pin!(judge(&MISBEHAVING, &["guard-work"])).poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!(poll, Poll::Ready(warn("worked")));
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_call_logs_a_few_single_lines_once_and_a_panic_does_not_quote_the_text() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();
    let guard = misbehaving_with(GuardSpec { name: "chatty", ..spec(&Value::Null) }).unwrap();
    assert_eq!(judge(&guard, &["guard-work"]).await, warn("worked"));
    assert!(judge(&guard, &["guard-panic confidential"]).await.is_err());

    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("chatty")).collect();
    assert_eq!(lines.len(), 17, "{log}");
    assert!(lines[15].contains("working 15") && lines[16].contains("panic at misbehaving/src/lib.rs"), "{log}");
    assert!(!log.contains("confidential"));
}
