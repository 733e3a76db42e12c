//! Scans what is about to leave after a rewrite, and refuses it if a known secret or a replaced value is in it.

use std::mem::{replace, take};

use bytes::Bytes;
use foldhash::HashSet;

use super::history::History;
use super::scanner::Made;
use super::walk::{Cursor, Task, Walker};
use super::{Scan, Scanner};
use crate::body::{Body, Format};
use crate::json::{Document, Source};
use crate::protocol::shape::Shape;
use crate::scope::{Direction, Scope};
use crate::step::{Question, Step, Stop};
use crate::{Check, Finding};

/// For a URL or a header, which is too short to pause in.
pub fn gate(scope: &Scope, format: Format, text: &[u8], replaced: &HashSet<u64>) -> Result<(), Stop> {
    let (body, shape) = (Body::borrowed(format, text), Shape::default());
    let mut walker = Walker::new(Task::Gate(replaced), Scanner::new(scope, Direction::Outbound), &body, &shape);
    body.walk(&mut walker);
    walker.found.denied.map_or(Ok(()), |finding| Err(scope.log.stop(finding)))
}

/// The gate for a whole message, which keeps its place while it yields.
pub struct Gate {
    body: Body<'static>,
    shape: Shape,
    history: History,
    replaced: HashSet<u64>,
    made: Made,
    cursor: Cursor,
    is_due_to_pause: bool,
}

impl Gate {
    /// Takes over from the `scan` whose edits gave `rewritten`. `read` is for a message whose structure they changed.
    pub fn new(
        scope: &mut Scope,
        scan: &mut Scan,
        rewritten: Bytes,
        read: impl FnOnce(&Scope, &Body<'_>) -> Shape,
    ) -> Result<Self, Stop> {
        scope.reserve(rewritten.len())?;
        let (is_due_to_pause, mut history, mut shape) =
            (scan.is_large(), take(&mut scan.history), take(&mut scan.shape));
        history.reopen(&scan.body, &scan.edits);
        let body = match replace(&mut scan.body, Body::borrowed(Format::Bytes, b"")) {
            Body::Other(format, _) => Body::owned(format, rewritten),
            Body::Json(document) => match document.with_strings_edited(&scan.edits, rewritten.clone()) {
                Some(document) => Body::Json(document),
                None => {
                    let body = parse(scope, rewritten)?;
                    shape = read(scope, &body);
                    history = History::of(scope, &body, &shape);
                    body
                }
            },
        };
        let (replaced, (made, cursor)) = (take(&mut scan.made.replaced), Default::default());
        Ok(Self { body, shape, history, replaced, made, cursor, is_due_to_pause })
    }

    pub fn run(&mut self, scope: &Scope) -> Step<()> {
        if take(&mut self.is_due_to_pause) {
            return Err(Question::Yield.into());
        }
        let scanner = Scanner::new(scope, Direction::Outbound);
        let mut walker = Walker::new(Task::Gate(&self.replaced), scanner, &self.body, &self.shape);
        walker.scanner.made = take(&mut self.made);
        let next = walker.run(&mut self.history, self.cursor, &mut Vec::new());
        match (walker.found.denied, next) {
            (Some(finding), _) => Err(scope.log.stop(finding).into()),
            (None, Some(next)) => {
                (self.made, self.cursor) = (walker.scanner.made, next);
                Err(Question::Yield.into())
            }
            (None, None) => Ok(()),
        }
    }
}

fn parse(scope: &mut Scope, rewritten: Bytes) -> Result<Body<'static>, Stop> {
    scope.check_room(Document::most_bytes_of(&rewritten))?;
    let broken =
        |_| scope.log.stop(Finding::new(Check::Gate, "failed-rewrite", "the message can't be rewritten and stay JSON"));
    let document = Document::of(Source::Owned(rewritten), scope.engine.limits.max_json_depth).map_err(broken)?;
    scope.reserve(document.bytes()).map(|()| Body::Json(document))
}
