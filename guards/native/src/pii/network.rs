//! IP addresses and URLs.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use super::found;
use crate::bytes::{at, before, contains_any, is_any, skip, skip_back, starts_with};
use crate::{Finding, PiiType};

pub fn ipv4(text: &[u8], start: usize) -> Option<Finding> {
    let mut end = start;
    for part in 0..4 {
        let from = end + usize::from(part > 0);
        (part == 0 || at(text, end) == b'.').then_some(())?;
        end = skip(text, from, 3, |byte| byte.is_ascii_digit());
        (end > from).then_some(())?;
    }
    let goes_on = at(text, end).is_ascii_alphanumeric() || at(text, end) == b'.' && at(text, end + 1).is_ascii_digit();
    if goes_on || before(text, start, 1) == b'.' && before(text, start, 2).is_ascii_alphanumeric() {
        return None;
    }
    let address: Ipv4Addr = str::from_utf8(&text[start..end]).ok()?.parse().ok()?;
    let lead = &text[start.saturating_sub(12)..start];
    let nobody = address.is_loopback() || address.is_unspecified() || address.octets()[0] == 255;
    let version = contains_any(lead, &["version", "section"]) || lead.ends_with(b"==") || is_release(text, start..end);
    Some(found(PiiType::IpAddress, start..end, if nobody || version { 0.2 } else { 0.7 }))
}

/// Whether the numbers are those of `Chrome/120.0.0.0` or `libfoo-1.2.3.4.tar.gz`.
fn is_release(text: &[u8], span: Range<usize>) -> bool {
    let product = skip_back(text, span.start.saturating_sub(1), 16, |byte| byte.is_ascii_alphabetic());
    let capitalised = at(text, product).is_ascii_uppercase() && at(text, product + 1).is_ascii_lowercase();
    before(text, span.start, 1) == b'/' && capitalised && before(text, product, 1) != b'/'
        || [".tar", ".tgz", ".zip", ".jar", ".whl"].iter().any(|ending| starts_with(&text[span.end..], ending))
}

/// The address whose first colon is at `colon`.
pub fn ipv6(text: &[u8], colon: usize) -> Option<Finding> {
    let start = skip_back(text, colon, 4, |byte| byte.is_ascii_hexdigit());
    let lead = before(text, start, 1);
    if lead.is_ascii_alphanumeric() || lead == b'_' || lead == b':' && !before(text, start, 2).is_ascii_alphabetic() {
        return None;
    }
    let mut end = skip(text, colon, 45, |byte| byte.is_ascii_hexdigit() || matches!(byte, b':' | b'.'));
    if at(text, end).is_ascii_alphanumeric() || at(text, end) == b'_' {
        return None;
    }
    end -= usize::from(text[end - 1] == b'.' || text[end - 1] == b':' && before(text, end, 2) != b':');
    let written = &text[start..end];
    // `a::b` and `::1` are valid too, but they are paths in programs, or nobody's address.
    (written.len() >= 7 && written.iter().any(u8::is_ascii_digit)).then_some(())?;
    str::from_utf8(written).ok()?.parse::<Ipv6Addr>().ok()?;
    Some(found(PiiType::IpAddress, start..end, 0.7))
}

/// URLs with a scheme, and bare names under `www.` or a top-level domain that is no file type.
pub fn urls(text: &[u8], out: &mut Vec<Finding>) {
    let in_host = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-');
    let mut done = 0;
    for position in memchr::memchr2_iter(b':', b'.', text) {
        if position < done {
            continue;
        }
        let (start, host, score) = if text[position..].starts_with(b"://") {
            let start = skip_back(text, position, 8, |byte| byte.is_ascii_alphabetic());
            if !is_any(&text[start..position], &["http", "https", "ftp", "ftps", "sftp", "ws", "wss"]) {
                continue;
            }
            (start, position + 3, 0.9)
        } else {
            let start = skip_back(text, position, 63, |byte| byte.is_ascii_alphanumeric() || byte == b'-');
            done = skip(text, position, 253, in_host);
            let name = text[start..done].strip_suffix(b".").unwrap_or(&text[start..done]);
            let top = name.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
            let known = starts_with(name, "www.") && name.len() > 7 || is_any(top, &["com", "org", "edu", "gov"]);
            let in_address = matches!(before(text, start, 1), b'@' | b'.' | b'/') || at(text, done) == b'@';
            if text[position] != b'.' || start == position || top.len() == name.len() || !known || in_address {
                continue;
            }
            (start, start, 0.5)
        };
        if at(text, host).is_ascii_alphanumeric() || at(text, host) == b'[' {
            done = url_end(text, host);
            out.push(found(PiiType::Url, start..done, score));
        }
    }
}

/// A URL ends before the punctuation of the sentence around it, and before a bracket that it did not open.
fn url_end(text: &[u8], host: usize) -> usize {
    let mut depth = 0;
    let inside = |byte: &&u8| {
        depth += i32::from(matches!(byte, b'(' | b'[')) - i32::from(matches!(byte, b')' | b']'));
        depth >= 0 && byte.is_ascii_graphic() && !b"\"'`<>\\{}|".contains(byte)
    };
    let end = host + text[host..].iter().take_while(inside).count();
    skip_back(text, end, end - host - 1, |byte| b".,;:!?*".contains(&byte))
}
