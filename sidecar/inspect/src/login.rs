//! The places in a request where clients log in or sign, which guards must not break.

use http::{HeaderName, HeaderValue, header, request};

use crate::mcp::mirror;

/// Whether a header is one in which clients log in, or servers hand out sessions.
pub fn is_login_header(name: &HeaderName) -> bool {
    let words = ["auth", "token", "key", "secret", "signature", "session", "cookie", "credential", "jwt"];
    words.iter().any(|word| name.as_str().contains(word)) && !mirror::is_mirror(name)
}

/// Whether a query parameter is one of a signed URL's, or one in which some APIs take their key.
pub fn is_login_parameter(name: &[u8]) -> bool {
    let names = [
        "key",
        "api_key",
        "apikey",
        "api-key",
        "token",
        "access_token",
        "jwt",
        "sig",
        "signature",
        "policy",
        "sessionid",
        "session_id",
        "awsaccesskeyid",
        "googleaccessid",
        "key-pair-id",
    ];
    let starts =
        |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()));
    !name.is_empty()
        && (starts("x-amz-")
            || starts("x-goog-")
            || names.iter().any(|known| name.len() == known.len() && starts(known)))
}

/// Whether a URL is signed, as links to object stores and CDNs are.
pub fn has_signature(target: &[u8]) -> bool {
    let names =
        target.split(|byte| matches!(byte, b'?' | b'&')).filter_map(|pair| pair.split(|&byte| byte == b'=').next());
    let signs = |name: &[u8]| name.last_chunk::<9>().is_some_and(|end| end.eq_ignore_ascii_case(b"signature"));
    names.skip(1).any(|name| name == b"sig" || signs(name))
}

/// Whether the request has a SigV4 signature, which any edit would break.
pub fn is_signed(head: &request::Parts) -> bool {
    let signs = |value: &HeaderValue| value.as_bytes().starts_with(b"AWS4-") || value.as_bytes().starts_with(b"GOOG4-");
    head.headers.get(header::AUTHORIZATION).is_some_and(signs)
        || head
            .uri
            .query()
            .is_some_and(|query| query.contains("X-Amz-Signature=") || query.contains("X-Goog-Signature="))
}
