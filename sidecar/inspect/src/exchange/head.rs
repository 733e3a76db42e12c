//! Runs the guards over a URL and over headers, where logging in must keep working.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};

use crate::content::{Content, Format, Leaf, LeafKind};
use crate::edit::splice;
use crate::guard::{Judge, Selection, Spot, Treatment, gate, pass};
use crate::login::is_login_header;
use crate::mcp::mirror;
use crate::scope::{Cx, Direction, Stop};
use crate::shape::{Role, Shape};
use crate::{Check, Finding, Phase};

impl Cx<'_> {
    /// A denial in place of a rewrite that can't be made. It names the guard that asked for one.
    pub(super) fn cannot_rewrite(self, why: &str) -> Stop {
        let asked = self.report(|report| {
            report.findings.iter().find(|it| it.enforced && it.verdict == crate::Verdict::Rewrite).cloned()
        });
        let asked = asked.unwrap_or_else(|| Finding::new(Check::Gate, "failed-rewrite", "a rewrite was needed"));
        let reason = format!("{}, and {why}", asked.reason);
        self.stop(Finding { check: Check::Gate, verdict: crate::Verdict::Block, reason, ..asked })
    }

    /// A method can be any word.
    pub(super) async fn guard_method(self, method: &Method) -> Result<(), Stop> {
        let content = Content::Other(Format::Binary, method.as_str().as_bytes());
        pass(self, Direction::Outbound, content, &Shape::default(), "method").await.map(drop)
    }

    /// Tells whether the URL was rewritten.
    pub(super) async fn guard_url(self, uri: &mut Uri) -> Result<bool, Stop> {
        let Some(target) =
            uri.path_and_query().map(|target| target.as_str().as_bytes()).filter(|target| target.len() > 1)
        else {
            return Ok(false);
        };
        let shape = Shape::default();
        let mut passed = pass(self, Direction::Outbound, Content::Other(Format::Target, target), &shape, "url").await?;
        if passed.edits.is_empty() {
            return Ok(false);
        }
        let mut rewritten = splice(target, &mut passed.edits);
        if !rewritten.starts_with(b"/") {
            rewritten.insert(0, b'/');
        }
        gate(self, Content::Other(Format::Target, &rewritten), &shape, &passed.replaced)?;
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = rewritten.try_into().ok();
        let rebuilt = parts.path_and_query.is_some().then(|| Uri::from_parts(parts).ok()).flatten();
        *uri = rebuilt.ok_or_else(|| self.cannot_rewrite("the URL can't be rewritten"))?;
        Ok(true)
    }

    /// Judges the chosen headers, and tells whether any was rewritten.
    pub(super) fn guard_headers(
        self,
        direction: Direction,
        headers: &mut HeaderMap,
        chosen: impl Fn(&HeaderName) -> bool,
    ) -> Result<bool, Stop> {
        let selection = Selection::new(self, direction, Role::Other, false);
        let (mut judge, mut changed) = (Judge::new(self, direction), false);
        for (name, value) in headers.iter_mut().filter(|(name, value)| !is_routine(name, value) && chosen(name)) {
            // Only an unusually long name has room for a secret.
            let key = name.as_str().as_bytes();
            if key.len() > 24 || selection.known {
                judge_text(&mut judge, &selection, name, Leaf { text: key, key: b"", kind: LeafKind::Key, node: 0 })?;
            }
            let text = if mirror::is_mirror(name) { mirror::decode(value) } else { value.as_bytes().into() };
            let leaf = Leaf { text: &text, key, kind: LeafKind::Value, node: 0 };
            let Some(rewritten) = judge_text(&mut judge, &selection, name, leaf)? else { continue };
            let encoded = if mirror::is_mirror(name) {
                mirror::encode(&rewritten)
            } else {
                HeaderValue::from_bytes(&rewritten).ok()
            };
            *value = encoded.ok_or_else(|| self.cannot_rewrite("the header can't be rewritten"))?;
            if direction == Direction::Outbound && !is_login_header(name) {
                gate(self, Content::text(&rewritten), &Shape::default(), &judge.replaced)?;
            }
            changed = true;
        }
        Ok(changed)
    }
}

fn judge_text(
    judge: &mut Judge<'_>,
    selection: &Selection,
    name: &HeaderName,
    leaf: Leaf<'_>,
) -> Result<Option<Vec<u8>>, Stop> {
    judge.find(selection, leaf, Treatment::Plain);
    if !judge.found_any() {
        return Ok(None);
    }
    let treatment = match leaf.kind {
        LeafKind::Key => Treatment::Binary,
        _ if is_login_header(name) || name == header::LOCATION && selection.phase == Phase::Response => {
            Treatment::Login
        }
        _ => Treatment::Plain,
    };
    if treatment != Treatment::Plain {
        judge.find(selection, leaf, treatment);
    }
    let mut edits = Vec::new();
    let blocked = judge.act(selection, leaf.text, Spot { node: 0, tool: None, treatment }, &mut edits);
    let engine = judge.cx.engine;
    judge.record(
        |_| if leaf.kind == LeafKind::Key { "header".into() } else { engine.redact(&format!("header:{name}")) },
    );
    blocked.map_or_else(
        || Ok((!edits.is_empty()).then(|| splice(leaf.text, &mut edits))),
        |finding| Err(Box::new(finding)),
    )
}

/// Headers that nearly every message has, with values that hold nothing. The host is judged with the connection.
fn is_routine(name: &HeaderName, value: &HeaderValue) -> bool {
    let value = value.as_bytes();
    match name.as_str() {
        "host" => true,
        "content-length" => value.iter().all(u8::is_ascii_digit),
        "date" => {
            let separators = [(3, b','), (7, b' '), (11, b' '), (16, b' '), (19, b':'), (22, b':')];
            value.len() == 29 && value.ends_with(b" GMT") && separators.iter().all(|&(at, byte)| value[at] == byte)
        }
        "content-type" | "accept" => {
            matches!(
                value,
                b"application/json" | b"*/*" | b"text/event-stream" | b"application/json, text/event-stream"
            )
        }
        "connection" | "transfer-encoding" => matches!(value, b"keep-alive" | b"close" | b"chunked"),
        _ => false,
    }
}
