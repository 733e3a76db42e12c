//! What the parts of a message are for, and how each is refused without breaking the rest.

use std::{borrow::Cow, ops::Range};

use outrider_policy::Phases;
use smallvec::SmallVec;

use crate::content::Content;
use crate::edit::{Edit, splice};
use crate::json::{Value, unescape_into};
use crate::limits::MAX_PARTS;
use crate::{Phase, Protocol};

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
            Self::Other | Self::Answer | Self::Thinking | Self::Streamed => None,
        }
    }

    /// Whether one of a guard's tool phases covers it.
    pub fn is_in(self, phases: Phases) -> bool {
        self.phase().is_some_and(|phase| phases.contains(phase))
            || self == Self::Unparsed && (phases.contains(Phase::ToolList) || phases.contains(Phase::ToolCall))
    }
}

/// What becomes of a part that is refused.
#[derive(Clone, Copy, Debug)]
pub enum Form<'a> {
    /// It can't go alone: the whole message is denied.
    Whole,
    /// It is removed from this list of tools. `request` is the model request that has the list, if there is one.
    Listed {
        list: Value<'a>,
        request: Value<'a>,
    },
    /// It becomes the reason, as a string.
    Text,
    /// It becomes an object with the reason, inside a string if it was one.
    Object,
    /// It becomes the error of this kind of provider-run tool.
    ProviderResult {
        kind: Value<'a>,
    },
    ChatCall {
        choice: Value<'a>,
        message: Value<'a>,
        item: Value<'a>,
    },
    AnthropicCall {
        message: Value<'a>,
        block: Value<'a>,
    },
    ResponsesCall {
        item: Value<'a>,
    },
    GeminiCall {
        part: Value<'a>,
    },
    /// This message of a JSON-RPC body is answered or replaced.
    Mcp {
        message: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Part<'a> {
    pub role: Role,
    pub nodes: Range<usize>,
    pub span: Range<usize>,
    pub tool: Option<Cow<'a, str>>,
    pub form: Form<'a>,
}

impl<'a> Part<'a> {
    /// All of some content that is no JSON document.
    pub fn whole(role: Role, length: usize, tool: Option<&'a str>) -> Self {
        Self { role, nodes: 0..1, span: 0..length, tool: tool.map(Cow::Borrowed), form: Form::Whole }
    }

    /// A call's arguments as JSON text with these settled edits made, out of their string if they are in one.
    pub fn arguments<'c>(&self, content: Content<'c>, edits: &[Edit]) -> Cow<'c, [u8]> {
        let Range { start, end } = self.span;
        let raw = &content.source()[start..end];
        let own = edits[edits.partition_point(|edit| edit.start < start)..].iter().take_while(|edit| edit.end <= end);
        let mut own: Vec<_> =
            own.map(|edit| Edit { start: edit.start - start, end: edit.end - start, ..edit.clone() }).collect();
        let edited = if own.is_empty() { Cow::Borrowed(raw) } else { Cow::Owned(splice(raw, &mut own)) };
        match (content, &*edited) {
            (Content::Json(_), [b'"', inner @ .., b'"']) => {
                let mut decoded = Vec::new();
                unescape_into(inner, &mut decoded);
                Cow::Owned(decoded)
            }
            _ => edited,
        }
    }
}

/// The parts of one message. They don't overlap; what lies between them is ordinary traffic.
#[derive(Clone, Debug)]
pub struct Shape<'a> {
    pub protocol: Protocol,
    pub parts: Vec<Part<'a>>,
    /// Tokens that the other end must get back unchanged, such as ids and cursors.
    pub opaque: SmallVec<[usize; 4]>,
}

impl Default for Shape<'_> {
    fn default() -> Self {
        Self { protocol: Protocol::Http, parts: Vec::new(), opaque: SmallVec::new() }
    }
}

impl<'a> Shape<'a> {
    pub fn is_model(&self) -> bool {
        self.protocol.gen_ai().is_some()
    }

    /// A call with no arguments is a part too, since rules must judge it. The list ends one past its limit, and the
    /// guards' pass then refuses the message.
    pub fn add(&mut self, role: Role, value: Value<'a>, tool: Option<Cow<'a, str>>, form: Form<'a>) {
        if (value.exists() || role == Role::Call) && self.parts.len() <= MAX_PARTS {
            self.parts.push(Part { role, nodes: value.nodes(), span: value.span(), tool, form });
        }
    }

    pub fn mark(&mut self, role: Role, value: Value<'a>) {
        self.add(role, value, None, Form::Whole);
    }

    pub fn keep_opaque(&mut self, value: Value<'a>) {
        if value.nodes().len() == 1 {
            self.opaque.push(value.index);
        }
    }

    /// Puts the parts in document order, in which the walk meets them.
    pub fn sort(&mut self) {
        self.parts.sort_by_key(|part| part.nodes.start);
        self.opaque.sort_unstable();
    }
}
