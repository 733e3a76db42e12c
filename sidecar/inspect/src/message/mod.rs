//! One whole body or message: finds out what it is, and takes it through the guards and the rules.

mod inbound;
mod outbound;

use bytes::Bytes;

pub use self::inbound::Inbound;
pub use self::outbound::{Outbound, Sent};
use crate::body::file::FileKind;
use crate::body::mail::is_mail;
use crate::body::sniff::{Media, is_form};
use crate::body::{Body, Format};
use crate::json::{Document, JsonError, Source, opens_container};
use crate::scope::Scope;
use crate::step::Stop;
use crate::{Engine, Finding};

impl Engine {
    /// About how much memory judging a body takes: a rewritten copy, the copies that custom guards are shown, and for
    /// each value its node and a guard's text.
    pub fn likely_work(&self, body: &[u8]) -> usize {
        let copies = if self.custom_guards.is_empty() { 1 } else { 3 };
        copies * body.len() + if opens_container(body) { 2 * Document::most_bytes_of(body) } else { 0 }
    }
}

/// The bytes decide wherever they can, since clients parse a body whatever its label says.
pub fn parse(scope: &mut Scope, media: &Media, bytes: Bytes) -> Result<Body<'static>, Stop> {
    let max_depth = scope.engine.limits.max_json_depth;
    let may_be_json = opens_container(&bytes);
    if may_be_json {
        scope.refresh_room();
        if Document::most_bytes(bytes.len()) > scope.room() {
            scope.check_spare(Document::most_bytes_of(&bytes))?;
        }
    }
    match may_be_json.then(|| Document::of(Source::Owned(bytes.clone()), max_depth)) {
        Some(Ok(document)) => scope.reserve(document.bytes()).map(|()| Body::Json(document)),
        Some(Err(JsonError::TooDeep)) => {
            Err(scope.log.stop(Finding::over_limit("max-json-depth", "the depth of the JSON", max_depth)))
        }
        _ => Ok(Body::owned(format_of(media, &bytes), bytes)),
    }
}

fn format_of(media: &Media, bytes: &[u8]) -> Format {
    match media {
        Media::Multipart { boundary } if !opens_container(bytes) => Format::Multipart { boundary: boundary.clone() },
        Media::Otlp(signal) => Format::Otlp(*signal),
        _ if FileKind::of(bytes) != FileKind::Text => Format::File,
        _ if opens_container(bytes) && memchr::memmem::find(bytes, b"}\n").is_some() => Format::Escaped,
        Media::Binary if is_mail(bytes) => Format::Text,
        Media::Binary | Media::Grpc | Media::Frames => Format::File,
        _ if opens_container(bytes) || bytes.starts_with(b"\"") => Format::Escaped,
        Media::Form if is_form(bytes) => Format::Form,
        _ => Format::Text,
    }
}
