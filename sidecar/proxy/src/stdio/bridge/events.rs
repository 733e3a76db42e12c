//! Reads a server's event stream into messages.

use bytes::Bytes;
use outrider_inspect::{Frame, Framer, Framing};

use crate::stdio::message::{Collector, Message};

/// Room for an event's fields beside its data.
const MAX_FIELD_BYTES: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    /// Empty for the default type, `message`.
    pub kind: String,
    pub data: Message,
}

pub struct Events {
    framer: Framer,
    limit: usize,
    data: Collector,
    /// The event is too large to hold, and what comes of it now is all taken for data.
    is_oversized: bool,
    kind: String,
    /// Where to resume the stream.
    pub last_id: Option<String>,
    pub retry_millis: Option<u64>,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        let (framer, data) = (Framer::new(Framing::Sse), Collector::new(limit));
        Self { framer, limit, data, is_oversized: false, kind: String::new(), last_id: None, retry_millis: None }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Vec<Event> {
        let (mut chunk, mut events) = (Bytes::copy_from_slice(chunk), Vec::new());
        while let Some(frame) = self.framer.next(&mut chunk) {
            self.take(&frame);
            self.is_oversized = false;
            let kind = std::mem::take(&mut self.kind);
            events.extend(self.data.finish().map(|data| Event { kind, data: trimmed(data) }));
        }
        if self.framer.held() > self.limit.saturating_add(MAX_FIELD_BYTES)
            && let Some(start) = self.framer.rest()
        {
            self.take(&start);
            self.is_oversized = true;
        }
        events
    }

    fn take(&mut self, frame: &Frame) {
        if self.is_oversized {
            return self.data.push(&frame.raw);
        }
        let text = |value: &[u8]| String::from_utf8_lossy(value).trim().to_owned();
        self.kind = Some(text(&frame.last_name())).filter(|kind| kind != "message").unwrap_or_default();
        self.last_id = frame.other("id").map(text).or(self.last_id.take());
        self.retry_millis = frame.other("retry").and_then(|millis| text(millis).parse().ok()).or(self.retry_millis);
        self.data.push(frame.payload.as_deref().unwrap_or_default());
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
