//! Conversations of whole messages: a stdio MCP server, or a WebSocket.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use outrider_policy::Locality;
use parking_lot::Mutex;

use super::driver::drive;
use super::whole;
use crate::body::framing::{Frame, Framing};
use crate::body::sniff::Media;
use crate::protocol::{Endpoint, Service, lane_of, mcp};
use crate::rules::egress;
use crate::scope::{Direction, Request, Scope, Wire};
use crate::state::conversation::Conversation;
use crate::step::Stop;
use crate::stream::Events;
use crate::{Denial, Destination, Engine, Finding, Protocol, Report};

/// With more lanes than this, those in which nothing waits are forgotten.
const MAX_LANES: usize = 256;

/// A conversation of whole messages. It outlives engine swaps.
pub struct Session {
    wire: Wire,
    destination: Destination,
    locality: Option<Locality>,
    /// What each message starts from.
    request: Request,
    /// One socket may carry several replies at once, each under a name. Messages with none are in lane 0.
    lanes: Mutex<HashMap<u64, Lane>>,
}

/// One conversation with a model.
#[derive(Default)]
struct Lane {
    conversation: Conversation,
    asks_model: bool,
    /// The model's events that wait. They are taken out while a message is judged.
    events: Option<Box<Events>>,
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
    fn new(wire: Wire, destination: Destination, protocol: Protocol) -> Self {
        let mut request = Request { protocol, is_session: true, ..Request::default() };
        request.rpc.open_requests = Some(Arc::default());
        Self {
            wire,
            destination,
            locality: None,
            request,
            lanes: Mutex::new([(0, Lane::default())].into_iter().collect()),
        }
    }

    /// The WebSocket that an exchange has become.
    pub(super) fn upgraded(scope: &Scope) -> Self {
        let mut session = Self::new(Wire::Network, scope.destination.clone(), Protocol::WebSocket);
        let is_live = scope.request.endpoint.service == Service::Live;
        session.request.endpoint = if is_live { scope.request.endpoint.clone() } else { Endpoint::default() };
        (session.request.line, session.locality) =
            (scope.request.line.clone(), scope.log.locality().or(Some(Locality::Public)));
        session
            .lanes
            .get_mut()
            .insert(0, Lane { conversation: scope.conversation.successor(), asks_model: is_live, events: None });
        session
    }

    /// `server` is the name that the `hosts` of tool rules and guards are matched against.
    pub fn stdio(server: &str) -> Self {
        Self::new(Wire::Stdio, Destination { host: server.into(), port: 0, tls: false }, Protocol::Mcp)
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
        self.lanes.lock().values().filter_map(|lane| lane.events.as_deref()).map(Events::held).sum()
    }

    fn is_stdio(&self) -> bool {
        self.wire != Wire::Network
    }

    /// A message's lane. Only the agent `opens` one.
    fn lane_of(&self, engine: &Engine, message: &[u8], opens: bool) -> u64 {
        let Some(key) = (!self.is_stdio()).then(|| lane_of(message)).flatten().map(|name| engine.memory.key(name))
        else {
            return 0;
        };
        let lanes = &mut *self.lanes.lock();
        if opens && lanes.len() >= MAX_LANES {
            lanes.retain(|key, lane| *key == 0 || lane.events.as_deref().is_some_and(|events| events.held() > 0));
        }
        if opens && !lanes.contains_key(&key) {
            let conversation = lanes.get(&0).map(|first| first.conversation.successor()).unwrap_or_default();
            lanes.insert(key, Lane { conversation, ..Lane::default() });
        }
        if lanes.contains_key(&key) { key } else { 0 }
    }

    fn scope(&self, engine: &Arc<Engine>, lane: u64) -> Scope {
        let (mut scope, lanes) = (Scope::new(engine, self.wire, self.destination.clone()), &mut *self.lanes.lock());
        let lane = lanes.entry(lane).or_default();
        (scope.request, scope.conversation) =
            (Request { asks_model: lane.asks_model, ..self.request.clone() }, lane.conversation.clone());
        scope
            .log
            .describe(|report| (report.protocol, report.conversation) = (self.request.protocol, lane.conversation.id));
        // Nothing has been found yet that the address could refuse.
        self.locality.into_iter().for_each(|locality| drop(scope.log.resolved(locality)));
        scope
    }
}

impl MessageKind {
    fn media(self) -> Media {
        if self == Self::Text { Media::Text } else { Media::Binary }
    }
}

/// The JSON-RPC errors for a message that was refused before it could be read.
fn refusal(scope: &Scope, message: &[u8], finding: &Finding) -> Option<Bytes> {
    let caller = scope.request.rpc.caller.clone().or_else(|| mcp::caller_of(message))?;
    caller.refuse_all(finding, scope.id).map(Bytes::from)
}

impl Engine {
    /// Judges one message from the agent on a session. Messages of one session may be judged concurrently.
    pub async fn outbound_message(self: &Arc<Self>, session: &Session, message: Bytes, kind: MessageKind) -> Judged {
        let lane = session.lane_of(self, &message, true);
        let (mut scope, mut judged) = (session.scope(self, lane), Judged::default());
        let refused =
            egress::check_lockdown(&scope).and_then(|()| egress::count(&scope, Direction::Outbound, message.len()));
        match whole::outbound(&mut scope, &kind.media(), &message, refused.err()).await {
            Ok(sent) => {
                if let Some(key) = scope.request.supplies {
                    self.memory.owed_outputs.lock().remove(&key);
                }
                let lanes = &mut *session.lanes.lock();
                let lane = lanes.entry(lane).or_default();
                (lane.asks_model, lane.conversation) = (scope.request.asks_model, scope.conversation.clone());
                if !sent.answer.as_ref().is_some_and(|answer| answer.complete) {
                    judged.forward.push(sent.rewritten.map_or(message, Bytes::from));
                }
                judged.reply = sent.answer.and_then(|answer| answer.json).map(Bytes::from);
            }
            Err(finding) if session.is_stdio() => {
                scope.request.rpc.caller.take_if(|caller| caller.requests.is_empty());
                judged.reply =
                    refusal(&scope, &message, &finding).or_else(|| refusal(&scope, br#"{"id":null}"#, &finding));
            }
            Err(finding) => judged.close = Some(Denial::new(&scope, &finding)),
        }
        Judged { report: scope.take_report(self, true), ..judged }
    }

    /// Judges one message for the agent on a session.
    pub async fn inbound_message(self: &Arc<Self>, session: &Session, message: Bytes, kind: MessageKind) -> Judged {
        let lane = session.lane_of(self, &message, false);
        let (mut scope, mut judged) = (session.scope(self, lane), Judged::default());
        match receive(&mut scope, session, lane, message.clone(), kind, &mut judged.forward).await {
            Ok(()) => {}
            Err(finding) if session.is_stdio() => judged.forward.extend(refusal(&scope, &message, &finding)),
            Err(finding) => judged.close = Some(Denial::new(&scope, &finding)),
        }
        Judged { report: scope.take_report(self, true), ..judged }
    }
}

async fn receive(
    scope: &mut Scope,
    session: &Session,
    lane: u64,
    message: Bytes,
    kind: MessageKind,
    out: &mut Vec<Bytes>,
) -> Result<(), Stop> {
    egress::count(scope, Direction::Inbound, message.len())?;
    if session.is_stdio() || kind == MessageKind::Binary {
        let rewritten = whole::inbound(scope, &kind.media(), &message).await?;
        out.push(rewritten.map_or(message, Bytes::from));
        return Ok(());
    }
    let mut events = session
        .lanes
        .lock()
        .entry(lane)
        .or_default()
        .events
        .take()
        .unwrap_or_else(|| Box::new(Events::new(Framing::Messages)));
    events.reselect(scope);
    events.push(Frame::message(message));
    drive(scope, |scope| events.run(scope, out)).await?;
    session.lanes.lock().entry(lane).or_default().events = Some(events);
    Ok(())
}
