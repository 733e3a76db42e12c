//! An agent's conversation with a model: which values its placeholders stand for, and where they may come back.
//!
//! An agent sends its whole history on each turn, so a request brings its own values, and its reply gets back no
//! others. Only where the provider keeps the history do the values wait in the [`Store`] for the next turn.

mod arguments;
mod echo;
mod file_text;
pub mod placeholder;
mod restore;
mod script;
mod store;
mod surroundings;
mod transcripts;
mod vault;

use std::sync::Arc;

use outrider_policy::{GuardAction, OnRefusal, PlannedGuard};

pub use self::arguments::{check_labels, restore_call};
pub use self::echo::{Echo, Echoes, RestoredValues};
pub use self::file_text::is_file_text;
pub use self::restore::{Restore, Restorer};
pub use self::store::Store;
pub use self::surroundings::Surroundings;
pub use self::transcripts::Transcripts;
pub use self::vault::{Claim, Entry, Sighting, Vault};
use crate::scope::{Direction, Scope, Wire};

/// Who has been given a placeholder in a value's place, and so may send it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// A model, or another server.
    Server,
    /// The agent, in the result of a stdio server that is guarded with no proxy beside it.
    Agent,
}

impl Holder {
    pub fn of(direction: Direction) -> Self {
        if direction == Direction::Outbound { Self::Server } else { Self::Agent }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// Names it in records. It is the same on every turn, and in every pod that shares the placeholders' key.
    pub id: Option<u64>,
    /// The traffic is with a model. Any other server gets back what it was sent, in whichever request.
    pub is_open: bool,
    /// The provider may keep this turn, and be asked to go on from it.
    pub may_be_stored: bool,
    /// The model has seen placeholders or labels, or may have, so its reply may hold some.
    pub has_stand_ins: bool,
    /// The client is one that answers a call of an unknown tool with an error, and goes on.
    pub survives_unknown_tools: Option<bool>,
    /// The tool whose call is the answer that the agent waits for, as with structured output.
    pub forced_tool: Option<Arc<str>>,
    /// What has been said, if a policy asks who vouches for the targets of calls.
    pub transcript: Option<Arc<outrider_provenance::Transcript>>,
    /// The stored turn that it goes on from.
    previous: Option<u64>,
    vault: Option<Arc<Vault>>,
    /// Names the vault's present content in the store.
    version: u64,
}

impl Conversation {
    /// What the next conversation on the same connection starts from.
    pub fn successor(&self) -> Self {
        Self { survives_unknown_tools: self.survives_unknown_tools, ..Self::default() }
    }
}

impl Scope {
    /// Names the far end in the store.
    fn host_key(&self, holder: Holder) -> u64 {
        self.engine.memory.key((self.wire, &self.target, holder))
    }

    fn turn_key(&self, name: &[u8]) -> u64 {
        self.engine.memory.key((&self.target, name))
    }

    /// Whether a reply may hold a placeholder to restore, or a label to refuse.
    pub fn restores(&self) -> bool {
        match self.wire {
            _ if self.conversation.is_open => self.conversation.has_stand_ins,
            Wire::Network | Wire::Stdio => {
                self.engine.memory.conversations.lock().serves(|| self.host_key(Holder::Server))
            }
            Wire::Relayed | Wire::Text => false,
        }
    }

    /// The first guard that writes placeholders into what this host is sent.
    pub fn tokenizing_guard(&self) -> Option<&PlannedGuard> {
        let tokenizes = |guard: &&PlannedGuard| guard.action == GuardAction::Tokenize && guard.origin.enforced;
        self.engine.plan.guards.iter().filter(tokenizes).find(|guard| guard.applies_to(self.host()))
    }

    /// Whether a call in the reply is refused for a placeholder that we don't know.
    pub fn refuses_placeholders(&self) -> bool {
        self.conversation.is_open && self.tokenizing_guard().is_some()
    }

    /// The values of the conversation's earlier turns that only a label gave away.
    pub fn earlier_values(&self) -> impl Iterator<Item = Echo> {
        let entries = self.conversation.vault.iter().flat_map(|vault| vault.entries());
        entries.filter_map(|(_, entry)| Echo::of(entry, &entry.value))
    }

    /// What a placeholder stands for here.
    pub fn look_up(&self, holder: Holder, id: u64) -> Option<Arc<Entry>> {
        match self.conversation.is_open {
            true => self.conversation.vault.as_ref()?.get(id).cloned(),
            false => self.engine.memory.conversations.lock().sent_to(self.host_key(holder), id),
        }
    }

    /// Keeps what a message's placeholders and labels stand for.
    pub fn keep(&mut self, direction: Direction, vault: Vault) {
        if vault.is_empty() || self.wire == Wire::Text {
            return;
        }
        if !self.conversation.is_open {
            let mut store = self.engine.memory.conversations.lock();
            if direction == Direction::Inbound {
                store.add_labels_in_results(&vault.labels);
            }
            if self.wire != Wire::Relayed {
                store.add_sent(self.host_key(Holder::of(direction)), &vault);
            }
        // A label that a policy has written into a model's reply is none that the model was shown.
        } else if direction == Direction::Outbound {
            // A session that never ends must not grow for ever.
            match self
                .conversation
                .vault
                .as_mut()
                .filter(|earlier| earlier.bytes() <= self.engine.limits.max_vault_bytes)
            {
                Some(earlier) => Arc::make_mut(earlier).merge(&vault),
                None => self.conversation.vault = Some(Arc::new(vault)),
            }
            (self.conversation.has_stand_ins, self.conversation.version) = (true, self.engine.memory.decision_id().0);
        }
    }

    /// Notes the placeholders and labels that a request already holds: the model will copy those too.
    pub fn notice_stand_ins(&mut self, body: &[u8]) {
        let mut vault = Vault::default();
        for label in self.engine.memory.conversations.lock().labels_in_results().iter() {
            // Some encoders escape the angle brackets.
            if memchr::memmem::find(body, label.trim_matches(['<', '>']).as_bytes()).is_some() {
                vault.add_label(label);
            }
        }
        self.keep(Direction::Outbound, vault);
        self.conversation.has_stand_ins |= self.tokenizing_guard().is_some() && placeholder::is_in(body);
    }

    /// Goes on from a turn that the provider has stored under this name.
    pub fn resume(&mut self, name: &[u8]) {
        self.resume_transcript(self.turn_key(name));
        let stored = self.engine.memory.conversations.lock().turn(self.turn_key(name));
        // Another pod may have sent that turn, and its placeholders must not reach a tool.
        let has_stand_ins = stored.as_ref().map_or(self.tokenizing_guard().is_some(), |(turn, _)| turn.has_stand_ins);
        let conversation = &mut self.conversation;
        (conversation.is_open, conversation.has_stand_ins) = (true, conversation.has_stand_ins || has_stand_ins);
        conversation.may_be_stored = true;
        let Some((turn, vault)) = stored else { return };
        conversation.id = turn.conversation;
        match (&mut conversation.vault, vault) {
            (Some(own), Some(vault)) => Arc::make_mut(own).merge(&vault),
            (own @ None, vault) => (*own, conversation.version) = (vault, turn.version),
            (Some(_), None) => {}
        }
        self.log.describe(|report| report.conversation = turn.conversation);
    }

    /// The provider has stored the conversation so far under this name.
    pub fn remember_turn(&self, name: &[u8]) {
        self.remember_transcript(self.turn_key(name));
        self.engine.memory.conversations.lock().add_turn(self.turn_key(name), self.conversation.clone());
    }

    /// Whether this conversation has had a finding with this description, which it now has.
    pub fn has_had(&self, finding: impl std::hash::Hash) -> bool {
        let memory = &self.engine.memory;
        self.conversation.id.is_some_and(|id| memory.conversations.lock().repeats(memory.key((id, finding))))
    }

    pub fn on_refusal(&self) -> OnRefusal {
        let goes_on = self.conversation.survives_unknown_tools == Some(true);
        self.engine.plan.tools.on_refusal().unwrap_or(if goes_on { OnRefusal::ToolError } else { OnRefusal::EndTurn })
    }
}
