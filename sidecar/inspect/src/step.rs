//! How the core stops short of an outcome. It never waits: it hands its driver a question, and is called again with
//! the answer in its [`Scope`](crate::scope::Scope). Each task keeps its own place, so nothing is done twice.

use crate::scan::Shown;
use crate::{
    Approval, ApprovalRequest, Destination, Finding, GuardFailure, GuardOutput, PinState, RemoteAnswer, ToolDefinition,
};

/// Traffic must not go on. The finding is already in the log.
pub type Stop = Box<Finding>;
pub type Step<T> = Result<T, Halt>;

pub enum Halt {
    Stop(Stop),
    Wait(Box<Question>),
}

pub enum Question {
    /// `refusal` is recorded if the client gives up first.
    Approval {
        request: Box<ApprovalRequest>,
        refusal: Finding,
    },
    Pins {
        server: String,
        tools: Vec<ToolDefinition>,
    },
    /// For an external guard, by its place in the plan.
    Texts {
        guard: usize,
        groups: Vec<Shown>,
    },
    Remote {
        guard: usize,
        texts: Vec<String>,
    },
    Connection {
        guard: usize,
        destination: Destination,
    },
    /// Enough has been scanned for now: other traffic should have a turn.
    Yield,
}

#[derive(Clone)]
pub enum Answer {
    /// With the question's `refusal`.
    Approval(Approval, Box<Finding>),
    Pins(Vec<PinState>),
    Remote(RemoteAnswer),
    /// One for each group.
    Guard(Vec<Result<GuardOutput, GuardFailure>>),
}

impl From<Stop> for Halt {
    fn from(finding: Stop) -> Self {
        Self::Stop(finding)
    }
}

impl From<Question> for Halt {
    fn from(question: Question) -> Self {
        Self::Wait(Box::new(question))
    }
}

/// Passes a question up, and leaves a refusal to the caller.
pub fn settled<T>(step: Step<T>) -> Step<Result<T, Stop>> {
    match step {
        Err(Halt::Stop(finding)) => Ok(Err(finding)),
        step => step.map(Ok),
    }
}
