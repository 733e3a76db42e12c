//! What the rules say about logging in: which credentials do, whose domains are whose, and how a key begins.

use memchr::memmem;

use super::checks::is_words;
use super::rules::RULES;
use crate::Finding;
use crate::bytes::{before, skip_back};

/// These sign, decrypt or name a whole connection. No client ever shows one to a server.
const NEVER_SENT: [&str; 4] = ["private-key", "url-password", "age-secret-key", "recovery-phrase"];
/// Their providers take these in a URL's path.
const IN_PATHS: [&str; 3] = ["slack-webhook", "discord-webhook", "telegram-bot-token"];
/// Fewer bytes than this of a key give nothing away, and many ordinary texts end in as many.
const TELLING: usize = 6;
const MAX_TOKEN: usize = 512;
const MAX_PRIVATE_KEY: usize = 16 * 1024;

impl Finding {
    /// Whether it is a credential of a kind that logs in.
    pub fn logs_in(&self) -> bool {
        !NEVER_SENT.contains(&self.rule) && !self.rule.starts_with("wallet-")
    }

    pub fn logs_in_by_path(&self) -> bool {
        IN_PATHS.contains(&self.rule)
    }
}

/// Whether `host` (lower case, no port) belongs to the provider of some built-in rule.
pub fn is_providers_domain(host: &str) -> bool {
    RULES.all.iter().any(|rule| rule.finding(0..0, 0.0).is_own_host(host))
}

/// Where a provider's key or a private key has clearly begun, if the text ends inside one.
pub fn unfinished_key(text: &[u8]) -> Option<usize> {
    let from = text.len().saturating_sub(MAX_PRIVATE_KEY);
    let pem = memmem::rfind(&text[from..], b"-----BEGIN ").map(|at| from + at);
    let is_open = |&at: &usize| {
        memmem::find(&text[at..], b"-----END ").is_none() && memmem::find(&text[at..], b"CERTIFICATE").is_none()
    };
    let token = skip_back(text, text.len(), MAX_TOKEN, |byte| byte.is_ascii_alphanumeric() || b"-_.+/".contains(&byte));
    let begins_key = |&at: &usize| {
        let rest = &text[at..];
        !before(text, at, 1).is_ascii_alphanumeric()
            && RULES
                .beginning(&rest[..2])
                .any(|it| it.text.len() > 2 && rest.starts_with(it.text) && !is_words(&rest[it.text.len()..]))
    };
    pem.filter(is_open).or_else(|| (token..(text.len() + 1).saturating_sub(TELLING)).find(begins_key))
}
