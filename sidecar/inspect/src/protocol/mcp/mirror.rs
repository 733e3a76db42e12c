//! `Mcp-Name` and `Mcp-Param-*` repeat values of the body, and a server refuses a request in which the two differ.

use std::borrow::Cow;

use data_encoding::BASE64;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::json::{Document, Value};

const OPENING: &[u8] = b"=?base64?";
const CLOSING: &[u8] = b"?=";

pub fn is_mirror(name: &HeaderName) -> bool {
    name == "mcp-name" || name.as_str().starts_with("mcp-param-")
}

pub fn decode(value: &HeaderValue) -> Cow<'_, [u8]> {
    let inner = value.as_bytes().strip_prefix(OPENING).and_then(|rest| rest.strip_suffix(CLOSING));
    inner.and_then(|inner| BASE64.decode(inner).ok()).map_or(Cow::Borrowed(value.as_bytes()), Cow::Owned)
}

pub fn encode(text: &[u8]) -> Option<HeaderValue> {
    if text.iter().all(|byte| matches!(byte, b' '..=b'~')) && text.trim_ascii() == text && !text.starts_with(OPENING) {
        return HeaderValue::from_bytes(text).ok();
    }
    HeaderValue::from_bytes(&[OPENING, BASE64.encode(text).as_bytes(), CLOSING].concat()).ok()
}

/// Gives each mirror of a value that was rewritten the new value. Tells which headers mirror the body, since the
/// body's verdict is theirs too.
pub fn follow(headers: &mut HeaderMap, before: &[u8], after: Option<&[u8]>, max_depth: usize) -> Vec<HeaderName> {
    let parse = |body| Document::parse(body, max_depth);
    let (Ok(before), Ok(after)) = (parse(before), after.map(parse).transpose()) else { return Vec::new() };
    let (before, after) = (before.root().get("params"), after.as_ref().unwrap_or(&before).root().get("params"));
    let names: Vec<_> =
        headers.keys().filter(|name| is_mirror(name) && headers.get_all(*name).iter().count() == 1).cloned().collect();
    let mut follows = |name: &HeaderName| {
        let old = decode(&headers[name]).into_owned();
        let Some(new) = counterpart(before, after, &old) else { return false };
        *new == *old || encode(&new).is_some_and(|value| headers.insert(name, value).is_some())
    };
    names.into_iter().filter(|name| follows(name)).collect()
}

/// What stands in `after` where `text` stands in `before`.
fn counterpart<'a>(before: Value<'_>, after: Value<'a>, text: &[u8]) -> Option<Cow<'a, [u8]>> {
    if before.is_object() {
        return before.members().zip(after.members()).find_map(|((_, old), (_, new))| counterpart(old, new, text));
    }
    let is_it = before.exists() && *before.bytes().unwrap_or(before.raw().into()) == *text;
    is_it.then(|| after.bytes().unwrap_or(after.raw().into()))
}
