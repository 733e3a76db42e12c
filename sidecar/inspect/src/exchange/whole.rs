//! Drives one whole body through the core: takes its envelope off, has the content judged, and seals it again.

use bytes::Bytes;

use super::driver::drive;
use super::fields::scan_plain;
use crate::Protocol;
use crate::body::charset::Charset;
use crate::body::envelope::{Envelope, Opened};
use crate::body::file::FileKind;
use crate::body::sniff::Media;
use crate::body::{Body, Format};
use crate::message::{Inbound, Outbound, Sent, parse};
use crate::protocol::is_batch;
use crate::rules::Evaluator;
use crate::scope::{Direction, Scope};
use crate::step::Stop;

pub async fn outbound(scope: &mut Scope, media: &Media, body: &Bytes, refusal: Option<Stop>) -> Result<Sent, Stop> {
    let (mut opened, mut inner) = (open(scope, media, body)?, media);
    match (&opened, media) {
        (Some(Opened { envelope: Envelope::Batch(_), .. }), _) => inner = &Media::Text,
        (_, Media::Chunked(content)) => inner = content,
        _ => {}
    }
    let mut message = Outbound::new(scope, inner, content_of(&mut opened, body), refusal)?;
    let sent = drive(scope, |scope| message.run(scope)).await?;
    drop(message);
    Ok(Sent { rewritten: seal(scope, Direction::Outbound, opened, body, sent.rewritten).await?, ..sent })
}

/// None if the reply goes as it came.
pub async fn inbound(scope: &mut Scope, media: &Media, body: &Bytes) -> Result<Option<Vec<u8>>, Stop> {
    let mut opened = in_utf8(scope, media, body)?;
    let parsed = parse(scope, media, content_of(&mut opened, body))?;
    let (mut message, mut evaluator) = (Inbound::whole(scope, media, parsed)?, Evaluator::default());
    drive(scope, |scope| message.run(scope, &mut evaluator)).await?;
    let rewritten = message.scan.rewritten(scope)?;
    drop(message);
    seal(scope, Direction::Inbound, opened, body, rewritten).await
}

/// A reply that is never rewritten.
pub async fn download(scope: &mut Scope, body: &Bytes) -> Result<(), Stop> {
    let mut opened = in_utf8(scope, &Media::Binary, body)?;
    let format = if scope.request.gets_git_lines() { Format::Bytes } else { Format::File };
    scan_plain(scope, Direction::Inbound, "body", Body::owned(format, content_of(&mut opened, body))).await?;
    seal(scope, Direction::Inbound, opened, body, None).await.map(drop)
}

fn content_of(opened: &mut Option<Opened>, body: &Bytes) -> Bytes {
    opened.as_mut().map_or_else(|| body.clone(), |opened| std::mem::take(&mut opened.content))
}

fn open(scope: &mut Scope, media: &Media, body: &Bytes) -> Result<Option<Opened>, Stop> {
    let boundary = if let Media::Multipart { boundary } = media { Some(&boundary[..]) } else { None };
    let opened = match media {
        Media::Chunked(_) => scope.check_room(body.len()).map(|()| Opened::chunked(body))?,
        Media::Otlp(_) if scope.request.protocol == Protocol::Grpc => Opened::grpc(body, scope.room() / 2),
        _ if scope.request.endpoint.takes_files => {
            scope.check_room(2 * body.len())?;
            Opened::batch(body, boundary).filter(|opened| is_batch(&opened.content, &scope.request.endpoint))
        }
        _ => None,
    };
    scope.reserve(opened.as_ref().map_or(0, |opened| opened.content.len()))?;
    if opened.is_some() { Ok(opened) } else { in_utf8(scope, media, body) }
}

fn in_utf8(scope: &mut Scope, media: &Media, body: &Bytes) -> Result<Option<Opened>, Stop> {
    let is_text = |charset: &Charset| charset.is_wide() || FileKind::of(body) == FileKind::Text;
    let Some(charset) = Charset::of(media.charset(), body).filter(is_text) else { return Ok(None) };
    scope.refresh_room();
    scope.check_room(body.len() / 2 * 3)?;
    let opened = Opened::charset(charset, body);
    scope.reserve(opened.as_ref().map_or(0, |opened| opened.content.len())).map(|()| opened)
}

async fn seal(
    scope: &mut Scope,
    direction: Direction,
    opened: Option<Opened>,
    body: &Bytes,
    content: Option<Vec<u8>>,
) -> Result<Option<Vec<u8>>, Stop> {
    let Some(Opened { envelope, beside, .. }) = opened else { return Ok(content) };
    scope.reserved = 0;
    scope.check_room(2 * content.as_ref().map_or(body.len(), |content| content.len().max(body.len())))?;
    let rewritten = content.map(|content| Bytes::from(envelope.seal(body, content)));
    let beside = match envelope {
        // It may only look wide, and its reader may take it for bytes.
        Envelope::Charset(charset) if charset.is_wide() => rewritten.clone().unwrap_or(body.clone()),
        Envelope::Chunked | Envelope::Grpc if rewritten.is_some() => Bytes::new(),
        _ => beside.into(),
    };
    Box::pin(scan_plain(scope, direction, "body", Body::owned(Format::Bytes, beside))).await?;
    Ok(rewritten.map(Vec::from))
}
