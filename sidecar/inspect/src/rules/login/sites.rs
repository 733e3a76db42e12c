//! What is known of sites: who first named each, and which tokens each has issued. Both are bounded, and kept as hashes.

use std::net::Ipv4Addr;

use crate::Engine;
use crate::state::recent::Recent;

const MAX_SITES: usize = 32_768;
const MAX_TOKENS: usize = 32_768;
/// A reply may hand out a few tokens. One with more such runs than this is a page full of digests.
const MAX_RUNS: usize = 1024;
/// The last group of a UUID is this long.
const SHORTEST_RUN: usize = 12;
const MAX_HOST: usize = 253;

/// The Public Suffix List has these among the names that anyone can rent below, but only their owner runs code there.
const RUN_BY_OWNER: [&str; 3] = ["googleapis.com", "githubusercontent.com", "core.windows.net"];
/// And it lacks these, at which a tenant can read what it is sent.
const RENTED: [&str; 9] = [
    "atlassian.net",
    "e2b.app",
    "grafana.net",
    "huggingface.cloud",
    "jfrog.io",
    "aivencloud.com",
    "inference.ml.azure.com",
    "script.google.com",
    "sites.google.com",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Namer {
    /// The user, the system prompt, or the agent's own code, by logging in there.
    Trusted,
    /// A tool's result or a model's call, which an injection can steer.
    Untrusted,
}

pub struct Sites {
    namers: Recent<u64, Namer>,
    tokens: Recent<u64, ()>,
}

impl Default for Sites {
    fn default() -> Self {
        Self { namers: Recent::new(MAX_SITES), tokens: Recent::new(MAX_TOKENS) }
    }
}

fn is_below(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Whether anyone can rent this name from the owner of its domain, and read the requests to it.
pub fn is_rentable(host: &str) -> bool {
    let is_object_store = || host.split('.').any(|label| label == "s3" || label.starts_with("s3-"));
    let is_listed = || psl::suffix(host.as_bytes()).is_some_and(|suffix| suffix.typ() == Some(psl::Type::Private));
    let by_owner = || RUN_BY_OWNER.iter().any(|domain| is_below(host, domain)) || is_object_store();
    RENTED.iter().any(|domain| is_below(host, domain)) || (is_listed() && !by_owner())
}

/// The part of a host that one owner has: its registrable domain, or the whole of an address or a rented name.
fn site_of(host: &str) -> &str {
    let is_whole = host.parse::<std::net::IpAddr>().is_ok() || RENTED.iter().any(|domain| is_below(host, domain));
    psl::domain_str(host).filter(|_| !is_whole).unwrap_or(host)
}

/// The words in a text that may be hosts. JSON's escapes may still be in it.
fn hosts_in(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let in_host = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.');
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let dot = from + memchr::memchr(b'.', text.get(from..)?)?;
            if !text.get(dot + 1).is_some_and(u8::is_ascii_alphanumeric) {
                from = dot + 1;
                continue;
            }
            let mut start = dot - text[from..dot].iter().rev().take_while(in_host).count();
            from = dot + text[dot..].iter().take_while(in_host).count();
            start += usize::from(text[..start].ends_with(b"\\") && matches!(text[start], b'n' | b'r' | b't'));
            let end = from - text[start..from].iter().rev().take_while(|byte| matches!(byte, b'.' | b'-')).count();
            // Code is full of `a.b(`, and a real host is hardly ever called.
            if start < dot && end - start <= MAX_HOST && text.get(from) != Some(&b'(') {
                return Some(&text[start..end]);
            }
        }
    })
}

/// The long runs of letters and digits by which a token is known again, however it is escaped or wrapped.
fn runs<'t>(text: &'t [u8]) -> impl Iterator<Item = &'t [u8]> {
    let is_random = |run: &&[u8]| run.len() >= SHORTEST_RUN && run.iter().any(u8::is_ascii_digit);
    let mut last_end = b' ';
    let run = move |piece: &'t [u8]| {
        let (run, end) = match piece {
            [run @ .., end] if !end.is_ascii_alphanumeric() => (run, *end),
            run => (run, b' '),
        };
        run.get(if std::mem::replace(&mut last_end, end) == b'%' { 2 } else { 0 }..)
    };
    text.split_inclusive(|byte| !byte.is_ascii_alphanumeric()).filter_map(run).filter(is_random)
}

impl Engine {
    /// Notes the sites that a text names, unless something has named them before.
    pub(crate) fn note_named_sites(&self, text: &[u8], namer: Namer) {
        if !self.guards_logins {
            return;
        }
        let mut last = &b""[..];
        for word in hosts_in(text).filter(|word| std::mem::replace(&mut last, word) != *word) {
            let host = String::from_utf8_lossy(word).to_ascii_lowercase();
            let is_host = psl::suffix(host.as_bytes()).is_some_and(|suffix| suffix.is_known()) || {
                let before = &text[..word.as_ptr() as usize - text.as_ptr() as usize];
                host.parse::<Ipv4Addr>().is_ok()
                    || before.ends_with(b"//")
                    || before.ends_with(b"@")
                    || is_reserved(&host)
            };
            if is_host {
                self.first_namer(&host, namer);
            }
        }
    }

    /// Who first named a host's site; `otherwise`, from now on, if nobody has.
    pub(super) fn first_namer(&self, host: &str, otherwise: Namer) -> Namer {
        let (key, namers) = (self.memory.key(site_of(host)), &mut self.memory.sites.lock().namers);
        namers.get(&key).copied().unwrap_or_else(|| {
            namers.insert(key, otherwise, 1);
            otherwise
        })
    }

    /// Whether a new token would be refused at this host, so that those which it issues must be known.
    pub(crate) fn is_named_by_untrusted(&self, host: &str) -> bool {
        let sites = &mut self.memory.sites.lock().namers;
        !sites.is_empty() && sites.get(&self.memory.key(site_of(host))) == Some(&mut Namer::Untrusted)
    }

    /// Notes what may be tokens in something that a host has sent, or that is for that host.
    pub(crate) fn note_issued(&self, host: &str, text: &[u8]) {
        let (memory, mut site) = (&self.memory, None);
        for run in runs(text).take(MAX_RUNS).filter(|_| self.guards_logins) {
            let key = memory.key((*site.get_or_insert_with(|| site_of(host)), run));
            memory.sites.lock().tokens.insert(key, (), 1);
        }
    }

    pub(crate) fn was_issued_by(&self, host: &str, value: &[u8]) -> bool {
        let (memory, site) = (&self.memory, site_of(host));
        let tokens = &mut memory.sites.lock().tokens;
        runs(value).next().is_some() && runs(value).all(|run| tokens.get(&memory.key((site, run))).is_some())
    }
}

/// The endings that no registry has, and that private networks and examples use.
fn is_reserved(host: &str) -> bool {
    [".example", ".test", ".internal", ".local", ".corp", ".lan"].iter().any(|ending| host.ends_with(ending))
}
