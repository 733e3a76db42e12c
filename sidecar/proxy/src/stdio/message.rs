//! One JSON-RPC message: cutting it from a stream within a size limit, and reading just enough to answer it.

use std::io::{self, BufRead};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

/// The same code as for a refusal over HTTP, outside JSON-RPC's reserved range.
pub const REFUSED: i32 = -31403;
/// JSON-RPC's internal error.
pub const FAILED: i32 = -32603;
const MAX_OUTLINE_BYTES: usize = 4096;
/// A longer message is not parsed to see whether it is a cancellation.
const MAX_CANCELLATION_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

/// A line for one side, without its newline.
pub type Delivery = (Side, Bytes);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Whole(Bytes),
    /// It was past the limit. This is its top level alone, which tells whom to answer.
    Outline(Bytes),
}

/// Gathers one message's pieces.
pub struct Collector {
    limit: usize,
    bytes: Vec<u8>,
    outline: Option<Outliner>,
}

impl Collector {
    pub fn new(limit: usize) -> Self {
        Self { limit, bytes: Vec::new(), outline: None }
    }

    pub fn push(&mut self, piece: &[u8]) {
        if self.outline.is_none() && self.bytes.len() + piece.len() > self.limit {
            self.outline.insert(Outliner::default()).push(&std::mem::take(&mut self.bytes));
        }
        match &mut self.outline {
            Some(outline) => outline.push(piece),
            None => self.bytes.extend_from_slice(piece),
        }
    }

    /// Starts afresh. `None` if there was only white space.
    pub fn finish(&mut self) -> Option<Message> {
        if let Some(outline) = self.outline.take() {
            return Some(Message::Outline(outline.kept.into()));
        }
        let mut bytes = std::mem::take(&mut self.bytes);
        // To JSON a carriage return is white space, but Python ends a line there, and would find a message inside
        // this one that was never judged. One at the very end is harmless.
        let mut from = 0;
        while let Some(at) = memchr::memchr2(b'\r', b'\n', &bytes[from..]).map(|at| from + at) {
            if at + 1 < bytes.len() || bytes[at] == b'\n' {
                bytes[at] = b' ';
            }
            from = at + 1;
        }
        (!bytes.trim_ascii().is_empty()).then(|| Message::Whole(bytes.into()))
    }
}

/// The next line that is not blank, or `None` at the end.
pub fn read_line(input: &mut impl BufRead, limit: usize) -> io::Result<Option<Message>> {
    let mut collector = Collector::new(limit);
    loop {
        let available = match input.fill_buf() {
            Ok([]) => return Ok(collector.finish()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            other => other?,
        };
        let end = memchr::memchr(b'\n', available);
        let taken = end.unwrap_or(available.len());
        collector.push(&available[..taken]);
        input.consume(taken + usize::from(end.is_some()));
        if let Some(message) = end.and_then(|_| collector.finish()) {
            return Ok(Some(message));
        }
    }
}

/// Keeps a JSON text's top level, and empties each array and object in it.
#[derive(Default)]
struct Outliner {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Outliner {
    fn push(&mut self, piece: &[u8]) {
        for &byte in piece {
            let before = self.depth;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => self.depth += 1,
                b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if before.min(self.depth) <= 1 && self.kept.len() < MAX_OUTLINE_BYTES {
                self.kept.push(byte);
            }
        }
    }
}

/// What is needed to answer a message. It decides no verdict, so it may be lenient.
#[derive(Debug, Default, Deserialize)]
pub struct Envelope {
    pub id: Option<Value>,
    pub method: Option<String>,
}

impl Envelope {
    pub fn of(message: &[u8]) -> Self {
        serde_json::from_slice(message).unwrap_or_default()
    }

    /// An error for whoever would otherwise wait for ever: a request's sender, or a response's receiver.
    pub fn error(&self, from: Side, code: i32, message: &str) -> Option<Delivery> {
        let reply = json!({"jsonrpc": "2.0", "id": self.id.as_ref()?, "error": {"code": code, "message": message}});
        Some((if self.method.is_some() { from } else { from.other() }, reply.to_string().into()))
    }
}

/// The id of the request that `message` cancels.
pub fn cancelled_request(message: &[u8]) -> Option<Value> {
    if message.len() > MAX_CANCELLATION_BYTES || Envelope::of(message).method? != "notifications/cancelled" {
        return None;
    }
    Some(serde_json::from_slice::<Value>(message).ok()?.pointer_mut("/params/requestId")?.take())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(input: &str, limit: usize, buffer: usize) -> Vec<Message> {
        let mut input = io::BufReader::with_capacity(buffer, input.as_bytes());
        std::iter::from_fn(|| read_line(&mut input, limit).unwrap()).collect()
    }

    #[test]
    fn any_split_gives_the_same_lines_and_a_last_one_needs_no_newline() {
        let expected = ["{\"a\":1}\r", "{\"b\":2}"].map(|line| Message::Whole(line.into()));
        for buffer in 1..24 {
            assert_eq!(lines("{\"a\":1}\r\n\n \r\n{\"b\":2}", 100, buffer), expected);
        }
    }

    #[test]
    fn a_carriage_return_cannot_hide_one_message_inside_another() {
        let read = lines("{\"a\":\r{\"method\":\"tools/call\"}\r}\n", 100, 8);
        assert_eq!(read, [Message::Whole("{\"a\": {\"method\":\"tools/call\"} }".into())]);
    }

    #[test]
    fn a_message_past_the_limit_keeps_its_own_id_wherever_that_stands() {
        let long = format!(r#"{{"result":{{"id":1,"text":"}}\"{}"}},"jsonrpc":"2.0","id":7}}"#, "x".repeat(9000));
        for buffer in [1, 7, 20_000] {
            let read = lines(&format!("{long}\n{{}}\n"), 64, buffer);
            let outline = Message::Outline(r#"{"result":{},"jsonrpc":"2.0","id":7}"#.into());
            assert_eq!(read, [outline, Message::Whole("{}".into())]);
        }
    }
}
