//! Gemini's `generateContent`. An event of its stream is a whole reply, but for the texts that go on in the next.

mod request;

use bytes::Bytes;
use foldhash::HashSet;
use http::{HeaderMap, StatusCode};

use super::citations::Unit;
use super::delta::{ANSWER, Delta, THINKING};
use super::shape::{Callee, Reach, Role, Shape, Slot, UNTYPED_TEXT};
use super::{Endpoint, Error, ModelApi, Prompt, RefusedCalls, Service, Spec};
use crate::body::framing::Framing;
use crate::denial::NOTICE;
use crate::edit::Edit;
use crate::json::{NodeId, Value, remove_items, set_member};
use crate::scope::Scope;

/// What Gemini documents for a call that it has not signed.
const NO_SIGNATURE: &str = r#""skip_thought_signature_validator""#;

pub struct Reader;

impl ModelApi for Reader {
    fn clients_skip_comments(&self) -> bool {
        false
    }

    fn spec(&self) -> &'static Spec {
        const KEYS: &[&str] = &[
            "contents",
            "content",
            "request",
            "requests",
            "generateContentRequest",
            "candidates",
            "response",
            "name",
            "batch",
            "file",
            "setup",
            "systemInstruction",
            "system_instruction",
            "tools",
            "toolResponse",
            "tool_response",
            "toolCall",
            "usageMetadata",
        ];
        &Spec { id: "gemini", provider: "gcp.gemini", operation: "generate_content", keys: KEYS }
    }

    fn endpoint(&self, path: &str, headers: &HeaderMap) -> Option<Endpoint> {
        if path.contains("BidiGenerateContent") {
            return Some(Endpoint::serving(Service::Live));
        }
        let (folder, last) = path.rsplit_once('/')?;
        let (name, method) = last.split_once(':').unwrap_or((last, ""));
        Some(match (folder.rsplit('/').next()?, method) {
            (_, "countTokens") => Endpoint::serving(Service::Embed),
            ("models", "predict" | "predictLongRunning" | "embedContent")
                if method != "predict" || folder.contains("/publishers/") =>
            {
                Endpoint { model: Some(name.into()), is_all_prompt: true, ..Endpoint::serving(Service::Embed) }
            }
            (_, method) if method.ends_with("enerateContent") => {
                let streams = method == "streamGenerateContent";
                Endpoint { model: Some(name.into()), streams, ..Endpoint::serving(Service::Generate) }
            }
            (kind @ ("batches" | "files"), _)
                if folder.contains("/v1beta/") || headers.contains_key("x-goog-api-key") =>
            {
                Endpoint { streams: method == "download", ..Endpoint::storing(&format!("{kind}/{name}")) }
            }
            _ if path.starts_with("/upload/v1") && last == "files" => {
                Endpoint { takes_files: true, ..Endpoint::default() }
            }
            _ if path.contains("/cachedContents") => Endpoint::serving(Service::Store),
            _ => return None,
        })
    }

    fn read_request<'a>(&self, request: Value<'a>, prompt: &mut Prompt<'_, 'a>) -> bool {
        request::read(request, prompt)
    }

    /// A refused call may have had its turn's only signature, in an earlier event than the call that was left.
    fn amend_request(&self, _: &mut Scope, request: Value<'_>, edits: &mut Vec<Edit>) {
        let (mut has_refusal, mut has_call) = (false, false);
        for content in request.get("request").or(request).get("contents").elements() {
            if !content.get("role").is("model") {
                (has_refusal, has_call) = (false, false);
                continue;
            }
            for part in content.get("parts").elements() {
                has_refusal |= memchr::memmem::find(part.get("text").raw(), NOTICE.as_bytes()).is_some();
                let is_first_call = call_of(part).exists() && !std::mem::replace(&mut has_call, true);
                if is_first_call && has_refusal && !signature(part).exists() {
                    set_member(part, "thoughtSignature", NO_SIGNATURE, edits);
                }
            }
        }
    }

    fn read_reply(&self, reply: Value<'_>, shape: &mut Shape) {
        let outputs = [reply.get("metadata").get("output"), reply.get("response")];
        let inlined =
            outputs.iter().flat_map(|output| output.get("inlinedResponses").get("inlinedResponses").elements());
        for reply in inlined.chain([reply]) {
            read(reply, shape, |_, role, text, shape| shape.mark(role, text));
            for candidate in candidates(reply) {
                let parts: Vec<_> = candidate.get("content").get("parts").elements().collect();
                for citation in citations_of(candidate) {
                    let part = parts.get(citation.get("partIndex").number().unwrap_or(0) as usize);
                    part.iter().for_each(|part| shape.cite(part.get("text"), [citation].into_iter(), Unit::Bytes));
                }
            }
        }
        let names = [reply.get("name"), reply.get("file").get("name"), outputs[0].or(outputs[1]).get("responsesFile")];
        let is_stored = |name: &Value| {
            name.text()
                .is_some_and(|name| ["cachedContents/", "batches/", "files/"].iter().any(|kind| name.starts_with(kind)))
        };
        shape.history.names.extend(names.into_iter().filter(is_stored).map(Value::id));
    }

    fn read_event(&self, event: Value<'_>, _: &[u8], shape: &mut Shape) -> bool {
        let is_own = read(event, shape, |number, role, text, shape| {
            shape.push_text((if role == Role::Thinking { THINKING } else { ANSWER }, number), role, text);
        });
        for candidate in candidates(event) {
            shape.push_citations((ANSWER, number_of(candidate)), citations_of(candidate), Unit::Bytes);
            if candidate.get("finishReason").is_set() {
                shape.push(Delta::TextEnds(Some(number_of(candidate))));
            }
        }
        is_own
    }

    /// Gemini signs only the first of a turn's calls, and refuses a history whose first call is unsigned.
    fn refuse_calls(&self, refused: &RefusedCalls<'_>, edits: &mut Vec<Edit>) {
        let gone: HashSet<_> = refused.calls.iter().map(|(part, _)| part.id()).collect();
        if refused.message.is_array() {
            remove_items(refused.message, |call| gone.contains(&call.id()), edits);
            return;
        }
        refused.replace_blocks(UNTYPED_TEXT, edits);
        for &(part, _) in refused.calls.iter().filter(|(part, _)| signature(*part).is_string()) {
            let mut next = part.at(NodeId(part.nodes().end));
            while gone.contains(&next.id()) && !signature(next).exists() {
                next = part.at(NodeId(next.nodes().end));
            }
            if call_of(next).exists() && !signature(next).exists() {
                set_member(next, "thoughtSignature", &String::from_utf8_lossy(signature(part).raw()), edits);
            }
        }
    }

    fn error(&self, Error { status, fields, .. }: &Error<'_>) -> String {
        let name = if *status == StatusCode::FORBIDDEN { "PERMISSION_DENIED" } else { "INVALID_ARGUMENT" };
        format!(r#"{{"error":{{"code":{},"status":"{name}",{fields}}}}}"#, status.as_u16())
    }

    /// An error is bare JSON, even among events, and the SDKs look for just that.
    fn error_event(&self, error: &Error<'_>, _: Framing) -> Bytes {
        Framing::Lines.event("", &self.error(error))
    }
}

/// Each field is taken in both spellings.
fn either<'a>(object: Value<'a>, camel: &str, snake: &str) -> Value<'a> {
    object.get(camel).or(object.get(snake))
}

fn call_of(part: Value<'_>) -> Value<'_> {
    either(part, "functionCall", "function_call")
}

fn signature(part: Value<'_>) -> Value<'_> {
    either(part, "thoughtSignature", "thought_signature")
}

fn is_thought(part: Value<'_>) -> bool {
    part.get("thought").raw() == b"true"
}

fn number_of(candidate: Value<'_>) -> u64 {
    candidate.get("index").number().unwrap_or(0)
}

fn citations_of(candidate: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let (grounding, sources) = (candidate.get("groundingMetadata"), candidate.get("citationMetadata"));
    let segments = grounding.get("groundingSupports").elements().map(|support| support.get("segment"));
    segments.chain(sources.get("citationSources").or(sources.get("citations")).elements())
}

/// A tool that Gemini runs, by its key in either spelling. Those that search or fetch take no list of domains.
pub(super) fn hosted_tool(key: &str) -> (String, Option<Reach>) {
    let mut words = key.split('_');
    let capitalised = |word: &str| word.get(..1).map_or(word.into(), |first| first.to_uppercase() + &word[1..]);
    let name = words.next().unwrap_or_default().to_owned() + &words.map(capitalised).collect::<String>();
    let reach = (name == "urlContext"
        || name.starts_with("googleSearch")
        || name.ends_with("WebSearch")
        || name.ends_with("AiSearch"))
    .then_some(Reach::Anywhere);
    (name, reach)
}

/// Code Assist wraps a reply in `response`.
fn candidates(reply: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    reply.all("response").chain([reply]).flat_map(|reply| reply.all("candidates")).flat_map(Value::elements)
}

fn read(reply: Value<'_>, shape: &mut Shape, text: impl Fn(u64, Role, Value<'_>, &mut Shape)) -> bool {
    let mut is_own = false;
    for candidate in candidates(reply) {
        is_own |= candidate.get("finishReason").is_set();
        for part in candidate.get("content").get("parts").elements() {
            is_own = true;
            text(
                number_of(candidate),
                if is_thought(part) { Role::Thinking } else { Role::Answer },
                part.get("text"),
                shape,
            );
            shape.spell(part.get("text"), candidate.get("logprobsResult"), "{}");
            let call = call_of(part);
            if call.is_object() {
                // Vertex can send arguments in pieces. Rules can't judge those, and a call with no name tells them so.
                let is_partial = call.get("partialArgs").exists() || call.get("willContinue").raw() == b"true";
                let callee = if is_partial { Callee::default() } else { Callee::named(call.get("name")) };
                shape.add_call(callee, Slot::new(candidate, part), call, "args");
            }
        }
    }
    // The Live API has no text to put in a call's place, so a refused one is left out.
    let calls = reply.get("toolCall").get("functionCalls");
    for call in calls.elements() {
        is_own = true;
        shape.add_call(Callee::named(call.get("name")), Slot::new(calls, call), call, "args");
    }
    let usage = reply.get("usageMetadata").or(reply.get("response").get("usageMetadata"));
    shape.count_tokens(
        usage,
        &["promptTokenCount", "toolUsePromptTokenCount"],
        &["candidatesTokenCount", "thoughtsTokenCount"],
    );
    if is_own || usage.exists() {
        shape.claim();
    }
    is_own
}
