//! What the name of a variable, key, header or option says about its value.

use std::sync::LazyLock;

use super::foreign;
use crate::bytes::{contains, contains_any, ends_with, is_any, skip_back};
use crate::printed::armour::PUTTY;

/// Only the end of a longer name is read.
pub const MAX_NAME: usize = 48;

/// `stripe_key` is a secret, though `cache_key` is none.
const ISSUERS: [&str; 20] = [
    "openai",
    "anthropic",
    "claude",
    "gemini",
    "groq",
    "mistral",
    "cohere",
    "deepseek",
    "openrouter",
    "stripe",
    "sendgrid",
    "mailgun",
    "twilio",
    "datadog",
    "deploy",
    "admin",
    "service",
    "role",
    "license",
    "hmac",
];
/// A name that ends in `token` is a secret's, unless it says that the token marks a place, a request or a word.
const NOT_LOGINS: [&str; 38] = [
    "pagina",
    "cursor",
    "marker",
    "prev",
    "start",
    "end_",
    "forward",
    "backward",
    "resum",
    "delta",
    "change",
    "idempot",
    "client",
    "request",
    "creation",
    "cancel",
    "lock",
    "lease",
    "task",
    "job",
    "upload",
    "trace",
    "correlat",
    "version",
    "update",
    "device",
    "push",
    "public",
    "input",
    "output",
    "last",
    "first",
    "stream",
    "sequence",
    "checkpoint",
    "scroll",
    "confirm",
    "unit",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Password,
    Secret,
    /// Ends in `key` or `token` without saying of what, so only a provider's name makes it a secret.
    Vague,
    Authorization,
}

pub fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// Whether a name ending at `end` could have a role. This is asked at every `=` and `:`, so it reads three bytes.
#[inline(always)]
pub fn may_have_role(text: &[u8], end: usize) -> bool {
    fn slot(ending: &[u8]) -> usize {
        (u32::from_le_bytes([ending[0] | 32, ending[1] | 32, ending[2] | 32, 0]).wrapping_mul(0x9e37_79b1) >> 18)
            as usize
    }
    static ENDINGS: LazyLock<[u64; 256]> = LazyLock::new(|| {
        let english = "word passwd pwd pass phrase passe key token secret auth authorization credential pat".split(' ');
        let words = english.map(str::as_bytes).chain([PUTTY]).chain(foreign::WORDS.iter().map(|(word, _)| &word[..]));
        let mut bits = [0; 256];
        words.map(|word| slot(&word[word.len() - 3..])).for_each(|slot| bits[slot / 64] |= 1 << (slot % 64));
        bits
    });
    text.get(end.wrapping_sub(3)..end).map(slot).is_some_and(|slot| ENDINGS[slot / 64] >> (slot % 64) & 1 != 0)
}

/// A name has the same role in any case, and with any joint between its words.
pub fn role(name: &[u8]) -> Option<Role> {
    let ends = |words: &[&str]| words.iter().any(|word| ends_with(name, word));
    let shouted = !name.iter().any(u8::is_ascii_lowercase);
    // Compilers and renderers have passes too.
    let login = || shouted || contains_any(name, &["db", "sql", "redis", "mail", "smtp", "ftp", "user", "admin"]);
    if contains_any(name, &["encrypted", "sealed", "hashed", "checksum"]) {
        None
    } else if ends(&["password", "passwd", "passphrase", "_pwd", "-pwd", "requirepass"])
        || name.ends_with(b"Pwd")
        || is_any(name, &["pwd", "passe", "dbpass"])
        || (ends(&["_pass", "-pass"]) || name.ends_with(b"Pass")) && login()
    {
        Some(Role::Password)
    } else if ends(&["authorization"]) || is_any(name, &["auth", "_auth"]) {
        Some(Role::Authorization)
    } else if ends(&["secret", "credential", "_pat", "-pat"]) {
        Some(Role::Secret)
    } else if ends(&["key"]) {
        let of =
            ["api", "secret", "access", "priv", "auth", "master", "signing", "encryption", "subscription", "wallet"];
        let issuer = &name[..skip_back(name, name.len() - "key".len(), 1, |byte| byte == b'_' || byte == b'-')];
        let issued = ISSUERS.iter().any(|known| ends_with(issuer, known)) || is_any(name, &["app_key"]);
        Some(if (issued || contains_any(name, &of)) && !contains(name, "publi") { Role::Secret } else { Role::Vague })
    } else if ends(&["token"]) {
        let of = ["api", "secret", "access", "private", "auth", "refresh", "bearer", "bot", "session", "security"];
        let cursor = contains_any(name, &["page", "next", "continu", "sync", "csrf", "xsrf", "authenticity"]);
        let issuers = ["github", "gitlab", "slack", "discord", "vault", "admin", "deploy", "codecov"];
        // The replies of cloud APIs are full of `SomethingToken`, and hardly any of those logs in.
        let in_reply =
            name[0].is_ascii_uppercase() && name.len() > "Token".len() && name.iter().all(u8::is_ascii_alphanumeric);
        let named = shouted || contains_any(name, &of) || contains_any(name, &issuers);
        let secret = named || !in_reply && !contains_any(name, &NOT_LOGINS);
        Some(if secret && !cursor { Role::Secret } else { Role::Vague })
    } else {
        foreign::role(name)
    }
}
