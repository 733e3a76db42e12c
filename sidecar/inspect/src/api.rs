//! Signatures only; each part moves to its own file.
#![allow(unused_variables, clippy::todo, clippy::unused_async)]

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, request, response};
use outrider_policy::{Phase, Plan};

use crate::*;

/// What outlives an engine swap: the vault, calls already judged, pending MCP ids and remembered verdicts.
pub struct Memory;

impl Memory {
    /// `seed` is random for each process; decision ids come from it.
    pub fn new(seed: u64) -> Self { Self }
    /// A fresh id, for a record that no exchange stands behind.
    pub fn decision_id(&self) -> DecisionId { todo!() }
}

/// The values of Secrets. `Debug` prints no value.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretValues {
    /// By Secret name, then key: those that policies name in `secretRefs` or `brokeredCredentials`.
    pub named: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    /// Likewise, every Secret that the pod's own containers use, for `fromPod`.
    pub pod: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
}

/// All that an [`Engine`] is built from.
pub struct EngineInputs {
    pub plan: Plan,
    pub secrets: SecretValues,
    /// By index into the plan's guards. A `wasm` guard with no entry fails on each call.
    pub custom_guards: BTreeMap<usize, Arc<dyn CustomGuard>>,
    pub limits: Limits,
    /// Keys the placeholders. Keep it across restarts.
    pub placeholder_key: [u8; 32],
    pub memory: Arc<Memory>,
    pub host: Arc<dyn Host>,
}

/// Why an [`Engine`] could not be built.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct EngineError(pub String);

/// A Secret's value that is not guarded or brokered, though a policy asks for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretNotice {
    Missing { secret: String, key: Option<String> },
    TooShort { secret: String, key: String },
}

/// One immutable policy, ready to judge traffic. Swap it whole when the policy or a secret changes.
pub struct Engine;

impl Engine {
    pub fn new(inputs: EngineInputs) -> Result<Arc<Self>, EngineError> { todo!() }
    pub fn plan(&self) -> &Plan { todo!() }
    pub fn limits(&self) -> &Limits { todo!() }
    /// Secrets that are missing or too short to be safe; report them in status and in the log.
    pub fn secret_notices(&self) -> &[SecretNotice] { todo!() }

    /// Starts one connection's or one request's inspection.
    pub fn exchange(self: &Arc<Self>, destination: Destination) -> Exchange { todo!() }

    /// Whether an open connection may stay under this (new) engine. No guard runs, nobody is asked and nothing is
    /// counted. `Err` holds the report of the cut.
    pub fn may_stay(self: &Arc<Self>, destination: &Destination, passage: Passage) -> Result<(), Box<Report>> { todo!() }

    /// Judges a name that the agent looks up, before any query: the egress rules, then secrets in its labels.
    /// Resolve it unless the report's verdict is `Block`.
    pub fn dns_name(self: &Arc<Self>, name: &str) -> Report { todo!() }

    /// Judges one message from the agent on a session. Messages of one session may be judged concurrently.
    pub async fn outbound_message(self: &Arc<Self>, session: &Session, message: Bytes, kind: MessageKind) -> Judged { todo!() }
    /// Judges one message for the agent on a session.
    pub async fn inbound_message(self: &Arc<Self>, session: &Session, message: Bytes, kind: MessageKind) -> Judged { todo!() }

    /// Judges plain text, for `outrider scan`. With no phase, every guard runs.
    pub async fn scan_text(self: &Arc<Self>, phase: Option<Phase>, text: &[u8]) -> TextScan { todo!() }
}

/// How an allowed connection is carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// End TLS and inspect each request.
    Inspect,
    /// Pass the bytes unscanned.
    HostOnly,
}

/// How a reply's body is to be fed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyMode {
    /// No guard, rule or placeholder applies: pass it on as it is, still compressed.
    Pass,
    /// Hold it and call [`Exchange::response_body`]. If it outgrows the hold limit, use a stream instead.
    Whole,
    /// Use [`Exchange::response_stream`]. Its length may change.
    Stream,
    /// Binary or Range: use [`Exchange::response_stream`]. The bytes are never changed, so `Content-Length` stays.
    Watch,
}

/// One connection or one request with its reply.
///
/// For a connection: `connection`, `address` if it is dialled, `finish`.
/// For a request: `request_head`, then `request_body` or `request_stream`, `address` on dialling, `response_head`,
/// then `response_body` or `response_stream`, and `finish` in every case, also after a denial or a dropped future.
/// Bodies are decompressed, and one that comes back with the same pointer and length is untouched.
pub struct Exchange;

impl Exchange {
    pub fn id(&self) -> DecisionId { todo!() }
    /// Judges host and port before any DNS query: Lockdown, egress rules, secrets in the name, custom guards.
    /// Call it once for each connection. A destination that only some methods or paths may reach passes here.
    pub async fn connection(&mut self) -> Result<Passage, Denial> { todo!() }
    /// Judges an address that is about to be dialled, or that a pooled connection has.
    pub fn address(&self, address: IpAddr) -> Result<(), Denial> { todo!() }
    /// Judges host, method, URL and headers under the egress rules and the guards. May rewrite URL and headers.
    pub async fn request_head(&mut self, head: &mut request::Parts) -> Result<(), Denial> { todo!() }
    /// Judges the whole body (call it for an empty one too), then puts brokered credentials into the headers.
    /// Updates `Content-Length`, if there is one, when the body changes.
    pub async fn request_body(&mut self, head: &mut request::Parts, body: Bytes) -> Result<Bytes, Denial> { todo!() }
    /// Instead of `request_body`, for a body that can't be held (gRPC). Also brokers. The bytes never change:
    /// a finding that asks for a rewrite cuts the stream.
    pub fn request_stream(&mut self, head: &mut request::Parts) -> Result<BodyStream, Denial> { todo!() }
    /// Judges the reply's headers, scrubs brokered values from them, and says how to feed the body.
    pub fn response_head(&mut self, head: &mut response::Parts) -> Result<BodyMode, Denial> { todo!() }
    /// Judges a whole reply. Updates `Content-Length`, if there is one, when the body changes.
    pub async fn response_body(&mut self, head: &mut response::Parts, body: Bytes) -> Result<Bytes, Denial> { todo!() }
    /// Starts inspecting the reply piece by piece. Its findings go to this exchange's report.
    pub fn response_stream(&mut self) -> BodyStream { todo!() }
    /// Judges trailers, and scrubs brokered values from a reply's.
    pub fn request_trailers(&self, trailers: &mut HeaderMap) -> Result<(), Denial> { todo!() }
    pub fn response_trailers(&self, trailers: &mut HeaderMap) -> Result<(), Denial> { todo!() }
    /// Records a refusal of the caller's own (413, 415, SNI and Host disagree, ...) and shapes it for the client.
    /// `rule` is the setting or a short code; `check` is usually `Limit` or `Protocol`.
    pub fn refuse(&self, status: StatusCode, check: Check, rule: &str, reason: &str) -> Denial { todo!() }
    /// Notes something that passed without full inspection.
    pub fn note_unscanned(&self, what: Unscanned) { todo!() }
    /// The session for the messages after a WebSocket upgrade.
    pub fn websocket(&self) -> Session { todo!() }
    /// The findings and tool calls since the last call, if there are any, so that a long stream is audited as it goes.
    pub fn interim_report(&self) -> Option<Report> { todo!() }
    /// The report, with all that no interim report has had.
    pub fn finish(self) -> Report { todo!() }
}

/// One direction of a body, inspected piece by piece. It borrows nothing, so both directions can run at once.
pub struct BodyStream;

impl BodyStream {
    /// Takes the next bytes, and gives what may be sent now (perhaps nothing). It waits only for approvals, pins and
    /// custom guards.
    pub async fn push(&mut self, chunk: Bytes) -> Result<Bytes, Box<Cut>> { todo!() }
    /// The body has ended: gives what was held back.
    pub async fn end(&mut self) -> Result<Bytes, Box<Cut>> { todo!() }
    /// Judges the rest under a newer engine.
    pub fn adopt(&mut self, engine: &Arc<Engine>) { todo!() }
    /// Bytes held back now, for the memory budget.
    pub fn held(&self) -> usize { todo!() }
}

/// A conversation of whole messages: a stdio MCP server, or a WebSocket. It outlives engine swaps.
pub struct Session;

impl Session {
    /// `server` is the name that the `hosts` of tool rules and guards are matched against.
    pub fn stdio(server: &str) -> Self { todo!() }
    pub fn destination(&self) -> &Destination { todo!() }
}

/// A stdio line (without its newline) is `Text`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    Text,
    /// Never rewritten.
    Binary,
}

/// What to do about one message of a session.
#[derive(Debug)]
pub struct Judged {
    /// Send these on, in order: usually the one message, sometimes none or (after holding back) several.
    pub forward: Vec<Bytes>,
    /// Send this back to whoever sent the message: a JSON-RPC denial.
    pub reply: Option<Bytes>,
    /// Close the session (WebSocket status 1008): the denial has no form in its protocol. Never set for stdio.
    pub close: Option<Denial>,
    pub report: Report,
}

/// The outcome of [`Engine::scan_text`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextScan {
    pub verdict: Verdict,
    /// In order of position.
    pub findings: Vec<TextFinding>,
    /// The text with its edits, when the verdict is `Rewrite`.
    pub rewritten: Option<Vec<u8>>,
}

/// A finding in plain text; offsets are bytes of the original.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct TextFinding {
    pub guard: String,
    pub rule: String,
    pub start: usize,
    pub end: usize,
    #[serde(skip)]
    pub verdict: Verdict,
    #[serde(skip)]
    pub fingerprint: Option<String>,
    #[serde(skip)]
    pub reason: String,
}
