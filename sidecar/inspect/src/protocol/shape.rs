//! What the parts of a message are for, and how each is refused without breaking the rest.

use std::{borrow::Cow, ops::Range};

use outrider_policy::Phases;
use smallvec::SmallVec;

use super::Api;
use super::citations::Note;
use super::delta::Delta;
use crate::Phase;
use crate::body::Body;
use crate::edit::{Edit, splice};
use crate::json::{NodeId, Value, unescape_into};
use crate::limits::MAX_PARTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Whatever has no role of its own.
    Other,
    /// A tool's definition.
    Definition,
    /// What an MCP server tells the model about itself.
    Instructions,
    /// The arguments of a call that has yet to run.
    Call,
    /// The arguments of a call in resent history, or of one that the provider ran itself.
    PastCall,
    Result,
    /// What the user says to a model.
    User,
    /// What a model says to the user.
    Answer,
    /// Signed reasoning, which must return to the provider as it was issued.
    Thinking,
    /// A request to a model that can't be parsed, any of which may be a definition, a call or a result.
    Unparsed,
    /// A piece of something longer, which the stream judges as a whole.
    Streamed,
}

impl Role {
    pub const COUNT: usize = Self::Streamed as usize + 1;

    pub fn phase(self) -> Option<Phase> {
        match self {
            Self::Definition | Self::Instructions => Some(Phase::ToolList),
            Self::Call | Self::PastCall => Some(Phase::ToolCall),
            Self::Result | Self::Unparsed => Some(Phase::ToolResult),
            Self::Other | Self::User | Self::Answer | Self::Thinking | Self::Streamed => None,
        }
    }

    /// Whether one of a guard's phases for parts covers it.
    pub fn is_in(self, phases: Phases) -> bool {
        let own: &[Phase] = match self {
            Self::User => &[Phase::UserMessage],
            Self::Unparsed => &[Phase::ToolList, Phase::ToolCall, Phase::ToolResult, Phase::UserMessage],
            _ => return self.phase().is_some_and(|phase| phases.contains(phase)),
        };
        phases.intersects(Phases::of(own))
    }
}

/// An element of an array, or the value of an object's member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub container: NodeId,
    pub item: NodeId,
}

impl Slot {
    pub fn new(container: Value<'_>, item: Value<'_>) -> Self {
        Self { container: container.id(), item: item.id() }
    }
}

/// The JSON before and after a string that make it a block of text.
pub type Wrap = (&'static str, &'static str);

pub const TYPED_TEXT: Wrap = (r#"{"type":"text","text":"#, "}");
pub const UNTYPED_TEXT: Wrap = (r#"{"text":"#, "}");

/// What becomes of a part that is refused.
#[derive(Clone, Debug)]
pub enum Form {
    /// It can't go alone: the whole message is denied.
    Whole,
    /// It is the talk of a conversation, in which only the value is replaced. Refusing it would refuse every later turn.
    Talk,
    /// A file in the talk. If it can't be rewritten, it denies the newest turn, and becomes the reason in an earlier one.
    Attachment(Wrap),
    /// Likewise in a list that takes no text, from which it is removed.
    ListedAttachment(Slot),
    Removed(Slot),
    /// Likewise, a tool with which the provider reaches out.
    Hosted(Slot, Reach),
    /// It becomes the reason.
    Text(Wrap),
    /// It becomes an object with the reason, inside a string if it was one.
    Object,
    /// The provider made it, and takes nothing in its place but this JSON.
    Fixed(String),
    Call(Box<CallSite>),
    /// This message of a JSON-RPC body is answered or replaced.
    Rpc(usize),
}

impl Form {
    pub const STRING: Self = Self::Text(("", ""));
}

/// Where a provider goes when it runs a tool.
#[derive(Clone, Debug)]
pub enum Reach {
    /// To the URL in this string.
    Server(NodeId),
    /// To the tool's `allowed_domains`, which may be inside a member of this name; with none, anywhere.
    Web(Option<&'static str>),
    Anywhere,
}

/// Which tool a call is for.
#[derive(Clone, Debug, Default)]
pub struct Callee {
    /// None if the call can't be read.
    pub name: Option<String>,
    /// The namespace or the set of tools that it is in.
    pub prefix: Option<String>,
    /// Names the call, in an API that sends it more than once.
    pub id: Vec<u8>,
    /// The tool takes any text, and not JSON.
    pub takes_text: bool,
}

impl Callee {
    pub fn named(name: Value<'_>) -> Self {
        Self { name: name.string(), ..Self::default() }
    }

    /// The name that rules judge.
    pub fn full_name(&self) -> Option<String> {
        self.name.as_deref().map(|name| qualified(self.prefix.as_deref(), name))
    }
}

/// A prefix counts as clients write it into a name. `functions` is where a tool is that has none.
pub fn qualified(prefix: Option<&str>, name: &str) -> String {
    let prefix =
        prefix.map(|prefix| prefix.trim_end_matches('_')).filter(|prefix| !matches!(*prefix, "" | "functions"));
    prefix.map_or(name.into(), |prefix| format!("{prefix}__{name}"))
}

/// Where a call stands in a whole reply.
#[derive(Clone, Debug)]
pub struct CallSite {
    pub api: Api,
    pub callee: Callee,
    /// The message, and the block or entry in it that is the call.
    pub slot: Slot,
    /// The object that has the call's `name`, and its arguments under `key`.
    pub function: NodeId,
    pub key: &'static str,
}

#[derive(Clone, Debug)]
pub struct Part {
    pub role: Role,
    pub nodes: Range<usize>,
    pub span: Range<usize>,
    pub tool: Option<String>,
    pub form: Form,
    /// The id and the name that tie a call in the history to its result. Either may be missing.
    pub link: Option<(NodeId, NodeId)>,
}

impl Part {
    /// A call's arguments as JSON text with these settled edits made, out of their string if they are in one.
    pub fn arguments<'b>(&self, body: &'b Body<'_>, edits: &[Edit]) -> Cow<'b, [u8]> {
        let Range { start, end } = self.span;
        let raw = &body.source()[start..end];
        let own = edits[edits.partition_point(|edit| edit.start < start)..].iter().take_while(|edit| edit.end <= end);
        let mut own: Vec<_> =
            own.map(|edit| Edit { start: edit.start - start, end: edit.end - start, ..edit.clone() }).collect();
        let edited = if own.is_empty() { Cow::Borrowed(raw) } else { Cow::Owned(splice(raw, &mut own)) };
        match (body, &*edited) {
            (Body::Json(_), [b'"', inner @ .., b'"']) => {
                let mut decoded = Vec::new();
                unescape_into(inner, &mut decoded);
                Cow::Owned(decoded)
            }
            _ => edited,
        }
    }
}

/// Whether a request makes the model call a tool. Frameworks ask for structured output that way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    Free,
    /// Some tool. Frameworks put the one for the final answer last.
    Any,
    Named(String),
}

/// A list of tools that has other entries too, or that can't be left out.
#[derive(Clone, Copy, Debug)]
pub struct ToolList {
    /// It counts as empty when this many entries have gone.
    pub count: usize,
    /// The JSON that then takes its place.
    pub when_empty: Option<&'static str>,
}

/// What the readers make of one message. Its parts don't overlap; what lies between them is ordinary traffic.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// The first API that has claimed it, and the one that is reading it now.
    pub api: Option<Api>,
    pub(super) reader: Api,
    pub is_rpc: bool,
    /// A model will read it.
    pub is_prompt: bool,
    /// It holds several requests, whose replies come later.
    pub is_batch: bool,
    pub parts: Vec<Part>,
    /// A text, a value that says something about it, and what.
    pub notes: Vec<(NodeId, NodeId, Note)>,
    pub deltas: SmallVec<[Delta; 2]>,
    /// Tokens that the other end must get back unchanged, such as ids and cursors.
    pub opaque: SmallVec<[usize; 4]>,
    /// When the node is removed or left empty, the slot is removed too.
    pub ties: Vec<(NodeId, Slot)>,
    pub tool_lists: Vec<(NodeId, ToolList)>,
    /// The strings in tools' results that the provider decodes as files.
    pub files: Vec<usize>,
    /// The nodes that have come since the model last spoke, if it has.
    pub newest: Option<Range<usize>>,
    pub choice: ToolChoice,
    pub history: super::stored::History,
    pub usage: crate::rules::models::Usage,
    /// The event has nothing but that.
    pub is_only_usage: bool,
}

impl Shape {
    /// All of some content that is no JSON document, as one part.
    pub fn all_as(role: Role, length: usize, tool: Option<String>) -> Self {
        let part = Part { role, nodes: 0..1, span: 0..length, tool, form: Form::Whole, link: None };
        Self { parts: vec![part], ..Self::default() }
    }

    pub fn is_model(&self) -> bool {
        self.api.is_some()
    }

    pub fn has(&self, role: Role) -> bool {
        self.parts.iter().any(|part| part.role == role)
    }

    /// Says that the message is one of the API that is reading it.
    pub fn claim(&mut self) {
        self.api.get_or_insert(self.reader);
    }

    /// A call with no arguments is a part too, since rules must judge it. The list ends one past its limit, and the
    /// scan then refuses the message.
    pub fn add(&mut self, role: Role, value: Value<'_>, tool: Option<String>, form: Form) -> Option<&mut Part> {
        if !(value.exists() || role == Role::Call) || self.parts.len() > MAX_PARTS {
            return None;
        }
        self.parts.push(Part { role, nodes: value.nodes(), span: value.span(), tool, form, link: None });
        self.parts.last_mut()
    }

    pub fn mark(&mut self, role: Role, value: Value<'_>) {
        self.add(role, value, None, Form::Whole);
    }

    /// Adds a call of a reply, whose arguments are `function`'s member `key`.
    pub fn add_call(&mut self, callee: Callee, slot: Slot, function: Value<'_>, key: &'static str) {
        let (tool, site) =
            (callee.name.clone(), CallSite { api: self.reader, callee, slot, function: function.id(), key });
        self.add(Role::Call, function.get(key), tool, Form::Call(Box::new(site)));
    }

    pub fn keep_opaque(&mut self, value: Value<'_>) {
        if value.nodes().len() == 1 {
            self.opaque.push(value.index);
        }
    }

    /// When `list` is left empty, these members of `owner` go.
    pub fn tie_members(&mut self, list: Value<'_>, owner: Value<'_>, names: &[&str]) {
        let members = owner.members().filter(|(key, _)| list.exists() && names.iter().any(|name| key.is(name)));
        self.ties.extend(members.map(|(_, value)| (list.id(), Slot::new(owner, value))));
    }

    /// Each count is the sum of those members of `usage` that are there.
    pub fn count_tokens(&mut self, usage: Value<'_>, input: &[&str], output: &[&str]) {
        let sum = |keys: &[&str]| keys.iter().filter_map(|key| usage.get(key).number()).reduce(u64::saturating_add);
        if usage.exists() {
            self.usage.input = sum(input).or(self.usage.input);
            self.usage.output = sum(output).or(self.usage.output);
        }
    }

    /// Whether the rest of the message can go on if this part is refused.
    pub fn can_spare(&self, part: &Part) -> bool {
        match part.form {
            Form::Whole | Form::Talk => false,
            Form::Attachment(_) | Form::ListedAttachment(_) => self.is_resent(part.nodes.start),
            _ => true,
        }
    }

    pub fn is_file(&self, node: usize) -> bool {
        self.files.binary_search(&node).is_ok()
    }

    /// Whether the model has been sent this node on an earlier turn.
    pub fn is_resent(&self, node: usize) -> bool {
        self.newest.as_ref().is_some_and(|newest| !newest.contains(&node))
    }

    /// Puts the parts in document order, in which the walk meets them. Where two overlap, a call wins over anything
    /// else, then the outer part, then the one that was read first.
    pub fn sort(&mut self) {
        self.parts.sort_by_key(|part| part.nodes.start);
        self.parts.dedup_by(|later, earlier| {
            let is_call = |part: &Part| part.role == Role::Call;
            let overlaps = later.nodes.start < earlier.nodes.end;
            let is_other_call =
                is_call(later) && is_call(earlier) && (&later.nodes, &later.tool) != (&earlier.nodes, &earlier.tool);
            if overlaps && is_call(later) && !is_call(earlier) {
                std::mem::swap(later, earlier);
            }
            overlaps && !is_other_call
        });
        self.opaque.sort_unstable();
        self.files.sort_unstable();
    }
}
