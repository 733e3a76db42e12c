//! Runs the guards over a URL and over headers, where logging in must keep working.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};

use super::driver::drive;
use crate::body::{Body, Format, Leaf, LeafKind};
use crate::edit::splice;
use crate::protocol::mcp::mirror;
use crate::protocol::shape::{Role, Shape};
use crate::rules::login::is_login_header;
use crate::scan::{Party, Recurs, Scan, Scanner, Selection, Spot, Treatment, gate};
use crate::scope::{Direction, Scope};
use crate::step::Stop;

/// Runs the guards over something that has no parts.
pub async fn scan_plain(
    scope: &mut Scope,
    direction: Direction,
    place: impl Into<Cow<'static, str>>,
    body: Body<'static>,
) -> Result<Scan, Stop> {
    let mut scan = Scan::new(direction, place, body, Shape::default());
    drive(scope, |scope| scan.run(scope)).await.map(|()| scan)
}

/// Whether a guard would stop or change these bytes. Nothing is recorded.
pub fn objects_to(scope: &Scope, bytes: &[u8]) -> bool {
    /// Several times the longest credential, a private key.
    const OVERLAP: usize = 64 * 1024;
    const WINDOW: usize = 1 << 20;
    let selection = Selection::new(
        scope,
        Direction::Outbound,
        Role::Other,
        if scope.request.asks_model { Party::ToModel } else { Party::Other },
    );
    let mut scanner = Scanner::new(scope, Direction::Outbound);
    (0..bytes.len()).step_by(WINDOW).any(|start| {
        scanner.find(
            &selection,
            Leaf::new(&bytes[start..bytes.len().min(start + WINDOW + OVERLAP)], b"", LeafKind::Binary),
            Treatment::Binary,
        );
        scanner.refuse_unresolved();
        scanner.is_over_work_limit || scanner.hits.iter().any(|hit| hit.blocks())
    })
}

/// A method can be any word.
pub async fn scan_method(scope: &mut Scope, method: &Method) -> Result<(), Stop> {
    scan_plain(scope, Direction::Outbound, "method", Body::owned(Format::Bytes, method.to_string())).await.map(drop)
}

/// Tells whether the URL was rewritten.
pub async fn scan_url(scope: &mut Scope, uri: &mut Uri) -> Result<bool, Stop> {
    let Some(target) = uri.path_and_query().map(|target| target.as_str()).filter(|target| target.len() > 1) else {
        return Ok(false);
    };
    let mut scan =
        scan_plain(scope, Direction::Outbound, "url", Body::owned(Format::Target, target.to_owned())).await?;
    let Some(mut rewritten) = scan.rewritten(scope)? else { return Ok(false) };
    if !rewritten.starts_with(b"/") {
        rewritten.insert(0, b'/');
    }
    gate(scope, Format::Target, &rewritten, &scan.made.replaced)?;
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = rewritten.try_into().ok();
    let rebuilt = parts.path_and_query.is_some().then(|| Uri::from_parts(parts).ok()).flatten();
    *uri = rebuilt.ok_or_else(|| scope.log.cannot_rewrite("the URL can't be rewritten"))?;
    Ok(true)
}

/// Scans the chosen headers, and tells whether any was rewritten.
pub fn scan_headers(
    scope: &mut Scope,
    direction: Direction,
    headers: &mut HeaderMap,
    chosen: impl Fn(&HeaderName) -> bool,
) -> Result<bool, Stop> {
    let logs_in =
        |name: &HeaderName| is_login_header(name) || (name == header::LOCATION && direction == Direction::Inbound);
    scan_fields(scope, direction, headers, chosen, logs_in)
}

pub fn scan_fields(
    scope: &mut Scope,
    direction: Direction,
    fields: &mut HeaderMap,
    chosen: impl Fn(&HeaderName) -> bool,
    logs_in: impl Fn(&HeaderName) -> bool,
) -> Result<bool, Stop> {
    let selection = Selection::new(scope, direction, Role::Other, Party::Other);
    let (mut scanner, mut changed) = (Scanner::new(scope, direction), false);
    scanner.recurs = Recurs::InHeads;
    for (name, value) in fields.iter_mut().filter(|(name, value)| !is_routine(name, value) && chosen(name)) {
        // Only an unusually long name has room for a secret.
        let key = name.as_str().as_bytes();
        if key.len() > 24 || selection.known {
            let leaf = Leaf::new(key, b"", LeafKind::Key);
            scanner.find(&selection, leaf, Treatment::Binary);
            if scanner.found_any() {
                scanner.act_at("header", &selection, leaf, Spot::new(Treatment::Binary))?;
            }
        }
        let text = if mirror::is_mirror(name) { mirror::decode(value) } else { value.as_bytes().into() };
        let (leaf, mut treatment) = (Leaf::new(&text, key, LeafKind::Value), Treatment::Plain);
        scanner.find(&selection, leaf, treatment);
        if !scanner.found_any() {
            continue;
        }
        if logs_in(name) {
            treatment = Treatment::Login;
            scanner.find(&selection, leaf, treatment);
        }
        let place = if scanner.found_any() { scope.engine.redact(&format!("header:{name}")) } else { continue };
        let mut edits = scanner.act_at(&place, &selection, leaf, Spot::new(treatment))?;
        let Some(rewritten) = (!edits.is_empty()).then(|| splice(&text, &mut edits)) else { continue };
        let encoded =
            if mirror::is_mirror(name) { mirror::encode(&rewritten) } else { HeaderValue::from_bytes(&rewritten).ok() };
        *value = encoded.ok_or_else(|| scope.log.cannot_rewrite("the header can't be rewritten"))?;
        if direction == Direction::Outbound && treatment == Treatment::Plain {
            gate(scope, Format::Text, &rewritten, &scanner.made.replaced)?;
        }
        changed = true;
    }
    let vault = scanner.finish();
    scope.keep(direction, vault);
    Ok(changed)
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
