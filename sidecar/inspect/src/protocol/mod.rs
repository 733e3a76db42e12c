//! Model APIs, known by their shape and not their host, so that compatible and self-hosted servers work too.
//!
//! Each has a folder that implements [`ModelApi`]. A message is offered to every reader that lists one of its root keys,
//! so none hides a call by looking like another API. [`Shape::sort`] says who wins a node that two claim.

pub mod citations;
pub mod delta;
pub mod mcp;
mod prompt;
mod refuse;
pub mod shape;
pub mod sigv4;
mod stand_in;
pub mod stored;
pub mod tokens;
pub mod transcript;
pub mod unparsed;

use std::sync::LazyLock;

use bytes::Bytes;
use foldhash::HashMap;
use http::{HeaderMap, StatusCode};

pub use self::prompt::{Prompt, is_batch, read_request};
pub use self::refuse::{RefusedCalls, refuse};
use self::shape::{Reach, Shape};
pub use self::stand_in::{RefusedCall, StandIn, mentions_stand_in, recall_refusals, survives_unknown_tools};
use crate::DecisionId;
use crate::body::framing::Framing;
use crate::edit::Edit;
use crate::json::{Document, Value};
use crate::scope::Scope;
use crate::stream::RefusedGroup;

macro_rules! registry {
    ($($folder:ident,)*) => {
        $(mod $folder;)*
        static APIS: &[&dyn ModelApi] = &[$(&$folder::Reader),*];
    };
}

// Of two that read a message, the one that the request was for names it, and else the earlier one.
registry! {
    bedrock,
    anthropic,
    ollama,
    openai_chat,
    gemini,
    gemini_interactions,
    openai_responses,
    cohere,
}

pub struct Spec {
    /// The protocol in records.
    pub id: &'static str,
    /// OpenTelemetry's `gen_ai.provider.name` and `gen_ai.operation.name`.
    pub provider: &'static str,
    pub operation: &'static str,
    /// It is offered the requests, replies and events that have one of these at their root.
    pub keys: &'static [&'static str],
}

pub trait ModelApi: Sync {
    fn spec(&self) -> &'static Spec;

    /// What a request is for, if its path or headers are this API's.
    fn endpoint(&self, path: &str, headers: &HeaderMap) -> Option<Endpoint>;

    /// False if the request is none of this API's.
    fn read_request<'a>(&self, _request: Value<'a>, _prompt: &mut Prompt<'_, 'a>) -> bool {
        false
    }

    /// Likewise for a block in the content of one of `messages`, where gateways take a mix of several APIs.
    fn read_block<'a>(&self, _content: Value<'a>, _block: Value<'a>, _prompt: &mut Prompt<'_, 'a>) -> bool {
        false
    }

    /// For a tool of this `type` that the provider runs: the name that rules know it by, and what it can reach.
    fn hosted_tool(&self, _kind: &str, _tool: Value<'_>) -> Option<(String, Option<Reach>)> {
        None
    }

    /// Changes a request so that the provider accepts it after our earlier refusals.
    fn amend_request(&self, _scope: &mut Scope, _request: Value<'_>, _edits: &mut Vec<Edit>) {}

    /// Calls [`Shape::claim`] if the reply is this API's.
    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape);

    /// False if it is no event of this API's. It is then offered as a whole reply.
    fn read_event(&self, event: Value<'_>, name: &[u8], shape: &mut Shape) -> bool;

    /// Turns the refused calls of one message into text that gives the reasons.
    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>);

    /// Likewise for calls that came in pieces, whose events are held.
    fn refuse_streamed(&self, _group: &mut RefusedGroup<'_>) {}

    /// The body of a denial.
    fn error(&self, error: &Error<'_>) -> String {
        error.in_common_form()
    }

    /// Whether its SDKs pass over a comment in a stream of events, as the standard says.
    fn clients_skip_comments(&self) -> bool {
        true
    }

    /// A header by which the SDKs tell the kind of an error.
    fn error_header(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The last event of a stream that is cut.
    fn error_event(&self, error: &Error<'_>, framing: Framing) -> Bytes {
        framing.event("error", &self.error(error))
    }
}

/// One of the registry's APIs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Api(u8);

impl Api {
    fn all() -> impl Iterator<Item = Self> {
        (0..APIS.len() as u8).map(Self)
    }

    pub(crate) fn reader(self) -> &'static dyn ModelApi {
        APIS[usize::from(self.0)]
    }

    pub(crate) fn spec(self) -> &'static Spec {
        self.reader().spec()
    }

    /// `own`, and then those that list one of the root's keys.
    fn offered(root: Value<'_>, own: Option<Self>) -> impl Iterator<Item = Self> {
        static BY_KEY: LazyLock<HashMap<&[u8], u32>> = LazyLock::new(|| {
            let mut by_key = HashMap::default();
            for api in Api::all() {
                api.spec().keys.iter().for_each(|key| *by_key.entry(key.as_bytes()).or_default() |= 1 << api.0);
            }
            by_key
        });
        let listed = root.members().filter_map(|(key, _)| BY_KEY.get(&*key.bytes()?)).fold(0, |all, one| all | one);
        let others = Self::all().filter(move |api| Some(*api) != own);
        own.into_iter().chain(others.filter(move |api| listed & 1 << api.0 != 0))
    }
}

/// What a request's path and headers say, before its body has come.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    pub service: Service,
    /// The API whose clients read the reply, and any denial.
    pub api: Option<Api>,
    /// The stored response, conversation or batch that the path names.
    pub stored: Option<String>,
    pub model: Option<String>,
    /// The reply comes in pieces, whatever its label.
    pub streams: bool,
    /// The framing of a reply that is labelled as Amazon's frames.
    pub framing: Option<Framing>,
    /// A model reads whatever is posted here, in any format.
    pub is_all_prompt: bool,
    /// It counts tokens, and uses none.
    pub only_counts: bool,
    /// A file that is posted here may be a batch, with a request on each line.
    pub takes_files: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    #[default]
    Unknown,
    /// A model answers.
    Generate,
    /// A model reads, and says nothing: it embeds, ranks, draws or counts. Other APIs have such paths too, so the body
    /// must agree.
    Embed,
    /// A socket that carries nothing but a conversation.
    Live,
    /// What the provider keeps between requests.
    Store,
}

impl Endpoint {
    pub fn of(path: &str, headers: &HeaderMap) -> Self {
        let named = |api: Api| {
            let endpoint = api.reader().endpoint(path, headers)?;
            Some(Self { api: (endpoint.service == Service::Generate).then_some(api), ..endpoint })
        };
        Api::all().find_map(named).unwrap_or_default()
    }

    fn serving(service: Service) -> Self {
        Self { service, ..Self::default() }
    }

    fn storing(name: &str) -> Self {
        Self { stored: Some(name.into()), ..Self::serving(Service::Store) }
    }
}

/// Like `split_once`, which takes longer to prepare its search than `contains` takes to say no.
fn split_path<'p>(path: &'p str, marker: &str) -> Option<(&'p str, &'p str)> {
    path.contains(marker).then(|| path.split_once(marker)).flatten()
}

/// A denial, for an API to put in its own words.
pub struct Error<'a> {
    pub status: StatusCode,
    pub id: DecisionId,
    /// As a JSON string.
    pub message: &'a str,
    /// The members that every error of ours has, `message` among them.
    pub fields: &'a str,
}

impl Error<'_> {
    pub fn in_common_form(&self) -> String {
        let fields = self.fields;
        format!(r#"{{"error":{{"type":"permission_error","code":"blocked_by_outrider","param":null,{fields}}}}}"#)
    }
}

/// Adds the parts of `root` if it is a model's reply, or an array of them. `own` is the request's API.
pub fn read_reply(root: Value<'_>, own: Option<Api>, shape: &mut Shape) {
    for (reply, api) in root.each().flat_map(|reply| Api::offered(reply, own).map(move |api| (reply, api))) {
        shape.reader = api;
        api.reader().read_reply(reply, shape);
    }
}

/// Adds an event's deltas, and the parts that are whole in it.
pub fn read_event(event: Value<'_>, name: &[u8], own: Option<Api>, shape: &mut Shape) {
    if event.is_array() {
        return read_reply(event, own, shape);
    }
    for api in Api::offered(event, own) {
        shape.reader = api;
        match api.reader().read_event(event, name, shape) {
            true => shape.claim(),
            false => api.reader().read_reply(event, shape),
        }
    }
}

/// Every model that a request, or a batch of them, may be served by. Some servers take a key in any case.
pub fn models_named(request: Value<'_>) -> Vec<String> {
    const WRAPPERS: [&str; 8] = ["requests", "request", "params", "body", "setup", "session", "response", "batch"];
    let (mut models, mut holders) = (Vec::new(), Vec::from_iter(request.each()));
    while let Some(holder) = holders.pop() {
        for (key, value) in holder.members() {
            match &*key.bytes().unwrap_or_default().to_ascii_lowercase() {
                b"model" | b"models" => models.extend(value.elements().chain([value]).filter_map(Value::string)),
                key if WRAPPERS.iter().any(|wrapper| wrapper.as_bytes() == key) => holders.extend(value.each()),
                _ => {}
            }
        }
    }
    models
}

/// The reply of a model that makes one call.
pub fn reply_with_call(tool: &str, arguments: &serde_json::Value) -> String {
    let text = arguments.as_str().map_or_else(|| arguments.to_string(), Into::into);
    let call = match arguments.is_string() {
        true => serde_json::json!({"id": "1", "type": "custom", "custom": {"name": tool, "input": text}}),
        false => serde_json::json!({"id": "1", "type": "function", "function": {"name": tool, "arguments": text}}),
    };
    serde_json::json!({"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]}).to_string()
}

/// Keys under which providers keep signatures and encrypted content.
pub fn is_sealed(key: &[u8]) -> bool {
    matches!(key, b"signature" | b"thoughtSignature" | b"thought_signature") || key.starts_with(b"encrypted_")
}

/// The name of the reply that a message on a socket belongs to, where several may be under way.
pub fn lane_of(message: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find(message, b"\"stream_id\"")?;
    Some(Document::parse(message, usize::MAX).ok()?.root().get("stream_id").bytes()?.into())
}
