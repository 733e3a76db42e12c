//! Copies what is said in a prompt, before any guard rewrites it, for provenance to search when the reply has a call.

use std::sync::Arc;

use outrider_provenance::{PastCall, Transcript};

use super::shape::{Form, Part, Role, Shape};
use crate::body::Body;
use crate::json::Value;
use crate::scope::Scope;

/// About a million tokens. Past this the oldest results are forgotten.
const MAX_BYTES: usize = 4 << 20;
/// Agents that put tools' output into the user's turn open it with a tag that ends so.
const OUTPUT_TAGS: [&str; 5] = ["response", "result", "results", "output", "observation"];

/// Adds a request's turns, or the results of the tools that the provider ran for a reply.
pub fn record(scope: &mut Scope, body: &Body<'_>, shape: &Shape) {
    let Body::Json(document) = body else { return };
    let is_relevant = shape.is_prompt || (scope.conversation.is_open && shape.has(Role::Result));
    if !is_relevant || scope.engine.plan.tools.provenance().next().is_none() {
        return;
    }
    let mut transcript = scope.conversation.transcript.take().map(Arc::unwrap_or_clone).unwrap_or_default();
    let root = document.root();
    for request in
        [root, root.get("request"), root.get("session"), root.get("setup")].into_iter().filter(|_| shape.is_prompt)
    {
        system_prompts(request).flat_map(texts).for_each(|text| transcript.add_trusted(text));
    }
    for part in shape.parts.iter().filter(|part| part.span.len() <= MAX_BYTES && !part.nodes.is_empty()) {
        let (value, id) = (document.value(part.nodes.start), part.link.map_or(&b""[..], |(id, _)| root.at(id).raw()));
        match (part.role, &part.form) {
            (Role::User, Form::Talk | Form::Whole) => texts(value).for_each(|text| add_turn(&mut transcript, text)),
            (Role::User, _) => texts(value).for_each(|text| transcript.add_attachment(text)),
            (Role::PastCall, _) => {
                let arguments = String::from_utf8_lossy(&part.arguments(body, &[])).into_owned();
                transcript.add_call(
                    PastCall { id: id.into(), name: part.tool.clone().unwrap_or_default(), arguments }.into(),
                );
            }
            (Role::Result, _) => add_result(scope, &mut transcript, part, id, results(value, shape)),
            _ => {}
        }
        if transcript.bytes() > MAX_BYTES {
            transcript.shrink_to(MAX_BYTES / 4 * 3);
        }
    }
    if shape.parts.iter().any(|part| part.span.len() > MAX_BYTES && part.role == Role::Result) {
        transcript.note_omission();
    }
    scope.conversation.transcript = Some(transcript.into());
}

fn system_prompts(request: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let is_system = |role: Value<'_>| ["system", "developer", "SYSTEM"].iter().any(|name| role.is(name));
    request.members().flat_map(move |(key, value)| {
        let is_whole = key.raw().starts_with(b"\"system") || key.is("instructions") || key.is("preamble");
        is_whole.then_some(value).into_iter().chain(value.elements().filter(move |turn| is_system(turn.get("role"))))
    })
}

/// The words in a string, a block, a message, or a list of those. A file in base64 has none.
fn texts(value: Value<'_>) -> impl Iterator<Item = String> {
    let mut open = vec![value];
    std::iter::from_fn(move || {
        loop {
            let value = open.pop()?;
            if value.is_string() {
                return value.string();
            }
            open.extend(value.elements());
            open.extend(
                ["text", "content", "parts", "message"].map(|key| value.get(key)).into_iter().filter(|it| it.exists()),
            );
            let source = value.get("source");
            open.extend(source.get("type").is("text").then(|| source.get("data")));
        }
    })
}

fn add_turn(transcript: &mut Transcript, text: String) {
    let tag = text.trim_start().strip_prefix('<').and_then(|rest| rest.split(['>', ' ']).next()).unwrap_or_default();
    match OUTPUT_TAGS.iter().any(|ending| tag.ends_with(ending)) {
        true => transcript.add_result(b"", None, text),
        false => transcript.add_trusted(text),
    }
}

/// Each block of a result is a text of its own. One that is data stays JSON.
fn results(content: Value<'_>, shape: &Shape) -> Vec<String> {
    let has_file = |block: Value<'_>| {
        let first = shape.files.partition_point(|node| *node < block.index);
        shape.files.get(first).is_some_and(|node| block.nodes().contains(node))
    };
    let text_of = |block: Value<'_>| {
        let inner = block.get("json").or(block.get("document").get("data"));
        let is_text = block.get("type").exists() || block.members().nth(1).is_none();
        let inner = if is_text { inner.or(block.get("text")) } else { inner }.or(block);
        inner.string().unwrap_or_else(|| String::from_utf8_lossy(inner.raw()).into_owned())
    };
    let is_block = |block: Value<'_>| ["text", "json", "type"].iter().any(|key| block.get(key).exists());
    match content.elements().any(is_block) {
        true => content.elements().filter(|block| !has_file(*block)).map(text_of).collect(),
        false => vec![text_of(content)],
    }
}

fn add_result(scope: &Scope, transcript: &mut Transcript, part: &Part, id: &[u8], texts: Vec<String>) {
    // Where the provider stores the turns, only our own memory of the reply has the call.
    if transcript.call(id, part.tool.as_deref()).is_none() {
        scope.issued_call(id).into_iter().for_each(|call| transcript.add_call(call));
    }
    let empty = texts.is_empty().then(String::new);
    texts.into_iter().chain(empty).for_each(|text| transcript.add_result(id, part.tool.as_deref(), text));
}
