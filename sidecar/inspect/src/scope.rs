//! What a step of inspection works with. Each exchange, stream and message owns one, so the core takes no lock for it.

use std::ops::Deref;
use std::sync::Arc;

use outrider_policy::GitService;

use crate::git::Commands;
use crate::log::Log;
use crate::protocol::mcp::Rpc;
use crate::protocol::{Api, Endpoint};
use crate::state::conversation::Conversation;
use crate::step::{Answer, Stop};
use crate::{DecisionId, Destination, Engine, Finding, Protocol, Report};

/// What a finding takes on its way to being an edit, with the slack of the lists that hold it.
pub const FINDING_BYTES: usize = 320;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    Network,
    Stdio,
    /// Stdio with the agent at both ends, which also picks the server's name.
    Relayed,
    /// Text with no destination.
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Outbound,
    Inbound,
}

/// The far end of one decision, which both directions share.
pub struct Peer {
    pub id: DecisionId,
    pub wire: Wire,
    pub destination: Destination,
    /// None for plain text, and for a host that is no valid name or address.
    pub target: Option<outrider_policy::Destination>,
    pub log: Log,
}

/// What the agent has asked for, by which the reply is read.
#[derive(Clone, Default)]
pub struct Request {
    /// As they came. None for what is not HTTP.
    pub line: Option<(http::Method, http::Uri)>,
    /// Each message travels alone, on stdio or on the WebSocket that the request has opened.
    pub is_session: bool,
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    /// Only then is a reply a model's own: any page can take that shape.
    pub asks_model: bool,
    /// The reply has begun, and its client will read it as a model's answer. An error page may speak of calls harmlessly.
    pub is_answered: bool,
    /// The reply should be a model's answer, and should be in a format that we know.
    pub expects_answer: bool,
    pub offers_tools: bool,
    /// It asks a model for a stream, so the reply may be one whatever its label.
    pub asks_for_stream: bool,
    /// A signature covers it, so it is changed only where a guard must.
    pub is_signed: bool,
    /// We asked for the event that reports the usage, and the agent did not.
    pub hides_usage: bool,
    /// The name under which the provider stores the turn, once the reply has given it.
    pub turn: Vec<u8>,
    /// The owed outputs that the request supplies, and that a stored conversation takes only once.
    pub supplies: Option<u64>,
    pub rpc: Rpc,
    pub git: Option<GitService>,
    /// What a push asks for, once that has been read.
    pub pushed: Option<Arc<Commands>>,
}

#[derive(Clone)]
pub struct Scope {
    pub engine: Arc<Engine>,
    pub peer: Arc<Peer>,
    pub request: Request,
    pub conversation: Conversation,
    /// The memory that judging the message at hand takes beside the message: node lists and decoded copies. A few
    /// kilobytes of gzip can ask for hundreds of megabytes of those.
    pub reserved: usize,
    /// What the process could still take when the core last began to run, or reserved. Nothing else has run since.
    spare: usize,
    /// The driver's answer to the last question.
    pub answer: Option<Answer>,
    pub outages: Vec<crate::scan::Outage>,
}

impl Deref for Scope {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.peer
    }
}

impl Peer {
    pub fn host(&self) -> Option<&outrider_policy::Host> {
        self.target.as_ref().map(|target| &target.host)
    }

    /// Takes what has been recorded. Unless it is the `last`, what describes the exchange stays for a later report.
    pub fn take_report(&self, engine: &Engine, last: bool) -> Report {
        self.label(engine, self.log.take(last))
    }

    pub fn label(&self, engine: &Engine, report: Report) -> Report {
        let mut destination = self.destination.clone();
        if self.log.hides_host() {
            let domain = destination.host.rmatch_indices('.').nth(1).map_or("", |(at, _)| &destination.host[at..]);
            destination.host = format!("<REDACTED>{}", engine.redact(domain));
        }
        Report { id: self.id, policy_digest: engine.plan.digest.clone(), destination, ..report }
    }
}

impl Request {
    pub fn path(&self) -> &str {
        self.line.as_ref().map_or("", |(_, uri)| uri.path())
    }

    /// The path and the query.
    pub fn target(&self) -> &str {
        self.line.as_ref().map_or("", |(_, uri)| uri.path_and_query().map_or("/", |target| target.as_str()))
    }

    /// Whether the reply is git's list of refs or its report on a push: text, though it is labelled as none.
    pub fn gets_git_lines(&self) -> bool {
        matches!(self.git, Some(GitService::Advertise | GitService::Push))
    }

    pub fn is(&self, method: http::Method) -> bool {
        self.line.as_ref().is_some_and(|(own, _)| *own == method)
    }

    pub fn api(&self) -> Option<Api> {
        self.protocol.api()
    }

    /// Whether it is to a model or an MCP server, whose reply is judged as such whatever its head claims.
    pub fn is_understood(&self) -> bool {
        self.protocol == Protocol::Mcp || self.api().is_some() || self.rpc.caller.is_some()
    }
}

impl Scope {
    pub fn new(engine: &Arc<Engine>, wire: Wire, destination: Destination) -> Self {
        let host = match wire {
            Wire::Network => outrider_policy::Host::parse(&destination.host).ok(),
            Wire::Stdio | Wire::Relayed => Some(outrider_policy::Host::Name(destination.host.to_lowercase())),
            Wire::Text => None,
        };
        let target = host.map(|host| outrider_policy::Destination { host, port: destination.port });
        let peer = Arc::new(Peer { id: engine.memory.decision_id(), wire, destination, target, log: Log::default() });
        let (request, conversation) = Default::default();
        let spare = engine.host.spare_memory(0);
        Self {
            engine: engine.clone(),
            peer,
            request,
            conversation,
            reserved: 0,
            spare,
            answer: None,
            outages: Vec::new(),
        }
    }

    pub fn set_protocol(&mut self, protocol: Protocol) {
        if std::mem::replace(&mut self.request.protocol, protocol) != protocol {
            self.log.describe(|report| report.protocol = protocol);
        }
    }

    /// Call it when other work may have run.
    pub fn refresh_room(&mut self) {
        self.spare = self.engine.host.spare_memory(0);
    }

    fn work_left(&self) -> usize {
        self.engine.memory.max_work.saturating_sub(self.reserved)
    }

    /// How much more memory the message may take.
    pub fn room(&self) -> usize {
        self.room_with(0)
    }

    /// Likewise, with the `held` bytes of it that the process has taken already.
    pub fn room_with(&self, held: usize) -> usize {
        self.work_left().min(self.spare.saturating_add(held))
    }

    /// Names the limit that leaves the message too little [`Self::room`].
    pub fn over_work_limit(&self) -> Finding {
        if self.spare < self.work_left() { Finding::out_of_memory() } else { self.too_much_work() }
    }

    fn too_much_work(&self) -> Finding {
        let what = "the memory that it takes to judge the message";
        let mut finding = Finding::over_limit("max-work-bytes", what, self.engine.memory.max_work);
        finding.reason += ", which a larger size of the pod does";
        finding
    }

    /// Call it before taking the memory.
    pub fn check_room(&self, bytes: usize) -> Result<(), Stop> {
        self.check_room_with(bytes, 0)
    }

    /// Likewise, where `held` of those bytes have been taken already.
    pub fn check_room_with(&self, bytes: usize, held: usize) -> Result<(), Stop> {
        if bytes > self.work_left() { Err(self.log.stop(self.too_much_work())) } else { self.check_spare(bytes - held) }
    }

    /// Likewise for a worst case, which the process must have room for but which the message is not charged.
    pub fn check_spare(&self, bytes: usize) -> Result<(), Stop> {
        if bytes > self.spare { Err(self.log.stop(Finding::out_of_memory())) } else { Ok(()) }
    }

    /// Counts memory that has been taken, and stays until the message has been judged.
    pub fn reserve(&mut self, bytes: usize) -> Result<(), Stop> {
        self.spare = self.engine.host.spare_memory(bytes);
        if bytes > self.work_left() {
            return Err(self.log.stop(self.too_much_work()));
        }
        self.reserved += bytes;
        Ok(())
    }
}
