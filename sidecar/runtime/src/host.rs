//! Gives the engine its clock, its approvals, its pins and its remote guards.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use outrider_budget::budget;
use outrider_inspect::{
    Approval, ApprovalRequest, BoxFuture, DecisionId, Host, PinState, RemoteAnswer, ToolDefinition,
};
use outrider_policy::Plan;
use parking_lot::Mutex;

use crate::operator::Approvals;
use crate::pins::{OperatorPins, PinFile};
use crate::remote::Remotes;

const NO_OPERATOR: &str = "with no Outrider operator there is nobody to ask; make the rule Allow, or run in a cluster";

/// Past this many the oldest goes, in case its decision is never recorded.
const MAX_WAITS: usize = 64;

thread_local! {
    /// Set while a poll is inside a wait for a person.
    static AWAITING_APPROVAL: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Services {
    pub place: Place,
    pub remotes: Remotes,
    pub memory_wait: Duration,
}

/// Where the process runs, which decides who approves and where pins last.
pub(crate) enum Place {
    /// Nothing is kept or sent: every definition counts as first seen, and an Ask is answered in the name of its rule.
    Offline,
    Standalone(PinFile),
    Pod {
        approvals: Box<Approvals>,
        pins: Arc<OperatorPins>,
        waits: Waits,
        plan: Mutex<Option<Arc<Plan>>>,
    },
}

impl Host for Services {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn yield_now(&self) -> BoxFuture<'_, ()> {
        Box::pin(tokio::task::yield_now())
    }

    fn spare_memory(&self, just_taken: usize) -> usize {
        budget().note(just_taken);
        budget().spare()
    }

    fn await_turn(&self, size: usize, work: &dyn Fn() -> usize) -> Option<BoxFuture<'static, Box<dyn Send>>> {
        let (work, patience) = (budget().work_on(size, work)?, self.memory_wait);
        Some(Box::pin(async move { Box::new(budget().await_turn(work, patience).await) as _ }))
    }

    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Approval> {
        Box::pin(async move {
            let (approvals, waits) = match &self.place {
                Place::Offline => return Approval::Approved { approver: request.rule, reason: None },
                Place::Standalone(_) => return Approval::Denied { approver: None, reason: NO_OPERATOR.into() },
                Place::Pod { approvals, waits, .. } => (approvals, waits),
            };
            AWAITING_APPROVAL.set(true);
            let _wait = Wait { waits, decision: request.decision, since: Instant::now() };
            approvals.ask(request).await
        })
    }

    fn plan(&self) -> Option<Arc<Plan>> {
        if let Place::Pod { plan, .. } = &self.place { plan.lock().clone() } else { None }
    }

    fn ask_remote<'a>(&'a self, plan: &'a Arc<Plan>, guard: usize, texts: &'a [String]) -> BoxFuture<'a, RemoteAnswer> {
        Box::pin(self.remotes.ask(plan, guard, texts))
    }

    fn check_pins<'a>(&'a self, server: &'a str, tools: &'a [ToolDefinition]) -> BoxFuture<'a, Vec<PinState>> {
        Box::pin(async move {
            match &self.place {
                Place::Offline => vec![PinState::Matches; tools.len()],
                Place::Standalone(file) => file.check(server, tools),
                Place::Pod { pins, .. } => pins.check(server, tools).await,
            }
        })
    }
}

impl Services {
    /// From the first to the last moment that a decision waited for a person.
    pub fn take_wait(&self, decision: DecisionId) -> Option<Range<Instant>> {
        let Place::Pod { waits, .. } = &self.place else { return None };
        let mut whole: Option<Range<Instant>> = None;
        waits.0.lock().retain(|(id, wait)| {
            if *id == decision {
                whole = Some(whole.take().map_or(wait.start, |whole| whole.start.min(wait.start))..wait.end);
            }
            *id != decision
        });
        whole
    }

    pub fn follow(&self, plan: &Arc<Plan>) {
        if let Place::Pod { approvals, plan: current, .. } = &self.place {
            *current.lock() = Some(plan.clone());
            approvals.set_timeout(plan.tools.approval_timeout());
        }
    }

    pub fn pending_approvals(&self) -> usize {
        if let Place::Pod { approvals, .. } = &self.place { approvals.pending() } else { 0 }
    }
}

/// Waits that have ended, until their decisions are recorded.
#[derive(Default)]
pub(crate) struct Waits(Mutex<VecDeque<(DecisionId, Range<Instant>)>>);

struct Wait<'a> {
    waits: &'a Waits,
    decision: DecisionId,
    since: Instant,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut waits = self.waits.0.lock();
        if waits.len() >= MAX_WAITS {
            waits.pop_front();
        }
        waits.push_back((self.decision, self.since..Instant::now()));
    }
}

/// Drives a judgement until it is done, or (`None`) until it starts to wait for a person. So a caller can keep
/// messages in order, and still let them overtake one that awaits approval.
pub async fn unless_awaiting_approval<F: Future + ?Sized>(mut judgement: Pin<&mut F>) -> Option<F::Output> {
    std::future::poll_fn(|context| {
        AWAITING_APPROVAL.set(false);
        match judgement.as_mut().poll(context) {
            Poll::Pending if AWAITING_APPROVAL.take() => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
}
