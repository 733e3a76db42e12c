//! Scans bytes that are never changed or held back: downloads, gRPC messages and plain TCP.

use outrider_native::STREAM_CONTEXT;

use crate::content::{Leaf, LeafKind};
use crate::guard::{Group, Judge, Selection, Spot, Subject, Treatment, consult};
use crate::scope::{Cx, Direction, Stop};
use crate::shape::Role;

/// The most of a match that may lie in earlier chunks.
const MAX_OVERLAP: usize = 16 * 1024;

/// The end of what has passed, so that a match across two chunks is found.
pub struct Watch {
    role: Role,
    tail: Vec<u8>,
}

impl Watch {
    pub fn new(role: Role) -> Self {
        Self { role, tail: Vec::new() }
    }

    pub async fn push(&mut self, cx: Cx<'_>, direction: Direction, chunk: &[u8]) -> Result<(), Stop> {
        let selection = Selection::new(cx, direction, self.role, false);
        if selection.is_empty() || chunk.is_empty() {
            return Ok(());
        }
        let old = self.tail.len();
        let window = [&self.tail, chunk].concat();
        let leaf = Leaf { text: &window, key: b"", kind: LeafKind::Binary, node: 0 };
        let mut judge = Judge::new(cx, direction);
        judge.find(&selection, leaf, Treatment::Binary);
        // A match that ends where the last chunk did may not have been sure until now.
        judge.hits.retain(|hit| hit.span.end >= old || hit.is_injection());
        let spot = Spot { node: 0, tool: None, treatment: Treatment::Binary };
        let mut blocked = judge.act(&selection, &window, spot, &mut Vec::new());
        judge.record(|_| "stream".into());
        if blocked.is_none() && !selection.custom.is_empty() {
            let group = Group { selection: &selection, tool: None, arguments: None, place: "stream", fresh_from: old };
            blocked = Box::pin(consult(&mut judge, group, &mut [Subject::new(leaf, 0, Treatment::Binary, &[])])).await;
        }
        let unsure =
            cx.engine.scanner.hold_back(&window, selection.wanted).min(cx.engine.secrets.matcher.hold_back(&window));
        self.tail =
            window[unsure.saturating_sub(STREAM_CONTEXT).max(window.len().saturating_sub(MAX_OVERLAP))..].into();
        blocked.map_or(Ok(()), |finding| Err(Box::new(finding)))
    }
}
