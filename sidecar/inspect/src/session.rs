//! Conversations of whole messages: a stdio MCP server, or a WebSocket.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::content::sniff::Media;
use crate::denial::explain;
use crate::exchange::Line;
use crate::mcp::{self, Conversation, Hints};
use crate::message::{Sending, inbound, outbound};
use crate::scope::{Cx, Direction, Scope, Stop, Wire};
use crate::stream::{Events, Frame, Framing};
use crate::{Denial, Destination, Engine, Finding, Protocol, Report};

/// A conversation of whole messages. It outlives engine swaps.
pub struct Session {
    wire: Wire,
    destination: Destination,
    /// The request that opened a WebSocket.
    line: Option<Line>,
    conversation: Arc<Mutex<Conversation>>,
    /// A model's events that wait on a WebSocket. It is taken out while a message is judged.
    events: Mutex<Option<Events>>,
    asked_model: AtomicBool,
}

/// A stdio line (without its newline) is `Text`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    Text,
    /// Never rewritten, unless it is JSON.
    Binary,
}

/// What to do about one message of a session.
#[derive(Debug, Default)]
pub struct Judged {
    /// Send these on, in order: usually the one message, sometimes none or (after holding back) several.
    pub forward: Vec<Bytes>,
    /// Send this back to whoever sent the message: a JSON-RPC denial.
    pub reply: Option<Bytes>,
    /// Close the session (WebSocket status 1008): the denial has no form in its protocol. Never set for stdio.
    pub close: Option<Denial>,
    pub report: Report,
}

impl Session {
    pub(crate) fn new(wire: Wire, destination: Destination, line: Option<Line>) -> Self {
        let asked_model = AtomicBool::new(line.as_ref().is_some_and(|line| line.uri.path().ends_with("/realtime")));
        Self { wire, destination, line, conversation: Arc::default(), events: Mutex::default(), asked_model }
    }

    /// `server` is the name that the `hosts` of tool rules and guards are matched against.
    pub fn stdio(server: &str) -> Self {
        Self::new(Wire::Stdio, Destination { host: server.into(), port: 0, tls: false }, None)
    }

    /// A stdio session with the agent at both ends, which also picks the server's name. Nothing is restored on it,
    /// and the name earns nothing that a host of that name would get.
    pub fn relayed(server: &str) -> Self {
        Self { wire: Wire::Relayed, ..Self::stdio(server) }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// The bytes of a model's events that are held back now, for the memory budget.
    pub fn held(&self) -> usize {
        self.events.lock().as_ref().map_or(0, Events::held)
    }

    fn is_stdio(&self) -> bool {
        self.wire != Wire::Network
    }

    fn scope(&self, engine: &Engine) -> Scope {
        let mut scope = Scope::new(engine, self.wire, self.destination.clone());
        let state = scope.state.get_mut();
        state.report.protocol = if self.is_stdio() { Protocol::Mcp } else { Protocol::WebSocket };
        state.conversation = Some(self.conversation.clone());
        Cx { engine, scope: &scope }.set_asked_model(self.asked_model.load(Ordering::Relaxed));
        scope
    }
}

impl MessageKind {
    fn media(self) -> Media {
        if self == Self::Text { Media::Text } else { Media::Binary }
    }
}

/// The JSON-RPC errors for a message that was refused before it could be read.
fn refusal(cx: Cx<'_>, message: &[u8], finding: &Finding) -> Option<Bytes> {
    let caller = cx.scope.state.lock().caller.take().or_else(|| mcp::caller_of(message))?;
    caller.answer_all(&explain(finding, Some(cx.scope.id)), cx.scope.id).map(Bytes::from)
}

impl Engine {
    /// Judges one message from the agent on a session. Messages of one session may be judged concurrently.
    pub async fn outbound_message(self: &Arc<Self>, session: &Session, message: Bytes, kind: MessageKind) -> Judged {
        let scope = session.scope(self);
        let (cx, mut judged) = (Cx { engine: self, scope: &scope }, Judged::default());
        let refused = cx
            .check_lockdown()
            .and_then(|()| cx.count(Direction::Outbound, session.line.as_ref(), message.len()))
            .err();
        let mcp = Hints { refusal: refused.as_deref(), ..Hints::default() };
        let sending = Sending { media: &kind.media(), protocol: cx.report(|report| report.protocol), mcp };
        match outbound(cx, sending, &message).await {
            Ok(sent) => {
                session.asked_model.store(cx.asked_model(), Ordering::Relaxed);
                if !sent.answer.as_ref().is_some_and(|answer| answer.complete) {
                    judged.forward.push(sent.rewritten.map_or(message, Bytes::from));
                }
                judged.reply = sent.answer.and_then(|answer| answer.json).map(Bytes::from);
            }
            Err(finding) if session.is_stdio() => {
                let unread = || refusal(cx, br#"{"id":null}"#, &finding);
                judged.reply = refusal(cx, &message, &finding).or_else(unread);
            }
            Err(finding) => judged.close = Some(cx.deny(&finding)),
        }
        Judged { report: scope.take_report(self, true), ..judged }
    }

    /// Judges one message for the agent on a session.
    pub async fn inbound_message(self: &Arc<Self>, session: &Session, message: Bytes, kind: MessageKind) -> Judged {
        let scope = session.scope(self);
        let (cx, mut judged) = (Cx { engine: self, scope: &scope }, Judged::default());
        match receive(cx, session, message.clone(), kind, &mut judged.forward).await {
            Ok(()) => {}
            Err(finding) if session.is_stdio() => judged.forward.extend(refusal(cx, &message, &finding)),
            Err(finding) => judged.close = Some(cx.deny(&finding)),
        }
        Judged { report: scope.take_report(self, true), ..judged }
    }
}

async fn receive(
    cx: Cx<'_>,
    session: &Session,
    message: Bytes,
    kind: MessageKind,
    out: &mut Vec<Bytes>,
) -> Result<(), Stop> {
    cx.count(Direction::Inbound, None, message.len())?;
    if session.is_stdio() || kind == MessageKind::Binary {
        let rewritten = inbound(cx, &kind.media(), &message).await?;
        out.push(rewritten.map_or(message, Bytes::from));
        return Ok(());
    }
    let mut events = session.events.lock().take().unwrap_or_else(|| Events::new(Framing::Messages));
    events.reselect(cx);
    let outcome = Box::pin(events.push(cx, Frame::message(message), out)).await;
    *session.events.lock() = Some(events);
    outcome
}
