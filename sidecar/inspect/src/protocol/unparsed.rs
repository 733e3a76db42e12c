//! Text that is no JSON document to us, but in which a more lenient reader could find tools, calls or results.
//!
//! Guards that are set on those parts scan all of it. Tool rules can't judge it, so where they are enforced it is refused.

use std::borrow::Cow;

use memchr::memmem;
use outrider_policy::{GuardAction, Origin, PlannedGuard};

use super::shape::{Role, Shape};
use crate::body::Body;
use crate::json::{BOM, Kind, find_special, unescape_into};
use crate::scan::{Party, Selection};
use crate::scope::{Direction, Scope};
use crate::step::Stop;
use crate::{Check, Finding, Phase, Protocol, Unscanned};

/// One of these is in every reply of a model that makes a call, and in every event that continues one.
const CALL_WORDS: [&str; 8] = [
    "\"tool_calls\"",
    "\"tool_use\"",
    "\"toolUse\"",
    "\"function_call",
    "\"functionCall",
    "_call\"",
    "\"partial_json\"",
    "_call_arguments.",
];
/// Room for the longest of them with each letter written as `\uXXXX`.
const LONGEST_SPELLING: usize = 128;
const LITERALS: [&str; 5] = ["true", "false", "null", "NaN", "Infinity"];
/// A request to a model has both keys of one of these pairs.
const PROMPT_KEYS: [[&str; 2]; 3] =
    [["\"messages\"", "\"role\""], ["\"contents\"", "\"parts\""], ["\"input\"", "\"model\""]];
/// Likewise a request to an MCP server.
const RPC_WORDS: [[&str; 2]; 4] =
    [["jsonrpc", "jsonrpc"], ["method", "tools/"], ["method", "resources/"], ["method", "prompts/"]];

fn has(text: &[u8], word: &str) -> bool {
    memmem::find(text, word.as_bytes()).is_some()
}

/// The text without the zeros of UTF-16 or UTF-32, and with its escapes decoded if one of them stands for a letter.
fn spelled_out(text: &[u8]) -> Cow<'_, [u8]> {
    let text: Cow<[u8]> = match text.contains(&0) {
        true => text.iter().copied().filter(|&byte| byte != 0).collect(),
        false => text.into(),
    };
    if !memmem::find_iter(&text, b"\\u00").any(|at| matches!(text.get(at + 4), Some(b'4'..=b'7'))) {
        return text;
    }
    let mut decoded = Vec::new();
    unescape_into(&text, &mut decoded);
    Cow::Owned(decoded)
}

/// Whether text that we could not read as a model's reply may hold a tool call all the same.
pub fn mentions_calls(text: &[u8]) -> bool {
    let text = spelled_out(text);
    CALL_WORDS.iter().any(|word| has(&text, word))
}

/// Whether an object or an array comes first to a parser that skips comments, or reads one value after another.
/// None if the text ends before that can be told.
fn opens_loosely(body: &[u8]) -> Option<bool> {
    let mut rest = body.strip_prefix(BOM).unwrap_or(body);
    loop {
        rest = match rest {
            [] => return None,
            [b'{' | b'[', ..] => return Some(true),
            [b'#', text @ ..] | [b'/', b'/', text @ ..] => &text[memchr::memchr2(b'\n', b'\r', text)?..],
            [b'/', b'*', text @ ..] => &text[memmem::find(text, b"*/")? + 2..],
            [b'"', text @ ..] => after_string(text)?,
            [b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E' | ..=b' ', text @ ..] => text,
            _ => match LITERALS.iter().find_map(|word| rest.strip_prefix(word.as_bytes())) {
                Some(text) => text,
                None => return Some(false),
            },
        };
    }
}

fn after_string(text: &[u8]) -> Option<&[u8]> {
    let mut at = find_special(text, 0)?;
    while text[at] != b'"' {
        at = find_special(text, at + 2)?;
    }
    Some(&text[at + 1..])
}

/// Whether it has an object on each line, as a file of conversations does.
fn is_lines(body: &[u8]) -> bool {
    has(body, "}\n{") || has(body, "}\r\n{")
}

/// What a lenient parser could take a request for.
enum Resembles {
    Rpc,
    ModelRequest { has_tools: bool },
    Nothing,
}

impl Resembles {
    fn of(protocol: Protocol, body: &[u8]) -> Self {
        if protocol == Protocol::Mcp {
            return Self::Rpc;
        }
        if opens_loosely(body) != Some(true) {
            return Self::Nothing;
        }
        let mut text = Vec::new();
        unescape_into(body, &mut text);
        text.make_ascii_lowercase();
        let any = |words: &[&str]| words.iter().any(|word| has(&text, word));
        let has_pair = |pairs: &[[&str; 2]]| pairs.iter().any(|pair| pair.iter().all(|word| has(&text, word)));
        let to_model = || protocol.gen_ai().is_some() || has_pair(&PROMPT_KEYS) && !is_lines(body);
        if has_pair(&RPC_WORDS) {
            Self::Rpc
        } else if to_model() {
            Self::ModelRequest { has_tools: any(&["\"tool", "\"function", "_tool_", "_output\"", "_call\""]) }
        } else {
            Self::Nothing
        }
    }
}

fn malformed(scope: &Scope) -> Stop {
    scope.log.stop(Finding::unreadable(
        "malformed-json",
        "the message is not well-formed JSON, so tool rules can't judge it",
    ))
}

fn reads_parts(guard: &PlannedGuard) -> bool {
    Role::Unparsed.is_in(guard.phases) || guard.phases.contains(Phase::Prompt)
}

/// The shape under which the guards scan what the agent sends.
pub fn outbound_shape(scope: &Scope, body: &[u8]) -> Result<Shape, Stop> {
    let plan = &scope.engine.plan;
    if !(plan.tools.is_enforced() || plan.guards.iter().any(reads_parts)) || body.trim_ascii().is_empty() {
        return Ok(Shape::default());
    }
    match Resembles::of(scope.request.protocol, body) {
        Resembles::Rpc if plan.tools.is_enforced() => Err(malformed(scope)),
        Resembles::Rpc if plan.guards.iter().any(|guard| guard.phases.contains(Phase::ToolCall)) => {
            Ok(Shape::all_as(Role::PastCall, body.len(), None))
        }
        Resembles::ModelRequest { has_tools } => Ok(Shape {
            is_prompt: true,
            ..Shape::all_as(if has_tools { Role::Unparsed } else { Role::User }, body.len(), None)
        }),
        Resembles::Rpc | Resembles::Nothing => Ok(Shape::default()),
    }
}

/// The shape under which the guards scan a reply, or one event of it.
pub fn inbound_shape(scope: &Scope, is_broken_json: bool, body: &[u8]) -> Result<Shape, Stop> {
    let protocol = scope.request.protocol;
    let (may_be_read, has_rules) = (is_broken_json || scope.request.is_answered, scope.engine.plan.tools.is_enforced());
    if protocol == Protocol::Mcp {
        let guards_tools = || Selection::new(scope, Direction::Inbound, Role::Definition, Party::Other).acts();
        let hides_tools = may_be_read && has(&spelled_out(body), "\"tools\"") && (has_rules || guards_tools());
        return if hides_tools { Err(malformed(scope)) } else { Ok(Shape::all_as(Role::Result, body.len(), None)) };
    }
    match may_be_read && protocol.gen_ai().is_some() && mentions_calls(body) {
        true if has_rules => Err(malformed(scope)),
        true => Ok(Shape::all_as(Role::PastCall, body.len(), None)),
        false => Ok(Shape::default()),
    }
}

/// Whether a reply or an event that no reader has claimed is a model's answer, and so may hold a call.
pub fn may_hide_calls(scope: &Scope, body: &Body<'_>) -> bool {
    let has_words = || match body {
        Body::Json(document) => {
            !document.root().get("error").is_set() && document.nodes.iter().any(|node| node.kind == Kind::String)
        }
        Body::Other(..) => !body.source().trim_ascii().is_empty(),
    };
    scope.request.is_answered && scope.request.expects_answer && has_words()
}

/// The rule that a call in the reply could break.
fn restriction(scope: &Scope) -> Option<&Origin> {
    scope.engine.plan.tools.restriction().filter(|_| scope.request.offers_tools)
}

fn answer_guards(scope: &Scope) -> Selection {
    Selection::new(scope, Direction::Inbound, Role::Call, Party::FromModel)
}

/// Whether [`unknown_format`] would fail.
pub fn refuses_unknown_format(scope: &Scope) -> bool {
    restriction(scope).is_some_and(|rule| rule.enforced) || answer_guards(scope).refuses_unscanned(scope)
}

/// Marks a model's answer that no reader knows. Fails if a call in it could get past a rule.
pub fn unknown_format(scope: &Scope) -> Result<(), Stop> {
    answer_guards(scope).mark(scope, Unscanned::UnknownFormat)?;
    let Some(origin) = restriction(scope) else { return Ok(()) };
    let reason = "the request offers tools, and the reply is in a format that tool rules can't read";
    let stop = scope
        .log
        .stop(Finding { rule: "unknown-format".into(), ..Finding::by(Check::Tools, origin, reason) }.at("reply"));
    if stop.enforced { Err(stop) } else { Ok(()) }
}

/// Looks for calls in a model's answer that streams as plain text or bytes, in which a client may still find events.
#[derive(Default)]
pub struct CallAlarm {
    tail: Vec<u8>,
}

impl CallAlarm {
    /// Fails on the chunk that completes a call's first word, so the call never reaches the agent whole.
    pub fn check(&mut self, scope: &Scope, chunk: &[u8]) -> Result<(), Stop> {
        if !scope.engine.plan.tools.is_enforced() {
            return Ok(());
        }
        // Zeros are left out here already, so that no run of them pushes a word out of the tail.
        let window: Vec<u8> = self.tail.iter().chain(chunk).copied().filter(|&byte| byte != 0).collect();
        self.tail = window[window.len().saturating_sub(LONGEST_SPELLING)..].into();
        if mentions_calls(&window) { Err(malformed(scope)) } else { Ok(()) }
    }
}

/// Looks for calls and prompts in a request that is too large to hold, where the policy has to read those as such.
#[derive(Default)]
pub struct RequestAlarm {
    /// What the start said: whether it may be JSON, and whether that is a file with an object on each line.
    start: Option<(bool, bool)>,
    tail: Vec<u8>,
    heard: Vec<&'static str>,
}

impl RequestAlarm {
    pub fn hears_call(&mut self, scope: &Scope, round: &[u8]) -> bool {
        let (plan, takes_batches) = (&scope.engine.plan, scope.request.endpoint.takes_files);
        let (may_be_json, is_lines) = *self.start.get_or_insert_with(|| {
            let is_wide = round.iter().take(4).any(|byte| *byte == 0);
            (takes_batches || is_wide || opens_loosely(round) != Some(false), is_lines(round) && !takes_batches)
        });
        let needs_parts = |guard: &PlannedGuard| {
            (guard.origin.enforced && guard.action != GuardAction::Warn)
                && (reads_parts(guard) && !guard.phases.contains(Phase::Request))
        };
        if !may_be_json || !(plan.tools.is_enforced() || !plan.models.is_empty() || plan.guards.iter().any(needs_parts))
        {
            return false;
        }
        let window: Vec<u8> = self.tail.iter().chain(round).copied().filter(|&byte| byte != 0).collect();
        self.tail = window[window.len().saturating_sub(LONGEST_SPELLING)..].into();
        let mut text = Vec::new();
        unescape_into(&window, &mut text);
        text.make_ascii_lowercase();
        let mut pairs = RPC_WORDS.iter().chain(PROMPT_KEYS.iter().filter(|_| !is_lines));
        for word in pairs.clone().flatten() {
            if !self.heard.contains(word) && has(&text, word) {
                self.heard.push(word);
            }
        }
        pairs.any(|pair| pair.iter().all(|word| self.heard.contains(word)))
    }
}
