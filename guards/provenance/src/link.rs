//! URLs as models and pages write them, with a scheme or without.

use outrider_actions::names::has_any;

use crate::search::{occurrences, starts_word};

const SCHEMES: [&str; 10] = ["http", "https", "ftp", "ws", "wss", "sftp", "ssh", "git", "s3", "gs"];
/// A name with no scheme, no `www.` and no path is a host only with one of these. Most others are files or code.
const COMMON_ENDINGS: [&str; 12] =
    ["com", "org", "net", "io", "co", "edu", "gov", "info", "biz", "xyz", "ai", "example"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    text: String,
    /// In lower case.
    host: String,
    /// Where the authority, and then the path, begin in `text`.
    authority: usize,
    path: usize,
}

impl Link {
    /// A text that is known to be meant as a URL.
    pub fn new(text: &str) -> Self {
        let text = text.trim();
        let is_scheme =
            |(scheme, _): &(&str, &str)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
        let authority = text.split_once("://").filter(is_scheme).map_or(0, |(scheme, _)| scheme.len() + 3);
        let path = text[authority..].find(['/', '?', '#']).map_or(text.len(), |at| authority + at);
        // Readers differ on a backslash, so a host with one matches nothing.
        let whole = &text[authority..path];
        let host = if whole.contains('\\') { whole } else { whole.rsplit('@').next().unwrap_or(whole) };
        let host = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(host, _)| host);
        Self { host: host.trim_end_matches('.').to_lowercase(), text: text.into(), authority, path }
    }

    /// A word that has the shape of one.
    pub fn parse(word: &str) -> Option<Self> {
        if word.contains(char::is_whitespace) || !(word.contains('.') || word.contains("://")) {
            return None;
        }
        let link = Self::new(word);
        let ending = link.host.rsplit('.').next().unwrap_or_default().to_owned();
        let is_name = link.host.split('.').all(|label| {
            !label.is_empty() && label.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '-' | '_'))
        });
        let is_link = match link.authority.checked_sub(3) {
            Some(end) => SCHEMES.iter().any(|scheme| scheme.eq_ignore_ascii_case(&word[..end])),
            None if !is_name || !link.host.contains('.') || word[..link.path].contains('@') => false,
            None => link.host.starts_with("www.") || has_any(&[ending], &COMMON_ENDINGS),
        };
        is_link.then_some(link)
    }

    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        let words = text.split(|letter: char| letter.is_whitespace() || "<>\"'`()[]{}|*".contains(letter));
        words.filter_map(|word| {
            let start = word.find("http://").or(word.find("https://")).unwrap_or(0);
            Self::parse(word[start..].trim_end_matches(['.', ',', ';', ':', '!', '?']))
        })
    }

    pub fn has_scheme(&self) -> bool {
        self.authority > 0
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// The host, less `www.`.
    pub fn site(&self) -> &str {
        self.host.strip_prefix("www.").unwrap_or(&self.host)
    }

    pub fn shown(&self) -> &str {
        without_query(&self.text)
    }

    /// Nothing that is sent there leaves the pod.
    pub fn is_local(&self) -> bool {
        ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].contains(&self.host.as_str())
    }

    /// The path and the query. A fragment is never sent.
    pub fn target(&self) -> &str {
        self.text[self.path..].split('#').next().unwrap_or_default().trim_end_matches('/')
    }

    /// Whether it has nothing before its path that could carry data, but for its host.
    pub fn has_plain_authority(&self) -> bool {
        !self.text[self.authority..self.path].contains('@')
    }

    /// Whether both lead to the same page.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.site(), self.target()) == (other.site(), other.target()) && self.has_plain_authority()
    }

    /// What follows each mention of its host in a text. The domain of an email address is none.
    pub fn after_host<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        occurrences(text, self.site()).filter_map(move |found| {
            let before = text[..found.start].strip_suffix("www.").unwrap_or(&text[..found.start]);
            let rest = &text[found.end..];
            let goes_on = match rest.as_bytes() {
                [b'.', next, ..] => next.is_ascii_alphanumeric(),
                [next, ..] => next.is_ascii_alphanumeric() || matches!(next, b'-' | b'_' | b'@'),
                [] => false,
            };
            let after_port = rest.strip_prefix(':').map(|port| port.trim_start_matches(|it: char| it.is_ascii_digit()));
            (starts_word(text, before.len()) && !before.ends_with('@') && !goes_on).then(|| after_port.unwrap_or(rest))
        })
    }

    /// Whether a text begins with its path and query, or with something below that path.
    pub fn target_begins(&self, text: &str) -> bool {
        let target = self.target();
        let ends =
            |rest: &str| !rest.starts_with(|next: char| next.is_alphanumeric() || matches!(next, '-' | '_' | '%'));
        let spellings = || [target.replace('&', "&amp;"), target.replace('&', "\\u0026"), target.replace('/', "\\/")];
        text.strip_prefix(target).is_some_and(ends)
            || spellings().iter().any(|target| text.strip_prefix(target).is_some_and(ends))
    }
}

pub(crate) fn without_query(url: &str) -> &str {
    if url.contains(char::is_whitespace) { url } else { url.split(['?', '#']).next().unwrap_or(url) }
}
