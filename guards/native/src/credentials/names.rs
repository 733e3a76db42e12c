//! What the name of a variable, key, header or option says about its value.

use crate::bytes::{contains, contains_any, ends_with, is_any};

/// Only the end of a longer name is read.
pub const MAX_NAME: usize = 48;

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
    let Some(&[a, b, c]) = text.get(end.wrapping_sub(3)..end) else { return false };
    const ENDINGS: [&[u8; 4]; 16] = [
        b"ord ", b"swd ", b"pwd ", b"ass ", b"ase ", b"ort ", b"sse ", b"nha ", b"ena ", b"key ", b"ken ", b"ret ",
        b"uth ", b"ion ", b"ial ", b"pat ",
    ];
    let ending = u32::from_le_bytes([a, b, c, 0]) | 0x2020_2020;
    ENDINGS.iter().fold(false, |any, &&known| any | (u32::from_le_bytes(known) == ending))
}

pub fn role(name: &[u8]) -> Option<Role> {
    let ends = |words: &[&str]| words.iter().any(|word| ends_with(name, word));
    let shouted = !name.iter().any(u8::is_ascii_lowercase);
    // Compilers and renderers have passes too.
    let login = || shouted || contains_any(name, &["db", "sql", "redis", "mail", "smtp", "ftp", "user", "admin"]);
    if ends(&["password", "passwd", "passphrase", "_pwd", "requirepass"])
        || ends(&["passwort", "kennwort", "wachtwoord", "contrasena"])
        || is_any(name, &["pwd", "passe", "senha", "dbpass"])
        || (ends(&["_pass"]) || name.ends_with(b"Pass")) && login()
    {
        Some(Role::Password)
    } else if ends(&["authorization"]) || is_any(name, &["auth", "_auth"]) {
        Some(Role::Authorization)
    } else if ends(&["secret", "credential"]) || name.ends_with(b"_PAT") {
        Some(Role::Secret)
    } else if ends(&["key"]) {
        let of = ["api", "secret", "access", "private", "auth", "master", "signing", "encryption", "subscription"];
        let secret = contains_any(name, &of) && !contains(name, "publi") || name == b"APP_KEY";
        Some(if secret { Role::Secret } else { Role::Vague })
    } else if ends(&["token"]) {
        let of = ["api", "secret", "access", "private", "auth", "refresh", "bearer", "bot", "session", "security"];
        let issuers = ["github", "gitlab", "slack", "discord", "vault", "admin", "deploy"];
        let secret = shouted || is_any(name, &["token"]) || contains_any(name, &of) || contains_any(name, &issuers);
        let cursor = contains_any(name, &["page", "next", "continu", "sync", "csrf", "xsrf", "authenticity"]);
        Some(if secret && !cursor { Role::Secret } else { Role::Vague })
    } else {
        None
    }
}
