//! Amazon's event stream: binary frames with headers and checksums. A `chunk` holds its event in base64, inside JSON.

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use bytes::Bytes;
use data_encoding::BASE64;

use super::Frame;
use crate::body::base64::Base64;
use crate::json::Document;

/// The prelude and the two checksums.
const SHORTEST: usize = 16;

/// How much of `chunk` completes the frame that `partial` begins.
pub fn end(partial: &[u8], chunk: &[u8]) -> Option<usize> {
    let prefix: Vec<u8> = partial.iter().chain(chunk).take(4).copied().collect();
    let length = (u32::from_be_bytes(prefix.try_into().ok()?) as usize).max(SHORTEST);
    Some(length.saturating_sub(partial.len())).filter(|end| *end <= chunk.len())
}

fn event_type(message: &Message) -> Option<&str> {
    let header = message.headers().iter().rfind(|header| header.name().as_str() == ":event-type")?;
    Some(header.value().as_string().ok()?.as_str())
}

fn content_of_chunk(message: &Message) -> Option<Vec<u8>> {
    let document = Document::parse(message.payload(), 8).ok().filter(|_| event_type(message) == Some("chunk"))?;
    Base64::of(&document.root().get("bytes").bytes()?).decode()
}

/// A frame that is damaged, which no SDK reads, is scanned as bytes.
pub fn frame(raw: Bytes) -> Frame {
    let Ok(message) = read_message_from(raw.clone()) else { return Frame::message(raw) };
    let name =
        event_type(&message).and_then(|name| memchr::memmem::find(&raw, name.as_bytes()).map(|at| at..at + name.len()));
    let payload = content_of_chunk(&message).map_or(message.payload().clone(), Bytes::from);
    Frame { raw, payload: Some(payload), name: name.unwrap_or_default(), ..Frame::default() }
}

pub fn rewrite(raw: &Bytes, payload: Vec<u8>) -> Bytes {
    let Ok(message) = read_message_from(raw.clone()) else { return payload.into() };
    let payload = if content_of_chunk(&message).is_some() { in_chunk(&payload) } else { payload };
    write(&Message::new_from_parts(message.headers().into(), payload))
}

pub fn event(name: &str, json: &str) -> Bytes {
    own("event", name, json.into())
}

pub fn chunk(json: &str) -> Bytes {
    own("event", "chunk", in_chunk(json.as_bytes()))
}

pub fn exception(name: &str, json: &str) -> Bytes {
    own("exception", name, json.into())
}

fn in_chunk(event: &[u8]) -> Vec<u8> {
    format!(r#"{{"bytes":"{}"}}"#, BASE64.encode(event)).into()
}

fn own(kind: &str, name: &str, payload: Vec<u8>) -> Bytes {
    let headers =
        [(":message-type".into(), kind), (format!(":{kind}-type"), name), (":content-type".into(), "application/json")];
    let headers =
        headers.map(|(name, value): (String, _)| Header::new(name, HeaderValue::String(value.to_owned().into())));
    write(&Message::new_from_parts(headers.into(), payload))
}

/// Empty for a payload of over 4 GiB, which the limit on events rules out.
fn write(message: &Message) -> Bytes {
    let mut frame = Vec::new();
    write_message_to(message, &mut frame).map_or(Bytes::new(), |()| frame.into())
}
