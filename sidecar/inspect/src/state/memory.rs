//! What outlives an engine swap. Every store in it is bounded.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use outrider_policy::{Meters, TokenLedger};
use parking_lot::Mutex;

use crate::protocol::RefusedCall;
use crate::protocol::mcp::OpenRequests;
use crate::protocol::sigv4::IssuedKeys;
use crate::protocol::stored::Owed;
use crate::rules::SeenCalls;
use crate::rules::login::Sites;
use crate::state::conversation::{RestoredValues, Store, Transcripts};
use crate::state::recent::Recent;
use crate::{DecisionId, Finding};

const MAX_LEGACY_SESSIONS: usize = 4096;
const MAX_OWED_BYTES: usize = 1 << 20;
const MAX_REFUSED_BYTES: usize = 1 << 20;
const MAX_TOOL_NAMES: usize = 16_384;
const MAX_DROPPED_TOOLS: usize = 2048;

/// Conversations' values, rate limits, calls already judged, open MCP sessions and who owns each tool's name. Keep one for the
/// life of the process.
pub struct Memory {
    next_id: AtomicU64,
    hasher: RandomState,
    pub(crate) max_work: usize,
    pub(crate) meters: Meters,
    pub(crate) tokens: Mutex<TokenLedger>,
    has_unsaved_tokens: AtomicBool,
    pub(crate) conversations: Mutex<Store>,
    pub(crate) transcripts: Mutex<Transcripts>,
    pub(crate) restored: Mutex<RestoredValues>,
    /// By the name of the call that the agent got in the place of each.
    pub(crate) refused_calls: Mutex<Recent<u64, Arc<RefusedCall>>>,
    pub(crate) issued_keys: Mutex<IssuedKeys>,
    pub(crate) sites: Mutex<Sites>,
    pub(crate) seen_calls: Mutex<SeenCalls>,
    /// Sessions of MCP's HTTP+SSE transport, by their endpoint: their replies come on another connection.
    pub(crate) legacy_sessions: Mutex<Recent<u64, Arc<Mutex<OpenRequests>>>>,
    /// The server that first listed each tool name.
    pub(crate) tool_owners: Mutex<Recent<u64, u64>>,
    /// Why a guard dropped a tool from its server's latest list, by server and name.
    pub(crate) dropped_tools: Mutex<Recent<u64, Finding>>,
    /// The outputs of refused calls, by the stored response that waits for them.
    pub(crate) owed_outputs: Mutex<Recent<u64, Owed>>,
}

impl Memory {
    pub const DEFAULT_MAX_WORK: usize = 1 << 30;

    /// `seed` is random for each process; decision ids come from it.
    pub fn new(seed: u64) -> Self {
        Self {
            next_id: AtomicU64::new(seed),
            hasher: RandomState::new(),
            max_work: Self::DEFAULT_MAX_WORK,
            meters: Meters::default(),
            tokens: Mutex::default(),
            has_unsaved_tokens: false.into(),
            conversations: Mutex::default(),
            transcripts: Mutex::default(),
            restored: Mutex::default(),
            refused_calls: Mutex::new(Recent::new(MAX_REFUSED_BYTES)),
            issued_keys: Mutex::default(),
            sites: Mutex::default(),
            seen_calls: Mutex::default(),
            legacy_sessions: Mutex::new(Recent::new(MAX_LEGACY_SESSIONS)),
            tool_owners: Mutex::new(Recent::new(MAX_TOOL_NAMES)),
            dropped_tools: Mutex::new(Recent::new(MAX_DROPPED_TOOLS)),
            owed_outputs: Mutex::new(Recent::new(MAX_OWED_BYTES)),
        }
    }

    /// `--max-work-bytes`: the most that judging one message may take beside the message itself.
    pub fn with_max_work(self, bytes: usize) -> Self {
        Self { max_work: bytes, ..self }
    }

    /// What an earlier process has spent of the token budgets.
    pub fn with_tokens(self, spent: TokenLedger) -> Self {
        Self { tokens: spent.into(), ..self }
    }

    pub(crate) fn note_unsaved_tokens(&self) {
        self.has_unsaved_tokens.store(true, Ordering::Relaxed);
    }

    /// Calls `save` if tokens have been charged since it last did.
    pub fn save_tokens(&self, save: impl FnOnce(&TokenLedger)) {
        if self.has_unsaved_tokens.load(Ordering::Relaxed) {
            let ledger = self.tokens.lock();
            self.has_unsaved_tokens.store(false, Ordering::Relaxed);
            save(&ledger);
        }
    }

    /// A fresh id. SplitMix64's finaliser is one-to-one, so no id repeats within a process.
    pub fn decision_id(&self) -> DecisionId {
        let mut id = self.next_id.fetch_add(1, Ordering::Relaxed);
        id = (id ^ id >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        id = (id ^ id >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        DecisionId(id ^ id >> 31)
    }

    /// A key for the stores, which the agent can't make collide.
    pub(crate) fn key(&self, of: impl Hash) -> u64 {
        self.hasher.hash_one(of)
    }
}
