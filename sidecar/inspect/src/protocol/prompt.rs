//! The turns, tool definitions, past calls, results and signed reasoning in a request to a model, as its reader names them.

use std::borrow::Cow;

use foldhash::HashMap;

use super::shape::{Form, Reach, Role, Shape, Slot, ToolChoice, UNTYPED_TEXT, Wrap, qualified};
use super::{Api, Endpoint, Service};
use crate::json::{Document, NodeId, Value};

/// A request that is being read, turn by turn.
pub struct Prompt<'s, 'a> {
    pub shape: &'s mut Shape,
    pub endpoint: &'s Endpoint,
    /// Tool names by call id, since a result names only the id.
    names: HashMap<Cow<'a, [u8]>, Value<'a>>,
    /// The part that the user typed last, unless the model has answered it.
    typed: Option<usize>,
    /// The node after the model's last turn.
    answered: Option<usize>,
    /// The tools' definitions by name, and the other places that name a tool.
    defined: HashMap<String, NodeId>,
    mentions: Vec<(Value<'a>, Slot)>,
    is_in_batch: bool,
}

/// Adds the parts of `root`, in order, if it is for a model.
pub fn read_request(root: Value<'_>, endpoint: &Endpoint, shape: &mut Shape) {
    let (names, typed, answered, defined, mentions, is_in_batch) = Default::default();
    let mut prompt = Prompt { shape, endpoint, names, typed, answered, defined, mentions, is_in_batch };
    // A line of a batch's file is known by the name that its result will have, unlike a line of training data.
    let lines =
        root.elements().filter(|line| endpoint.takes_files && line.get("custom_id").or(line.get("key")).exists());
    if !prompt.batch(lines.map(|line| line.get("body").or(line))) {
        prompt.read(root);
    }
    if !shape.is_prompt {
        shape.parts.retain(|part| !matches!(part.role, Role::User | Role::Answer));
    }
    shape.sort();
}

/// Whether an array's elements are requests to a model, each in the wrapping of a batch.
pub fn is_batch(array: &[u8], endpoint: &Endpoint) -> bool {
    let mut shape = Shape::default();
    Document::parse(array, usize::MAX).iter().for_each(|document| read_request(document.root(), endpoint, &mut shape));
    shape.is_prompt
}

/// Agents put files and notes of their own into the user's turn, between tags.
fn is_typed(text: Value<'_>) -> bool {
    let raw = text.raw();
    text.is_string() && !(raw.starts_with(b"\"<") && (raw.ends_with(b">\"") || raw.ends_with(b">\\n\"")))
}

/// The base64 in a block of any API, if the block is a file.
fn file_in(block: Value<'_>) -> Value<'_> {
    let file = block.get("document").or(block.get("image")).or(block.get("file")).or(block);
    let (source, url) = (file.get("source").or(file), block.get("image_url"));
    // Where nothing gives it a type, `data` is what the model reads as it stands.
    let data = if source.get("type").exists() { source.get("data") } else { block.missing() };
    source.get("bytes").or(source.get("file_data")).or(data).or(url.get("url")).or(url)
}

impl<'a> Prompt<'_, 'a> {
    fn read(&mut self, request: Value<'a>) {
        let is_read = Api::offered(request, self.endpoint.api).any(|api| {
            self.shape.reader = api;
            api.reader().read_request(request, self)
        });
        if !is_read {
            self.read_texts(request);
        }
        let tie = |(name, slot): (Value, _)| Some((*self.defined.get(&*name.text()?)?, slot));
        self.shape.ties.extend(self.mentions.drain(..).filter_map(tie));
    }

    /// Reads the requests of a batch. False if there are none for a model.
    pub fn batch(&mut self, requests: impl Iterator<Item = Value<'a>>) -> bool {
        if std::mem::replace(&mut self.is_in_batch, true) {
            return false;
        }
        requests.for_each(|request| self.read(request));
        (self.is_in_batch, self.shape.is_batch) = (false, self.shape.is_prompt);
        if self.shape.is_batch {
            (self.shape.newest, self.shape.choice, self.shape.history) = Default::default();
            self.shape.history.may_be_stored = true;
        }
        self.shape.is_batch
    }

    /// What is embedded, ranked or continued is nobody's turn.
    fn read_texts(&mut self, request: Value<'a>) {
        let keys = ["prompt", "texts", "inputs", "documents", "input"];
        let texts = request.members().find(|(key, _)| keys.iter().any(|name| key.is(name)));
        let is_all_prompt = self.endpoint.service == Service::Live || self.endpoint.is_all_prompt;
        self.shape.is_prompt |= is_all_prompt || (texts.is_some() && self.is_for_model(request));
        if let Some((_, texts)) = texts.filter(|_| self.shape.is_prompt) {
            self.shape.mark(Role::Other, texts);
        }
    }

    pub fn is_for_model(&self, request: Value<'_>) -> bool {
        self.endpoint.service != Service::Unknown || request.get("model").exists()
    }

    /// Whether the request's path is one of the API that is reading it.
    pub fn is_at_own_endpoint(&self) -> bool {
        self.endpoint.api == Some(self.shape.reader)
    }

    /// Ends a request whose history is `turns`.
    pub fn finish(&mut self, turns: Value<'_>, is_prompt: bool) -> bool {
        if let Some(newest) = self.typed.take().and_then(|at| self.shape.parts.get_mut(at)) {
            newest.form = Form::Whole;
        }
        self.shape.api = self.endpoint.api.or(self.shape.api);
        self.shape.claim();
        self.shape.is_prompt |= is_prompt;
        self.shape.newest = self.answered.take().map(|from| from..turns.nodes().end);
        true
    }

    /// A string, or a block with a text.
    pub fn said(&mut self, content: Value<'_>, by_user: bool) {
        if by_user && is_typed(content.get("text").or(content)) {
            self.typed = Some(self.shape.parts.len());
        }
        self.shape.add(if by_user { Role::User } else { Role::Answer }, content, None, Form::Talk);
    }

    /// A block with a file. `text` makes a block that can take its place.
    pub fn attached(&mut self, block: Value<'_>, by_user: bool, text: Wrap) {
        self.shape.add(if by_user { Role::User } else { Role::Answer }, block, None, Form::Attachment(text));
    }

    /// Either of those.
    pub fn block(&mut self, block: Value<'_>, by_user: bool, text: Wrap) {
        match block.get("text").or(block).is_string() {
            true => self.said(block, by_user),
            // Some APIs name a block by its one key, and give it no type.
            false => self.attached(block, by_user, if block.get("type").exists() { text } else { UNTYPED_TEXT }),
        }
    }

    /// A message's content: a string, or blocks of any API.
    pub fn content(&mut self, role: Value<'_>, content: Value<'a>, text: Wrap) {
        let (by_user, reader) = (role.is("user"), self.shape.reader);
        for block in content.elements().chain(content.is_string().then_some(content)) {
            let is_read = !(block.is_string() || block.get("type").is("text"))
                && Api::all().any(|api| {
                    self.shape.reader = api;
                    api.reader().read_block(content, block, self)
                });
            if !is_read && (by_user || role.is("assistant")) {
                self.block(block, by_user, text);
            }
        }
        self.shape.reader = reader;
    }

    pub fn model_spoke(&mut self, turn: Value<'_>) {
        (self.typed, self.answered) = (None, Some(turn.nodes().end));
    }

    /// The provider has the earlier turns, so all of these are new.
    pub fn goes_on(&mut self, turns: Value<'_>) {
        self.answered.get_or_insert(turns.index);
    }

    /// Reasoning can't be rewritten, but the model can do without it, unless it is all that its list has.
    pub fn thinking(&mut self, text: Value<'_>, list: Value<'_>, item: Value<'_>) {
        let form = if list.elements().nth(1).is_some() { Form::Removed(Slot::new(list, item)) } else { Form::Whole };
        self.shape.add(Role::Thinking, text, None, form);
    }

    pub fn call(&mut self, id: Value<'a>, name: Value<'a>, arguments: Value<'_>) {
        self.names.extend(id.bytes().map(|id| (id, name)));
        if let Some(part) = self.shape.add(Role::PastCall, arguments, name.string(), Form::Object) {
            part.link = Some((id.id(), name.id()));
        }
    }

    pub fn result(&mut self, id: Value<'a>, name: Value<'a>, content: Value<'_>, form: Form) {
        let tool = id.bytes().and_then(|id| self.names.get(&id)?.string()).or_else(|| name.string());
        self.shape.files.extend(content.elements().map(file_in).filter(|file| file.is_string()).map(|file| file.index));
        if let Some(part) = self.shape.add(Role::Result, content, tool, form) {
            part.link = Some((id.id(), name.id()));
        }
    }

    /// Reads `owner`'s list of tools. Providers refuse an empty one, so it then goes, with the `companions` beside it.
    pub fn tools(&mut self, owner: Value<'_>, key: &str, companions: &[&str]) {
        let list = owner.get(key);
        self.shape.tie_members(list, owner, &[&[key], companions].concat());
        list.elements().for_each(|tool| self.tool(tool, Slot::new(list, tool), None));
    }

    /// One tool, or a namespace of them.
    pub fn tool(&mut self, tool: Value<'_>, slot: Slot, prefix: Option<&str>) {
        let (group, kind) =
            (tool.get("tools"), tool.get("type").text().filter(|kind| !matches!(&**kind, "function" | "custom")));
        if group.is_array() && prefix.is_none() {
            let name = tool.get("name").text().unwrap_or_default();
            self.shape.ties.push((group.id(), slot));
            self.shape.add(Role::Definition, tool.get("description"), None, Form::Removed(slot));
            return group.elements().for_each(|tool| self.tool(tool, Slot::new(group, tool), Some(&name)));
        }
        let mut readers = [self.shape.reader].into_iter().chain(Api::all());
        let name = tool.get("function").or(tool.get("custom")).or(tool).get("name").string();
        match kind.as_ref().and_then(|kind| readers.find_map(|api| api.reader().hosted_tool(kind, tool))) {
            Some((name, reach)) => self.define(tool, slot, name, reach),
            None => {
                self.defined.extend(name.clone().map(|name| (name, tool.id())));
                let name = name.map(|name| qualified(prefix, &name)).or(kind.map(Into::into));
                self.shape.add(Role::Definition, tool, name, Form::Removed(slot));
            }
        }
    }

    /// One tool. Only one that the provider runs has a `reach`.
    pub fn define(&mut self, tool: Value<'_>, slot: Slot, name: String, reach: Option<Reach>) {
        self.defined.insert(name.clone(), tool.id());
        self.shape.add(
            Role::Definition,
            tool,
            Some(name),
            reach.map_or(Form::Removed(slot), |reach| Form::Hosted(slot, reach)),
        );
    }

    /// A provider refuses a request that names a tool which it does not define, so the slot goes if the tool does.
    pub fn mention(&mut self, name: Value<'a>, slot: Slot) {
        self.mentions.push((name, slot));
    }

    /// Reads the request's `tool_choice`, which most APIs write alike.
    pub fn choice(&mut self, request: Value<'a>) {
        let choice = request.get("tool_choice").or(request.get("function_call"));
        self.mention(choice.get("type"), Slot::new(request, choice));
        let allowed = choice.get("allowed_tools").or(choice).get("tools");
        self.shape.tie_members(allowed, request, &["tool_choice"]);
        for tool in allowed.elements() {
            self.mention(
                tool.get("function").or(tool.get("custom")).or(tool).get("name").or(tool.get("type")),
                Slot::new(allowed, tool),
            );
        }
        self.shape.choice = match choice.get("function").or(choice.get("custom")).or(choice).get("name").string() {
            Some(name) => ToolChoice::Named(name),
            None if choice.is("required") || choice.is("any") || choice.get("type").is("any") => ToolChoice::Any,
            None => return,
        };
    }
}
