//! The places in a request where clients log in or sign, which guards must not break.

use http::{HeaderName, HeaderValue, header, request};

use crate::body::{Body, Format, Leaf, LeafKind, labels};
use crate::edit::Edit;
use crate::protocol::mcp::mirror;
use outrider_actions::names::{has_any, words};

const HEADER_WORDS: [&str; 15] = [
    "dpop",
    "auth",
    "authorization",
    "authentication",
    "token",
    "key",
    "secret",
    "signature",
    "session",
    "sessionid",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "password",
];
/// These may be written as one word with one of those, as in `apikey`.
const QUALIFIERS: [&str; 10] =
    ["api", "auth", "access", "app", "client", "csrf", "xsrf", "private", "secret", "session"];
/// Keys that open nothing, and the metadata that an object store keeps for its owner to read.
const OTHER_KEYS: [&str; 8] = ["meta", "idempotency", "cache", "partition", "routing", "sort", "dedup", "surrogate"];

/// A login has a few short fields. SAML's assertions are the longest.
const MAX_LOGIN_BYTES: usize = 128 * 1024;
const MAX_LOGIN_TEXT: usize = 2048;
/// The last word in the name of a field with which a login proves itself, or says who it is for.
const PROOFS: [&str; 15] = [
    "password",
    "passwd",
    "pass",
    "pwd",
    "passcode",
    "secret",
    "token",
    "assertion",
    "jwt",
    "code",
    "verifier",
    "refresh",
    "key",
    "credential",
    "signature",
];
/// How many of those, from the first on, name a password.
const PASSWORDS: usize = 5;
const USERS: [&str; 8] = ["user", "username", "login", "email", "identifier", "account", "phone", "hint"];
/// Vault's ways to log in.
const VAULT_FIELDS: [&[u8]; 4] = [b"secret_id", b"role_id", b"iam_request_headers", b"pkcs7"];
const LOGIN_PATHS: [&str; 19] = [
    "authn",
    "logout",
    "callback",
    "unwrap",
    "revoke",
    "login",
    "logon",
    "signin",
    "sign",
    "session",
    "sessions",
    "auth",
    "authenticate",
    "authentication",
    "oauth",
    "token",
    "tokens",
    "sso",
    "introspect",
];

/// Whether a header is one in which clients log in, or servers hand out sessions.
pub fn is_login_header(name: &HeaderName) -> bool {
    let words = || name.as_str().split(['-', '_', '.']);
    let logs_in = |word: &str| {
        let rests = QUALIFIERS.iter().filter_map(|qualifier| word.strip_prefix(qualifier));
        rests.chain([word]).any(|word| HEADER_WORDS.contains(&word))
    };
    // A browser's WebSocket can set no other header.
    name == header::SEC_WEBSOCKET_PROTOCOL
        || (words().any(logs_in) && !words().any(|word| OTHER_KEYS.contains(&word)) && !mirror::is_mirror(name))
}

/// Whether a brokered credential is put into this header. Its hosts are listed, so any likely name will do.
pub fn is_brokered_header(name: &HeaderName) -> bool {
    HEADER_WORDS.iter().any(|word| name.as_str().contains(word)) && !mirror::is_mirror(name)
}

/// Whether a query parameter is one of a signed URL's.
pub fn is_login_parameter(name: &[u8]) -> bool {
    let names = ["sig", "signature", "policy", "awsaccesskeyid", "googleaccessid", "key-pair-id"];
    let starts =
        |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()));
    starts("x-amz-")
        || starts("x-goog-")
        || names.iter().any(|known| name.len() == known.len() && starts(known))
        || is_key_field(name)
}

/// Whether a parameter or a field is one in which some APIs take their key.
pub fn is_key_field(name: &[u8]) -> bool {
    let letters = name.iter().filter(|byte| !b"-_".contains(byte)).map(|byte| char::from(byte.to_ascii_lowercase()));
    let name: String = letters.collect();
    let kind = name.strip_suffix("key").or_else(|| name.strip_suffix("token"));
    kind.is_some_and(|kind| ["", "api", "access", "auth", "subscription"].contains(&kind))
        || ["privatetoken", "jwt", "sessionid", "auth"].contains(&name.as_str())
}

/// Whether a URL is signed, as links to object stores and CDNs are.
pub fn has_signature(target: &[u8]) -> bool {
    let names =
        target.split(|byte| matches!(byte, b'?' | b'&')).filter_map(|pair| pair.split(|&byte| byte == b'=').next());
    let signs = |name: &[u8]| name.last_chunk::<9>().is_some_and(|end| end.eq_ignore_ascii_case(b"signature"));
    names.skip(1).any(|name| name == b"sig" || signs(name))
}

/// Whether the request has a signature of the clouds' kind, which any edit would break.
pub fn is_signed(head: &request::Parts) -> bool {
    let signs = |value: &HeaderValue| value.as_bytes().starts_with(b"AWS4-") || value.as_bytes().starts_with(b"GOOG4-");
    head.headers.get(header::AUTHORIZATION).is_some_and(signs)
        || head
            .uri
            .query()
            .is_some_and(|query| query.contains("X-Amz-Signature=") || query.contains("X-Goog-Signature="))
}

/// A form, a query or a JSON body as a place to log in.
pub struct LoginBody;

impl LoginBody {
    /// Whether the fields are those of a token exchange, or of a site's own login form.
    pub fn is_one(body: &Body<'_>, path: &str) -> bool {
        let has_fields = !matches!(body, Body::Other(Format::Text | Format::Escaped | Format::File | Format::Bytes, _));
        if !has_fields || body.source().len() > MAX_LOGIN_BYTES {
            return false;
        }
        let (mut is_exchange, mut has_password, mut has_user) = (false, false, false);
        body.walk(&mut |leaf: Leaf<'_>, _: &mut Vec<Edit>| {
            if leaf.kind != LeafKind::Value {
                return;
            }
            let words = field_words(leaf.key);
            is_exchange |= words == ["grant", "type"]
                || words == ["auth", "flow"]
                || (words.first().is_some_and(|first| first == "refresh") && path.contains("refresh"))
                || (leaf.key == b"method" && names_login(leaf.text) && body.root().get("jsonrpc").exists())
                || (leaf.key == b"Action" && leaf.text.starts_with(b"AssumeRoleWith"));
            has_password |= has_any(&words, &PROOFS[..PASSWORDS]);
            has_user |= words.last().is_some_and(|last| USERS.contains(&last.as_str())) || words == ["user", "name"];
        });
        // An API that makes an account takes a name and a password too, but a form is typed by someone who has one.
        let is_form = matches!(body, Body::Other(Format::Form | Format::Target | Format::Multipart { .. }, _));
        let is_mutation = has_password && is_graphql(path);
        is_exchange || (is_form && has_password && has_user) || is_mutation || Self::is_likely_at(path)
    }

    pub fn is_likely_at(path: &str) -> bool {
        // npm's registry has the user's name in the path.
        let logs_in = |segment: &str| names_login(segment.as_bytes()) || segment.starts_with("org.couchdb.user:");
        path.trim_end_matches('/').rsplit('/').take(2).any(logs_in)
    }

    /// Whether a text that has no fields to us is a login by itself: in XML, or written into a GraphQL mutation.
    pub fn is_whole_text(leaf: Leaf<'_>, path: &str) -> bool {
        let text = leaf.text.trim_ascii();
        let has = |part: &str| memchr::memmem::find(text, part.as_bytes()).is_some();
        let operation =
            text.split(|byte| *byte == b'{').nth(1).and_then(|rest| rest.split(|byte| *byte == b'(').next());
        text.len() <= MAX_LOGIN_TEXT
            && ["assword>", "assword=", "assword:"].into_iter().any(has)
            && match leaf.key {
                b"" => labels::is_markup(text) && (Self::is_likely_at(path) || (has(":Envelope") && has("login>"))),
                b"query" => {
                    is_graphql(path)
                        && text.starts_with(b"mutation")
                        && text.split(|byte| *byte == b'(').count() == 2
                        && operation.is_some_and(names_login)
                }
                _ => false,
            }
    }

    /// Whether this field of such a body is part of the login.
    pub fn has_place_for(leaf: Leaf<'_>) -> bool {
        let is_own = |last: &String| PROOFS.contains(&last.as_str()) || USERS.contains(&last.as_str());
        let words = field_words(leaf.key);
        let is_one_word = !leaf.text.iter().any(u8::is_ascii_whitespace) || has_any(&words, &PROOFS[..PASSWORDS]);
        let is_named =
            words.last().is_some_and(is_own) || words == ["user", "name"] || VAULT_FIELDS.contains(&leaf.key);
        is_named && is_one_word && !leaf.text.contains(&b'\n')
    }
}

fn names_login(name: &[u8]) -> bool {
    name.len() <= MAX_LOGIN_TEXT && has_any(&words(name), &LOGIN_PATHS)
}

fn is_graphql(path: &str) -> bool {
    path.trim_end_matches('/').ends_with("/graphql")
}

/// A form's names are still escaped, as in `user%5Bpassword%5D`.
fn field_words(key: &[u8]) -> Vec<String> {
    words(&percent_encoding::percent_decode(key).collect::<Vec<_>>())
}
