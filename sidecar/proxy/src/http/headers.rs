//! Headers that belong to one hop, and are not passed to the next.

use http::header::{ALT_SVC, CONNECTION, CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

/// A transfer coding other than `chunked`, under which the body could not be read.
pub struct UnknownTransferCoding;

/// The items of a header that holds a list.
pub fn items<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn lists(headers: &HeaderMap, name: &HeaderName, item: &str) -> bool {
    items(headers, name).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

/// `Alt-Svc` goes too: it would send clients to QUIC, which is closed.
fn is_hop(name: &HeaderName) -> bool {
    [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE, PROXY_AUTHORIZATION, ALT_SVC].contains(name)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// Removes this hop's headers, and gives the protocol that it asked to upgrade to. `Transfer-Encoding: chunked`
/// stays, since a signature may cover it and the next hop frames the body by it.
pub fn strip(headers: &mut HeaderMap) -> Result<Option<HeaderValue>, UnknownTransferCoding> {
    if !headers.keys().any(is_hop) {
        return Ok(None);
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        let mut codings = items(headers, &TRANSFER_ENCODING);
        if !codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"chunked")) || codings.next().is_some() {
            return Err(UnknownTransferCoding);
        }
        drop(codings);
        headers.remove(CONTENT_LENGTH);
    }
    let upgrade = headers.get(UPGRADE).filter(|_| lists(headers, &CONNECTION, "upgrade")).cloned();
    let trailers = lists(headers, &TE, "trailers");
    let listed: SmallVec<[&[u8]; 4]> = items(headers, &CONNECTION).collect();
    let goes = |name: &&HeaderName| {
        let needed = [HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name);
        !needed && (is_hop(name) || listed.iter().any(|item| item.eq_ignore_ascii_case(name.as_ref())))
    };
    let going: SmallVec<[HeaderName; 4]> = headers.keys().filter(goes).cloned().collect();
    drop(listed);
    for name in going {
        headers.remove(name);
    }
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    Ok(upgrade)
}

pub fn set_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// Marks a body as one that is sent plain, with a new length.
pub fn set_plain(headers: &mut HeaderMap, length: Option<usize>) {
    headers.remove(http::header::CONTENT_ENCODING);
    if let (Some(_), Some(length)) = (headers.remove(CONTENT_LENGTH), length) {
        headers.insert(CONTENT_LENGTH, length.into());
    }
}
