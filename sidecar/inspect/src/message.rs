//! One whole body or message: finds out what it is, has it judged, and splices the edits in.

use crate::content::sniff::{Media, Wide, is_binary, is_form};
use crate::content::{Content, Format};
use crate::denial::explain;
use crate::edit::{Edit, splice};
use crate::guard::{Passed, gate, pass};
use crate::json::{Document, JsonError, opens_container};
use crate::mcp::{self, Answer, Hints};
use crate::scope::{Cx, Direction, Stop, over_limit};
use crate::shape::{Role, Shape};
use crate::tools::{Judged, judge_definitions, judge_model_calls};
use crate::work::Held;
use crate::{Check, Finding, Protocol, Unscanned, model, unparsed};

/// What the transport knows about something that the agent sends.
#[derive(Clone, Copy)]
pub struct Sending<'a> {
    pub media: &'a Media,
    /// What the path and headers, or the session, say that it is.
    pub protocol: Protocol,
    pub mcp: Hints<'a>,
}

#[derive(Default)]
pub struct Sent {
    /// None if it goes as it came.
    pub rewritten: Option<Vec<u8>>,
    pub answer: Option<Answer>,
}

/// None if the bytes are not JSON that we can hold as a document.
pub fn parse<'a>(cx: Cx<'_>, body: &'a [u8]) -> Result<Option<Document<'a>>, Stop> {
    let max_depth = cx.engine.limits.max_json_depth;
    match opens_container(body).then(|| Document::parse(body, max_depth)) {
        Some(Err(JsonError::TooDeep)) => Err(cx.stop(over_limit("max-json-depth", "the depth of the JSON", max_depth))),
        parsed => Ok(parsed.and_then(Result::ok)),
    }
}

pub fn format_of<'a>(cx: Cx<'_>, media: &'a Media, body: &[u8]) -> Format<'a> {
    match media {
        Media::Multipart { boundary } if !opens_container(body) => Format::Multipart { boundary },
        _ if matches!(media, Media::Binary | Media::Grpc | Media::Frames) || is_binary(body) => {
            cx.note_unscanned(Unscanned::OpaqueFormat);
            Format::Binary
        }
        _ if opens_container(body) || body.starts_with(b"\"") => Format::Escaped,
        Media::Form if is_form(body) => Format::Form,
        _ => Format::Text,
    }
}

fn finish(cx: Cx<'_>, source: &[u8], mut edits: Vec<Edit>) -> Result<Option<Vec<u8>>, Stop> {
    if edits.is_empty() {
        return Ok(None);
    }
    cx.check_room(source.len() + edits.iter().map(|edit| size_of::<Edit>() + 2 * edit.text.len()).sum::<usize>())?;
    Ok(Some(splice(source, &mut edits)))
}

/// A wide body as UTF-8, which counts against the message while it is held.
fn narrow<'a>(cx: Cx<'a>, wide: Wide, body: &[u8]) -> Result<(String, Held<'a>), Stop> {
    cx.check_room(body.len() / 2 * 3)?;
    let text = wide.decode(body);
    let held = cx.hold(text.len())?;
    Ok((text, held))
}

fn widen(cx: Cx<'_>, wide: Wide, text: Option<Vec<u8>>) -> Result<Option<Vec<u8>>, Stop> {
    text.map(|text| cx.check_room(text.len() * (1 + wide.width())).map(|()| wide.encode(&text))).transpose()
}

/// Judges what the agent sends.
pub async fn outbound(cx: Cx<'_>, sending: Sending<'_>, body: &[u8]) -> Result<Sent, Stop> {
    let Some(wide) = Wide::of(body) else { return outbound_bytes(cx, sending, body).await };

    let sent = {
        let (text, _held) = narrow(cx, wide, body)?;
        Box::pin(outbound_bytes(cx, sending, text.as_bytes())).await?
    };
    let rewritten = widen(cx, wide, sent.rewritten)?;
    // It may only look wide, and its reader may take it for bytes.
    Box::pin(as_bytes(cx, Direction::Outbound, rewritten.as_deref().unwrap_or(body))).await?;
    Ok(Sent { rewritten, ..sent })
}

pub async fn as_bytes(cx: Cx<'_>, direction: Direction, body: &[u8]) -> Result<(), Stop> {
    pass(cx, direction, Content::Other(Format::Binary, body), &Shape::default(), "body").await.map(drop)
}

async fn outbound_bytes(cx: Cx<'_>, sending: Sending<'_>, body: &[u8]) -> Result<Sent, Stop> {
    let document = parse(cx, body)?;
    let _nodes = cx.hold(document.as_ref().map_or(0, Document::bytes))?;
    if let Some(document) = document.as_ref().filter(|it| sending.protocol == Protocol::Mcp || mcp::is_rpc(it.root())) {
        let (passed, answer) = mcp::judge_outbound(cx, document, sending.mcp).await?;
        let complete = answer.as_ref().is_some_and(|answer| answer.complete);
        let rewritten = if complete { None } else { rewrite(cx, body, passed, None)? };
        return Ok(Sent { rewritten, answer });
    }
    if let Some(refusal) = sending.mcp.refusal {
        return Err(Box::new(refusal.clone()));
    }
    let rewritten = match &document {
        Some(document) => outbound_json(cx, sending.protocol, document).await?,
        None => {
            let shape = unparsed::outbound_shape(cx, sending.protocol, body)?;
            let format = format_of(cx, sending.media, body);
            let passed = pass(cx, Direction::Outbound, Content::Other(format, body), &shape, "body").await?;
            let rewritten = finish(cx, body, passed.edits)?;
            if let Some(rewritten) = &rewritten {
                let _held = cx.hold(rewritten.len())?;
                gate(cx, Content::Other(format, rewritten), &shape, &passed.replaced)?;
            }
            rewritten
        }
    };
    Ok(Sent { rewritten, answer: None })
}

async fn outbound_json(cx: Cx<'_>, hint: Protocol, document: &Document<'_>) -> Result<Option<Vec<u8>>, Stop> {
    let (root, mut shape) = (document.root(), Shape::default());
    model::read_request(root, Some(hint), &mut shape);
    shape.sort();
    if shape.is_model() {
        cx.set_asked_model(true);
        let name = root.get("model").text().map(|name| cx.engine.redact(&name));
        cx.report(|report| (report.protocol, report.model) = (shape.protocol, name.or(report.model.take())));
    }
    let mut passed = pass(cx, Direction::Outbound, Content::Json(document), &shape, "body").await?;
    if !cx.engine.plan.tools.is_empty() && shape.is_model() {
        Box::pin(judge_definitions(cx, document, &shape, &mut passed)).await;
    }
    let refused: Vec<_> =
        passed.refused.iter().map(|(at, finding)| (&shape.parts[*at], explain(finding, None))).collect();
    model::refuse(document, &refused, &mut passed.edits);
    if shape.protocol == Protocol::OpenAiResponses {
        model::strip_own_ids(root, &mut passed.edits);
        model::supply_outputs(cx, root, &mut passed.edits);
    }
    rewrite(cx, document.source, passed, Some(hint))
}

/// Splices outbound JSON and puts the result through the gate. `model_hint` is None for MCP.
fn rewrite(cx: Cx<'_>, source: &[u8], passed: Passed, model_hint: Option<Protocol>) -> Result<Option<Vec<u8>>, Stop> {
    let only_structure = passed.edits.iter().all(|edit| edit.guard.is_none());
    let Some(rewritten) = finish(cx, source, passed.edits)? else { return Ok(None) };
    if only_structure {
        return Ok(Some(rewritten));
    }
    let _held = cx.hold(rewritten.len())?;
    cx.check_room(Document::most_bytes(rewritten.len()))?;
    let Ok(document) = Document::parse(&rewritten, cx.engine.limits.max_json_depth) else {
        return Err(cx.stop(Finding::new(
            Check::Gate,
            "failed-rewrite",
            "the message can't be rewritten and stay JSON",
        )));
    };
    let (_nodes, mut shape) = (cx.hold(document.bytes())?, Shape::default());
    match model_hint {
        Some(hint) => model::read_request(document.root(), Some(hint), &mut shape),
        None => mcp::read_outbound(document.root(), &mut shape),
    }
    shape.sort();
    gate(cx, Content::Json(&document), &shape, &passed.replaced)?;
    drop(shape);
    drop(document);
    Ok(Some(rewritten))
}

/// Judges a whole reply that is no stream of events. None if it goes as it came.
pub async fn inbound(cx: Cx<'_>, media: &Media, body: &[u8]) -> Result<Option<Vec<u8>>, Stop> {
    let Some(wide) = Wide::of(body) else { return inbound_bytes(cx, media, body).await };

    let rewritten = {
        let (text, _held) = narrow(cx, wide, body)?;
        Box::pin(inbound_bytes(cx, media, text.as_bytes())).await?
    };
    let rewritten = widen(cx, wide, rewritten)?;
    Box::pin(as_bytes(cx, Direction::Inbound, rewritten.as_deref().unwrap_or(body))).await?;
    Ok(rewritten)
}

async fn inbound_bytes(cx: Cx<'_>, media: &Media, body: &[u8]) -> Result<Option<Vec<u8>>, Stop> {
    let edits = match parse(cx, body)? {
        Some(document) => {
            let _nodes = cx.hold(document.bytes())?;
            let (root, mut shape) = (document.root(), Shape::default());
            model::read_reply(root, &mut shape);
            if !(shape.is_model() && cx.asked_model()) && expects_rpc(cx, &document) {
                mcp::judge_inbound(cx, &document, "reply").await?
            } else if !shape.is_model() && *media == Media::Binary {
                inbound_other(cx, Format::Binary, body, "reply").await?
            } else {
                shape.sort();
                inbound_json(cx, &document, &shape, &mut Judged::default(), "reply").await?
            }
        }
        None => inbound_other(cx, format_of(cx, media, body), body, "reply").await?,
    };
    finish(cx, body, edits)
}

/// Whether JSON from the far end is JSON-RPC, by its own word or because a request waits for it.
pub fn expects_rpc(cx: Cx<'_>, document: &Document<'_>) -> bool {
    let root = document.root();
    mcp::is_rpc(root) || root.get("result").exists() && cx.scope.state.lock().conversation.is_some()
}

/// Judges a model's reply or event, or any other JSON that is not MCP.
pub async fn inbound_json(
    cx: Cx<'_>,
    document: &Document<'_>,
    shape: &Shape<'_>,
    judged: &mut Judged,
    place: &str,
) -> Result<Vec<Edit>, Stop> {
    let content = Content::Json(document);
    let mut passed = pass(cx, Direction::Inbound, content, shape, place).await?;
    if !shape.is_model() {
        return Ok(passed.edits);
    }
    let (input, output) = model::usage(document.root());
    cx.report(|report| {
        if report.protocol != Protocol::Mcp {
            report.protocol = shape.protocol;
        }
        (report.input_tokens, report.output_tokens) = (input.or(report.input_tokens), output.or(report.output_tokens));
    });
    if shape.parts.iter().any(|part| part.role == Role::Call) {
        Box::pin(judge_model_calls(cx, content, shape, &mut passed, judged)).await;
    }
    let reason = |finding| explain(finding, Some(cx.scope.id));
    let refused: Vec<_> = passed.refused.iter().map(|(at, finding)| (&shape.parts[*at], reason(finding))).collect();
    if !refused.is_empty() {
        model::refuse(document, &refused, &mut passed.edits);
        model::remember_refusals(cx, document.root(), &refused);
    }
    Ok(passed.edits)
}

/// Judges what is no JSON document.
pub async fn inbound_other(cx: Cx<'_>, format: Format<'_>, body: &[u8], place: &str) -> Result<Vec<Edit>, Stop> {
    let shape = unparsed::inbound_shape(cx, format, body)?;
    Ok(pass(cx, Direction::Inbound, Content::Other(format, body), &shape, place).await?.edits)
}
