//! What provenance needs of the turns that a provider keeps: their transcripts, and the calls that await a result.

use std::sync::Arc;

use outrider_provenance::{PastCall, Transcript};

use crate::protocol::shape::Callee;
use crate::scope::Scope;
use crate::state::recent::Recent;

const TURNS_BYTES: usize = 8 << 20;
const MAX_TURN_BYTES: usize = 1 << 20;
const CALLS_BYTES: usize = 1 << 20;
const MAX_ARGUMENTS_BYTES: usize = 64 << 10;

pub struct Transcripts {
    /// Each with the turn that it went on from.
    turns: Recent<u64, (Arc<Transcript>, Option<u64>)>,
    calls: Recent<u64, Arc<PastCall>>,
}

impl Default for Transcripts {
    fn default() -> Self {
        Self { turns: Recent::new(TURNS_BYTES), calls: Recent::new(CALLS_BYTES) }
    }
}

impl Scope {
    pub(super) fn resume_transcript(&mut self, turn: u64) {
        if self.engine.plan.tools.provenance().next().is_some() {
            let stored = self.engine.memory.transcripts.lock().turns.get(&turn).map(|(stored, _)| stored.clone());
            let known = stored.or(self.conversation.transcript.take());
            self.conversation.transcript = Some(known.unwrap_or_else(|| Transcript::partial().into()));
            self.conversation.previous = Some(turn);
        }
    }

    /// A conversation keeps its last two turns, so that a request can be tried again.
    pub(super) fn remember_transcript(&self, turn: u64) {
        let Some(mut transcript) = self.conversation.transcript.clone() else { return };
        if transcript.bytes() > MAX_TURN_BYTES {
            Arc::make_mut(&mut transcript).shrink_to(MAX_TURN_BYTES);
        }
        let (turns, weight) = (&mut self.engine.memory.transcripts.lock().turns, transcript.bytes() + 256);
        let previous = self.conversation.previous.filter(|previous| *previous != turn);
        if let Some(earlier) = previous.and_then(|previous| turns.get(&previous)?.1.take()) {
            turns.remove(&earlier);
        }
        turns.insert(turn, (transcript, previous), weight);
    }

    /// The result will come with nothing but this call's id.
    pub fn note_issued_call(&self, callee: &Callee, arguments: &[u8]) {
        if self.conversation.transcript.is_some() && !callee.id.is_empty() {
            let arguments = String::from_utf8_lossy(&arguments[..arguments.len().min(MAX_ARGUMENTS_BYTES)]).into();
            let call = PastCall { id: callee.id[..].into(), name: callee.full_name().unwrap_or_default(), arguments };
            let weight = call.bytes();
            self.engine.memory.transcripts.lock().calls.insert(self.turn_key(&callee.id), call.into(), weight);
        }
    }

    pub fn issued_call(&self, id: &[u8]) -> Option<Arc<PastCall>> {
        self.engine.memory.transcripts.lock().calls.get(&self.turn_key(id)).cloned()
    }
}
