//! MCP in every revision, recognised from the traffic: JSON-RPC messages, alone or in batches.

mod answer;
pub mod mirror;
mod reply;
mod request;
mod schema;

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use self::answer::Caller;
pub use self::reply::{Replies, open_legacy_session};
pub use self::request::{Answer, Requests, read_outbound};
use crate::json::{Value, canonical};
use crate::limits::MAX_BATCH;
use crate::rules::{Seen, digest_of};
use crate::scope::Scope;
use crate::step::Stop;
use crate::{DecisionId, Finding};

/// More open requests than this, and the oldest is forgotten. Its reply is then judged by its shape alone.
const MAX_PENDING: usize = 1024;
/// From this revision on there is no session, and each result says its type.
const STATELESS_SINCE: &str = "2026-07-28";

/// What is known of an exchange or a session that carries JSON-RPC.
#[derive(Clone, Default)]
pub struct Rpc {
    /// The requests in the body, which a denial must answer.
    pub caller: Option<Caller>,
    pub open_requests: Option<Arc<Mutex<OpenRequests>>>,
    /// The `MCP-Protocol-Version` header.
    pub version: Option<String>,
    /// As with the HTTP+SSE transport, the replies come on another connection.
    replies_elsewhere: bool,
}

impl Rpc {
    /// None if no request waits for an answer.
    pub fn refuse_all(&self, finding: &Finding, id: DecisionId) -> Option<String> {
        self.caller.as_ref()?.refuse_all(finding, id)
    }

    /// Whether JSON from the far end is JSON-RPC, by its own word or because a request waits for it.
    pub fn expects(&self, root: Value<'_>) -> bool {
        is_rpc(root) || (self.open_requests.is_some() && root.get("result").exists())
    }

    fn open_requests(&mut self) -> Arc<Mutex<OpenRequests>> {
        self.open_requests.get_or_insert_default().clone()
    }
}

/// The requests that wait for a reply.
#[derive(Default)]
pub struct OpenRequests {
    pending: VecDeque<(Vec<u8>, Pending)>,
}

enum Pending {
    Request {
        method: String,
        tool: Option<String>,
        stateless: bool,
        /// How the call is known if it is sent again.
        seen: Option<Box<(String, Seen)>>,
    },
    /// A ping went out in place of a refused request; this answer takes the place of its reply.
    Refused(String),
}

impl OpenRequests {
    fn expect(&mut self, id: Vec<u8>, pending: Pending) {
        if self.pending.len() == MAX_PENDING {
            self.pending.pop_front();
        }
        self.pending.push_back((id, pending));
    }

    fn take(&mut self, id: &[u8]) -> Option<Pending> {
        let at = self.pending.iter().position(|(other, _)| other == id)?;
        self.pending.remove(at).map(|(_, pending)| pending)
    }
}

/// Some clients take the id `"7"` for `7`. A long id is remembered by its digest.
fn id_key(id: Value<'_>) -> Vec<u8> {
    let mut key = Vec::new();
    match id.bytes() {
        Some(text) => key.extend_from_slice(&text),
        None => canonical(id, &mut key),
    }
    if key.len() > 64 { digest_of(&[&key]).into_bytes() } else { key }
}

/// The requests or replies in JSON that nests too deeply to be judged, so that each can still be answered.
pub fn caller_of(text: &[u8]) -> Option<Caller> {
    let document = crate::json::Document::parse(text, usize::MAX).ok()?;
    let ids = document.root().each().map(|message| message.get("id")).filter(|id| id.nodes().len() == 1);
    let request = |id: Value| answer::Request {
        id: String::from_utf8_lossy(id.raw()).into(),
        is_tool_call: false,
        stateless: false,
    };
    Some(Caller { requests: ids.take(MAX_BATCH).map(request).collect(), batch: document.root().is_array() })
}

fn check_batch(scope: &Scope, root: Value<'_>) -> Result<(), Stop> {
    root.elements()
        .nth(MAX_BATCH)
        .map_or(Ok(()), |_| Err(scope.log.stop(Finding::too_many("messages in the batch", MAX_BATCH))))
}

/// Whether a key is `name` to a parser that ignores case, as Go's does with Unicode's folding.
fn is_spelling_of(key: Value<'_>, name: &str) -> bool {
    let Some(bytes) = key.bytes() else { return false };
    match bytes.is_ascii() {
        true => bytes.eq_ignore_ascii_case(name.as_bytes()),
        false => String::from_utf8_lossy(&bytes).to_lowercase().to_uppercase().eq_ignore_ascii_case(name),
    }
}

/// Whether one of these members is there twice, or in another spelling.
fn is_ambiguous(object: Value<'_>, names: &[&str]) -> bool {
    let mut seen = 0_u32;
    object.members().any(|(key, _)| {
        names.iter().position(|name| is_spelling_of(key, name)).is_some_and(|at| {
            let again = seen & 1 << at != 0;
            seen |= 1 << at;
            again || !key.is(names[at])
        })
    })
}

const METHODS: [&str; 9] = [
    "tools/call",
    "tools/list",
    "resources/read",
    "resources/list",
    "resources/subscribe",
    "prompts/get",
    "prompts/list",
    "initialize",
    "ping",
];

/// Whether a method is MCP's, and not that of some other use of JSON-RPC.
fn is_mcp_method(method: &str) -> bool {
    let families = [
        "tools",
        "resources",
        "prompts",
        "tasks",
        "completion",
        "logging",
        "server",
        "subscriptions",
        "notifications",
        "skills",
        "sampling",
        "elicitation",
        "roots",
    ];
    match method.split_once('/') {
        Some((family, _)) => families.iter().any(|known| known.eq_ignore_ascii_case(family.trim_start())),
        None => matches!(method, "initialize" | "ping"),
    }
}

/// Whether a body is JSON-RPC. Lenient servers don't insist on the `jsonrpc` member.
pub fn is_rpc(root: Value<'_>) -> bool {
    root.each().flat_map(Value::members).any(|(key, value)| {
        key.is("jsonrpc") || is_spelling_of(key, "method") && value.text().is_some_and(|method| is_mcp_method(&method))
    })
}
