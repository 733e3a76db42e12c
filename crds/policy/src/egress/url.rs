//! Checks on a URL's form, which need no rule and no DNS query.

use crate::glob::{PathForm, readings};

/// The rule name and reason of what is wrong with a request's scheme, path and query.
pub(super) fn malformation(scheme: &str, target: &str) -> Option<(&'static str, &'static str)> {
    if !["https", "http", "wss", "ws"].iter().any(|known| known.eq_ignore_ascii_case(scheme)) {
        return Some(("url-scheme", "only http and https URLs are forwarded"));
    }
    if !target.bytes().any(|byte| byte == b'%' || byte < b' ') && !target.contains("..") {
        return None;
    }
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let paths = readings(path);
    if paths.iter().any(|path| path.contains(['\r', '\n', '\0'])) || readings(query).iter().any(|q| splits_headers(q)) {
        return Some(("url-crlf", "the URL holds a line break that could split the request"));
    }
    let climbs = |path: &String| path.split('/').any(|segment| without_parameters(segment) == "..");
    paths.iter().any(climbs).then_some(("url-traversal", "the URL's path climbs out of its folder with '..'"))
}

/// Queries carry ordinary multi-line text, so only a CRLF that goes on like a header or a message counts.
fn splits_headers(query: &str) -> bool {
    query.split("\r\n").skip(1).any(|line| {
        let name = line.split_once(':').map_or("", |(name, _)| name);
        let is_token = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let known =
            ["host", "location", "cookie", "authorization"].iter().any(|known| known.eq_ignore_ascii_case(name));
        is_token && (known || name.contains('-')) || line.contains("HTTP/1.")
    })
}

/// Servlet containers drop `;parameters` from each segment before they route.
fn without_parameters(segment: &str) -> &str {
    segment.split(';').next().unwrap_or(segment)
}

/// Each path that a server might take the request to mean.
pub(super) fn path_forms(target: &str) -> Vec<PathForm> {
    let path = target.split(['?', '#']).next().unwrap_or(target);
    let mut forms = Vec::new();
    for reading in readings(path) {
        if reading.contains(';') {
            forms.push(PathForm::new(&reading.split('/').map(without_parameters).collect::<Vec<_>>().join("/")));
        }
        forms.push(PathForm::new(&reading));
    }
    forms
}

/// Shannon entropy in bits per byte.
fn entropy(text: &str) -> f32 {
    let mut counts = [0u32; 256];
    text.bytes().for_each(|byte| counts[usize::from(byte)] += 1);
    let shares = counts.iter().filter(|count| **count > 0).map(|count| *count as f32 / text.len() as f32);
    shares.map(|share| -share * share.log2()).sum()
}

/// Hashes and UUIDs stay under 4.1 bits and words under 4.4, while base64 of this length is above.
pub(super) fn path_looks_encoded(target: &str) -> bool {
    let path = target.split('?').next().unwrap_or(target);
    path.len() >= 32 && path.split(['/', '.']).any(|segment| segment.len() >= 32 && entropy(segment) > 4.5)
}

/// Names have no case, so data in them is hexadecimal or base32: long runs in which digits and letters alternate.
pub(super) fn subdomain_looks_encoded(name: &str) -> bool {
    let Some(subdomain) = name.rsplitn(3, '.').nth(2).filter(|subdomain| subdomain.len() >= 24) else { return false };
    let runs: Vec<_> = subdomain.split(['.', '-', '_']).filter(|run| !run.is_empty()).collect();
    let long: String = runs.iter().copied().filter(|run| run.len() >= 12).collect();
    is_data(&long) || !name.ends_with(".ip6.arpa") && is_data_in_short_runs(&runs)
}

fn is_data(text: &str) -> bool {
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    text.len() >= 24 && (entropy(text) > 4.2 || digits * 8 >= text.len() && entropy(text) > 2.8)
}

/// Data that is cut into four or more short runs: of one length, or each of them no word.
fn is_data_in_short_runs(runs: &[&str]) -> bool {
    let is_no_word = |run: &str| {
        let has_inner_digit = run.trim_end_matches(|c: char| c.is_ascii_digit()).contains(|c: char| c.is_ascii_digit());
        has_inner_digit || run.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let is_uuid = |runs: &[&str]| runs.iter().map(|run| run.len()).eq([8, 4, 4, 4, 12]);
    let has_uuid = runs.windows(5).any(is_uuid);
    let of_one_length = runs.chunk_by(|a, b| a.len() == b.len());
    let no_words = runs.chunk_by(|a, b| is_no_word(a) && is_no_word(b)).filter(|group| !has_uuid || group.len() > 8);
    of_one_length.chain(no_words).filter(|group| group.len() >= 4).map(<[&str]>::concat).any(|joined| {
        // Base32 may have few digits, but then it has fewer vowels than words have.
        let vowels = joined.bytes().filter(|byte| b"aeiou".contains(byte)).count();
        is_data(&joined) || joined.len() >= 24 && vowels * 4 < joined.len() && entropy(&joined) > 3.8
    })
}
