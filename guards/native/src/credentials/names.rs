//! What the name of a variable, key, header or option says about its value.

use std::sync::LazyLock;

use super::{connections, foreign};
use crate::bytes::{before, contains, contains_any, ends_with, is_any, skip_back};
use crate::printed::armour::PUTTY;

/// Only the end of a longer name is read.
pub const MAX_NAME: usize = 48;

/// `stripe_key` is a secret, though `cache_key` is none.
const ISSUERS: [&str; 22] = [
    "jwt",
    "fernet",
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

/// What follows a name when a program has several of its kind: `api_key_prod`.
const VARIANTS: [&str; 10] = ["prod", "production", "live", "staging", "dev", "old", "new", "backup", "base", "value"];
/// Any other last word of a variable such as `API_KEY_STRIPE` tells one secret from another. These say that its value
/// is only about the secret.
const ABOUT: &str = "ID IDS KID NAME LABEL HINT FIELD FILE PATH DIR LOCATION URL URI ARN REF ADDRESS CMD COMMAND HASH SHA \
    DIGEST CHECKSUM FINGERPRINT THUMBPRINT SALT PUB PUBLIC TYPE MODE FORMAT ALG ALGORITHM HEADER PREFIX VERSION POLICY \
    RULES PATTERN REGEX CHARS ALPHABET";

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
        let english = "word passwd pwd _pw psk pass phrase passe key token secret auth authorization credential pat";
        let words = english
            .split(' ')
            .map(str::as_bytes)
            .chain([PUTTY, connections::POSTGRES])
            .chain(foreign::WORDS.iter().map(|(word, _)| &word[..]));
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
    if contains_any(name, &["encrypted", "sealed", "hashed", "checksum"]) {
        None
    } else if ends(&["password", "passwd", "passphrase", "_pwd", "-pwd", "requirepass"])
        || name.ends_with(b"Pwd")
        || is_any(name, &["pwd", "passe", "dbpass"])
        || ends(&["_pass", "-pass", "_pw"])
        || name.ends_with(b"Pass")
        || is_loose(name)
    {
        Some(Role::Password)
    } else if ends(&["authorization"]) || is_any(name, &["auth", "_auth"]) || name.ends_with(b"_AUTH") {
        Some(Role::Authorization)
    } else if ends(&["secret", "credential", "_pat", "-pat"]) {
        Some(Role::Secret)
    } else if ends(&["key"]) {
        let of =
            ["api", "secret", "access", "priv", "auth", "master", "signing", "encryption", "subscription", "wallet"];
        let issuer = &name[..skip_back(name, name.len() - "key".len(), 1, |byte| b"_-.".contains(&byte))];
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

/// Whether a password's name has other meanings too, so that only a generated value is one.
pub fn is_loose(name: &[u8]) -> bool {
    let ends = |words: &[&str]| words.iter().any(|word| ends_with(name, word));
    // Compilers and renderers have passes too.
    let is_of_login = || {
        !name.iter().any(u8::is_ascii_lowercase)
            || contains_any(name, &["db", "sql", "redis", "mail", "smtp", "ftp", "user", "admin"])
    };
    (ends(&["_pass", "-pass", "_pw"]) || name.ends_with(b"Pass")) && !is_of_login()
        || ends(&["_psk", "-psk"])
        || is_any(name, &["pass", "psk", "sshpass", "storepass", "keypass", "masterauth"])
}

/// The name and the role of a key or a field.
#[inline]
pub fn of_key(key: &[u8]) -> Option<(&[u8], Role)> {
    let mut name = &key[key.len().saturating_sub(MAX_NAME)..];
    if !may_have_role(name, name.len()) {
        name = name.last().is_some_and(u8::is_ascii_uppercase).then(|| without_variant(name))?;
        may_have_role(name, name.len()).then_some(())?;
    }
    Some((name, role(name)?))
}

/// A name without what only tells it from others of its kind.
pub fn without_variant(name: &[u8]) -> &[u8] {
    let variant =
        VARIANTS.iter().find(|word| ends_with(name, word) && before(name, name.len(), word.len() + 1) == b'_');
    let end = skip_back(name, name.len() - variant.map_or(0, |word| word.len()), 2, |byte| byte.is_ascii_digit());
    let name = name[..end].strip_suffix(b"_").unwrap_or(&name[..end]);
    if may_have_role(name, name.len()) || name.iter().any(u8::is_ascii_lowercase) {
        return name;
    }
    let last = skip_back(name, name.len(), MAX_NAME, |byte| byte != b'_');
    let rest =
        name[..last].strip_suffix(b"_").filter(|_| !ABOUT.split(' ').any(|word| word.as_bytes() == &name[last..]));
    // A `TOKEN_MINT` is a coin's.
    let is_secret = |rest: &&[u8]| matches!(role(rest), Some(Role::Password | Role::Secret)) && *rest != b"TOKEN";
    name.strip_suffix(b"S").filter(is_secret).or(rest.filter(is_secret)).unwrap_or(name)
}
