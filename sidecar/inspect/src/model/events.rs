//! What one event of a model's stream adds to the reply: text, a piece of a call, or the end of either.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::reply::{self, responses_call};
use crate::Protocol;
use crate::json::Value;
use crate::limits::MAX_PIECES;
use crate::shape::{Role, Shape};

/// Names one text among those that a stream interleaves: its kind, and its choice or item.
pub type ChannelKey = (u64, u64);

/// A piece of a call. `group` is what ends together (a choice, block or item), and `index` a call within it.
#[derive(Clone, Debug)]
pub struct CallPiece<'a> {
    pub group: u64,
    pub index: u64,
    /// The call begins here, or in Chat may begin here.
    pub opens: bool,
    /// Its number is one that clients read differently, such as -1.
    pub unclear: bool,
    pub name: Option<Cow<'a, str>>,
    /// A string that continues the arguments.
    pub more: Value<'a>,
    /// All of the arguments at once, as JSON or as a string of it.
    pub whole: Value<'a>,
    /// The Chat entry or the Responses item that this piece is.
    pub item: Value<'a>,
}

impl<'a> CallPiece<'a> {
    /// The index of Chat's older `function_call`, which is in no list.
    pub const FUNCTION_CALL: u64 = u64::MAX;

    fn empty(number: Value<'a>) -> Self {
        let (group, missing) = (number.number().unwrap_or(0), number.missing());
        Self {
            group,
            index: 0,
            opens: false,
            unclear: is_odd(number),
            name: None,
            more: missing,
            whole: missing,
            item: missing,
        }
    }
}

fn is_odd(number: Value<'_>) -> bool {
    number.is_set() && number.number().is_none()
}

#[derive(Clone, Debug)]
pub enum Step<'a> {
    /// An Anthropic or a Responses reply begins.
    Begins,
    /// An Anthropic block or a Responses item begins. One that came with the start of the reply has no number.
    Block {
        number: Option<u64>,
        is_call: bool,
    },
    Text {
        channel: ChannelKey,
        role: Role,
        value: Value<'a>,
    },
    Call(CallPiece<'a>),
    /// The texts of this choice or item, or all of them, are complete.
    TextEnds(Option<u64>),
    CallsEnd(u64),
    /// Anthropic's reason for stopping, which must not promise a call if none is left.
    StopReason(Value<'a>),
    /// It only keeps the connection alive.
    Ping,
}

/// The steps of one event. The list ends one past its limit.
#[derive(Default)]
pub struct Steps<'a>(SmallVec<[Step<'a>; 2]>);

impl<'a> Steps<'a> {
    fn push(&mut self, step: Step<'a>) {
        if self.0.len() <= MAX_PIECES {
            self.0.push(step);
        }
    }

    fn extend(&mut self, steps: impl IntoIterator<Item = Step<'a>>) {
        steps.into_iter().for_each(|step| self.push(step));
    }

    /// None if there were too many.
    pub fn complete(self) -> Option<SmallVec<[Step<'a>; 2]>> {
        (self.0.len() <= MAX_PIECES).then_some(self.0)
    }
}

const ANSWER: u64 = 0;
const THINKING: u64 = 1;

/// Reads an event. Whatever is whole in it goes to `shape`, as in a buffered reply.
pub fn read_event<'a>(event: Value<'a>, name: &[u8], shape: &mut Shape<'a>, steps: &mut Steps<'a>) {
    let (mut done, mut kind) = (event.missing(), event.missing());
    for (key, value) in event.members() {
        match key.bytes().as_deref().unwrap_or_default() {
            b"choices" => value.elements().for_each(|choice| chat(choice, shape, steps)),
            b"candidates" => gemini(value, shape, steps),
            b"response" if value.get("candidates").exists() => gemini(value.get("candidates"), shape, steps),
            b"done" => done = value,
            b"type" => kind = value,
            _ => {}
        }
    }
    if done.exists() {
        ollama(event, done, shape, steps);
    }
    match kind.bytes().as_deref() {
        Some(b"ping" | b"keepalive") => steps.push(Step::Ping),
        Some([b'r', b'e', b's', b'p', b'o', b'n', b's', b'e', b'.', kind @ ..]) => responses(event, kind, shape, steps),
        Some(kind) => anthropic(event, kind, shape, steps),
        None => {}
    }
    // Anthropic's SDK takes the event's name for a missing type.
    if !shape.is_model() && !name.is_empty() && !kind.exists() {
        anthropic(event, name, shape, steps);
    }
    if !shape.is_model() && steps.0.is_empty() {
        reply::read_reply(event, shape);
    }
}

fn text<'a>(channel: ChannelKey, role: Role, value: Value<'a>, steps: &mut Steps<'a>) {
    if value.is_string() {
        steps.push(Step::Text { channel, role, value });
    }
}

fn kind_key(kind: &[u8]) -> u64 {
    kind.iter().fold(2, |key: u64, &byte| key.wrapping_mul(31).wrapping_add(u64::from(byte)))
}

fn chat<'a>(choice: Value<'a>, shape: &mut Shape<'a>, steps: &mut Steps<'a>) {
    let (delta, group) = (choice.get("delta"), choice.get("index").number().unwrap_or(0));
    if choice.get("message").is_object() {
        reply::chat_choice(choice, shape);
    } else {
        text((ANSWER, group), Role::Answer, choice.get("text"), steps);
    }
    for (key, value) in delta.members() {
        match key.bytes().as_deref().unwrap_or_default() {
            b"content" => text((ANSWER, group), Role::Answer, value, steps),
            name @ b"refusal" => text((kind_key(name), group), Role::Answer, value, steps),
            name @ (b"reasoning" | b"reasoning_content") => text((kind_key(name), group), Role::Other, value, steps),
            b"reasoning_details" | b"thinking_blocks" => shape.mark(Role::Thinking, value),
            b"tool_calls" => {
                steps.extend(value.elements().enumerate().map(|(at, call)| chat_call(group, Some(at), call)));
            }
            b"function_call" if value.is_object() => steps.push(chat_call(group, None, value)),
            _ => {}
        }
    }
    let finished = choice.get("finish_reason");
    if finished.is_set() && !finished.is("") {
        steps.extend([Step::TextEnds(Some(group)), Step::CallsEnd(group)]);
    }
    if delta.exists() || finished.exists() {
        shape.protocol = Protocol::OpenAiChat;
    }
}

/// The object in a Chat entry that has the call's name and arguments.
pub fn chat_function(call: Value<'_>) -> Value<'_> {
    call.get("function").or(call.get("custom")).or(call)
}

/// `position` is the entry's place in `tool_calls`, or None for the older `function_call`.
fn chat_call(group: u64, position: Option<usize>, call: Value<'_>) -> Step<'_> {
    let (function, number) = (chat_function(call), call.get("index"));
    let name = function.get("name").text();
    // Some servers leave the index out, and clients then guess which call a nameless piece continues.
    let index = position.map_or(CallPiece::FUNCTION_CALL, |position| number.number().unwrap_or(position as u64));
    let unclear = is_odd(number) || !number.is_set() && name.as_deref().is_none_or(str::is_empty);
    let (arguments, missing) = (function.get("arguments").or(function.get("input")), call.missing());
    let (more, whole) = if arguments.is_object() { (missing, arguments) } else { (arguments, missing) };
    Step::Call(CallPiece { group, index, opens: true, unclear, name, more, whole, item: call })
}

fn ollama<'a>(event: Value<'a>, done: Value<'a>, shape: &mut Shape<'a>, steps: &mut Steps<'a>) {
    let message = event.get("message");
    if event.get("model").exists() && (message.is_object() || event.get("response").is_string()) {
        shape.protocol = Protocol::OpenAiChat;
        text((ANSWER, 0), Role::Answer, message.get("content").or(event.get("response")), steps);
        text((THINKING, 0), Role::Other, message.or(event).get("thinking"), steps);
        reply::chat_calls(event, message, shape);
        steps.extend((done.raw() == b"true").then_some(Step::TextEnds(None)));
    }
}

fn anthropic<'a>(event: Value<'a>, kind: &[u8], shape: &mut Shape<'a>, steps: &mut Steps<'a>) {
    let piece = CallPiece::empty(event.get("index"));
    let group = piece.group;
    match kind {
        b"content_block_delta" => {
            let delta = event.get("delta");
            text((ANSWER, 0), Role::Answer, delta.get("text"), steps);
            text((THINKING, 0), Role::Thinking, delta.get("thinking"), steps);
            let more = delta.get("partial_json");
            steps.extend(more.exists().then_some(Step::Call(CallPiece { more, ..piece })));
        }
        b"content_block_start" => {
            let block = event.get("content_block");
            let is_call = block.get("type").is("tool_use");
            steps.push(Step::Block { number: Some(group), is_call });
            if is_call {
                let (name, whole) = (block.get("name").text(), block.get("input"));
                steps.push(Step::Call(CallPiece { opens: true, name, whole, ..piece }));
            } else if block.get("type").is("text") {
                text((ANSWER, 0), Role::Answer, block.get("text"), steps);
            } else {
                reply::provider_block(block, shape);
            }
        }
        b"content_block_stop" => steps.extend([Step::TextEnds(None), Step::CallsEnd(group)]),
        b"message_start" => {
            let message = event.get("message");
            steps.push(Step::Begins);
            for block in message.get("content").elements() {
                steps.push(Step::Block { number: None, is_call: block.get("type").is("tool_use") });
                reply::anthropic_block(message, block, shape);
            }
        }
        b"message_delta" => {
            steps.extend([Step::TextEnds(None), Step::StopReason(event.get("delta").get("stop_reason"))])
        }
        b"message_stop" => steps.push(Step::TextEnds(None)),
        _ => return,
    }
    shape.protocol = Protocol::Anthropic;
}

fn responses<'a>(event: Value<'a>, kind: &[u8], shape: &mut Shape<'a>, steps: &mut Steps<'a>) {
    shape.protocol = Protocol::OpenAiResponses;
    let piece = CallPiece::empty(event.get("output_index"));
    let group = piece.group;
    let is_answer = |name: &[u8]| matches!(name, b"output_text" | b"refusal" | b"text" | b"output_audio_transcript");
    match kind {
        b"function_call_arguments.delta" | b"custom_tool_call_input.delta" => {
            steps.push(Step::Call(CallPiece { more: event.get("delta"), ..piece }));
        }
        b"function_call_arguments.done" | b"custom_tool_call_input.done" => {
            steps.push(Step::Call(CallPiece { whole: event.get("arguments").or(event.get("input")), ..piece }));
        }
        b"output_item.added" | b"output_item.done" => {
            let item = event.get("item");
            let call = responses_call(item);
            if kind.ends_with(b".added") {
                steps.push(Step::Block { number: Some(group), is_call: call.is_some() });
            }
            match call {
                Some((name, whole)) => {
                    steps.push(Step::Call(CallPiece { opens: true, name: Some(name), whole, item, ..piece }))
                }
                None => reply::responses_item(item, shape),
            }
            if kind.ends_with(b".done") {
                steps.extend([Step::TextEnds(Some(group)), Step::CallsEnd(group)]);
            }
        }
        _ if event.get("response").is_object() => {
            let items = || event.get("response").get("output").elements();
            items().for_each(|item| reply::responses_item(item, shape));
            if kind == b"created" {
                steps.push(Step::Begins);
                steps.extend(items().map(|item| Step::Block { number: None, is_call: responses_call(item).is_some() }));
            }
            steps.push(Step::TextEnds(None));
        }
        _ => {
            let name = kind.split(|&byte| byte == b'.').next().unwrap_or_default();
            let thinking = name.starts_with(b"reasoning") || event.get("part").get("type").is("reasoning_text");
            if kind.ends_with(b".delta") {
                let role = match name {
                    _ if is_answer(name) => Role::Answer,
                    _ if thinking || name.ends_with(b"audio") => Role::Thinking,
                    _ => Role::PastCall,
                };
                return text((kind_key(name), group), role, event.get("delta"), steps);
            }
            if thinking {
                shape.mark(Role::Thinking, event.get("part").or(event.get("text")));
            } else if is_answer(name) || name == b"content_part" {
                reply::responses_text(event.get("part").or(event), shape);
            } else {
                shape.mark(Role::PastCall, event.get("arguments").or(event.get("code")));
            }
            steps.extend(kind.ends_with(b".done").then_some(Step::TextEnds(Some(group))));
        }
    }
}

fn gemini<'a>(candidates: Value<'a>, shape: &mut Shape<'a>, steps: &mut Steps<'a>) {
    for candidate in candidates.elements() {
        let group = candidate.get("index").number().unwrap_or(0);
        for part in candidate.get("content").get("parts").elements() {
            shape.protocol = Protocol::Gemini;
            let (kind, role) =
                if reply::is_thought(part) { (THINKING, Role::Thinking) } else { (ANSWER, Role::Answer) };
            text((kind, group), role, part.get("text"), steps);
            reply::gemini_call(part, shape);
        }
        if candidate.get("finishReason").is_set() {
            shape.protocol = Protocol::Gemini;
            steps.push(Step::TextEnds(Some(group)));
        }
    }
}
