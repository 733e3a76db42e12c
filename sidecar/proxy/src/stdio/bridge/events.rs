//! Reads a server's event stream into messages.

use crate::stdio::message::{Collector, Message};

/// More than any field's name, event's type or id needs.
const MAX_FIELD_BYTES: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    /// Empty for the default type, `message`.
    pub kind: String,
    pub data: Message,
}

pub struct Events {
    data: Collector,
    /// The line so far, unless it is data.
    line: Vec<u8>,
    in_data: bool,
    after_return: bool,
    kind: String,
    /// Where to resume the stream.
    pub last_id: Option<String>,
    pub retry_millis: Option<u64>,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        let (line, kind, data) = (Vec::new(), String::new(), Collector::new(limit));
        Self { data, line, in_data: false, after_return: false, kind, last_id: None, retry_millis: None }
    }

    pub fn push(&mut self, mut chunk: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some((&byte, rest)) = chunk.split_first() {
            let after_return = std::mem::replace(&mut self.after_return, byte == b'\r');
            match byte {
                b'\n' if after_return => {}
                b'\r' | b'\n' => events.extend(self.end_line()),
                _ if self.in_data => {
                    let (data, rest) = chunk.split_at(memchr::memchr2(b'\r', b'\n', chunk).unwrap_or(chunk.len()));
                    // The one space after the colon is no part of the data.
                    self.data.push(if self.line.is_empty() { data } else { data.strip_prefix(b" ").unwrap_or(data) });
                    self.line.clear();
                    chunk = rest;
                    continue;
                }
                _ if self.line.len() < MAX_FIELD_BYTES => {
                    self.line.push(byte);
                    self.in_data = self.line == b"data:";
                }
                _ => {}
            }
            chunk = rest;
        }
        events
    }

    fn end_line(&mut self) -> Option<Event> {
        let line = std::mem::take(&mut self.line);
        if std::mem::take(&mut self.in_data) {
            self.data.push(b" ");
            return None;
        }
        if line.is_empty() {
            let kind = std::mem::take(&mut self.kind);
            return Some(Event { kind, data: trimmed(self.data.finish()?) });
        }
        match String::from_utf8_lossy(&line).split_once(':').map(|(name, value)| (name, value.trim()))? {
            ("event", kind) if kind != "message" => self.kind = kind.to_owned(),
            ("id", id) => self.last_id = Some(id.to_owned()),
            ("retry", millis) => self.retry_millis = millis.parse().ok(),
            _ => {}
        }
        None
    }
}

pub fn trimmed(message: Message) -> Message {
    match message {
        Message::Whole(bytes) => Message::Whole(bytes.slice_ref(bytes.trim_ascii())),
        outline => outline,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_of_a_stream_gives_the_same_events() {
        let stream = ": hi\r\n\r\nid: 4\rdata:\r\revent: endpoint\ndata: /in\n\nevent: message\ndata:{\"a\":\r\ndata: 1}\r\n\r\n";
        let event = |kind: &str, data: &'static str| Event { kind: kind.into(), data: Message::Whole(data.into()) };
        for size in 1..stream.len() {
            let mut events = Events::new(100);
            let read: Vec<_> = stream.as_bytes().chunks(size).flat_map(|chunk| events.push(chunk)).collect();
            assert_eq!(read, [event("endpoint", "/in"), event("", "{\"a\": 1}")]);
            assert_eq!(events.last_id.as_deref(), Some("4"));
        }
    }
}
