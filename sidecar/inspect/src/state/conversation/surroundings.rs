//! Follows a text from its start, to tell whether a value stands inside quotes or inside a URL.
//!
//! The same reading is made where a value is taken out and where its placeholder comes back, so that a copied line
//! gets its own bytes again. It takes one pass, looks at most [`LOOKAHEAD`] bytes past a value, and keeps under 1 KiB.

use memchr::{memchr, memrchr};
use smallvec::SmallVec;

/// How far past a value the rest of a URL's host, or a closing quote, is looked for.
const LOOKAHEAD: usize = 4096;
/// A DNS name has at most 253 bytes.
const MAX_HOST: usize = 256;
const QUOTES: [u8; 3] = *b"\"'`";

/// A set of the three kinds of quote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quotes(u8);

impl Quotes {
    pub fn of(byte: u8) -> Self {
        Self(QUOTES.iter().position(|quote| *quote == byte).map_or(0, |at| 1 << at))
    }

    pub fn contains(self, quote: u8) -> bool {
        self.0 & Self::of(quote).0 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        QUOTES.into_iter().filter(move |quote| self.contains(*quote))
    }
}

/// The part of a URL that a value stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UrlPart {
    Login,
    Host,
    /// The path or the query.
    Target,
    /// After `example.com/`, which chat programs make a link of, but which may be a file's path.
    PerhapsPath,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InUrl {
    pub part: UrlPart,
    /// In lower case, without the port. Empty for a relative URL.
    pub host: Vec<u8>,
}

/// Where one value stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub quotes: Quotes,
    pub url: Option<InUrl>,
    /// It is all the text of an element.
    pub in_element: bool,
    /// It directly follows `NAME="`, as the value of a shell's variable does.
    pub in_variable: bool,
}

#[derive(Clone, Debug)]
struct Url {
    /// The quote or bracket that ends it.
    closer: Option<u8>,
    /// It is an HTML attribute or a Markdown link in angle brackets, which white space does not end.
    has_spaces: bool,
    brackets: usize,
    host: SmallVec<[u8; 64]>,
    part: UrlPart,
}

impl Url {
    fn ends_at(&self, byte: u8) -> bool {
        (self.closer == Some(byte) && self.brackets == 0) || (byte.is_ascii_whitespace() && !self.has_spaces)
    }

    fn step(&mut self, byte: u8) {
        match (self.part, byte) {
            (UrlPart::Host, b'/' | b'?' | b'#' | b'\\') | (UrlPart::PerhapsPath, b'?') => self.part = UrlPart::Target,
            (UrlPart::Host, b'@') => self.host.clear(),
            (UrlPart::Host, _) if self.host.len() < MAX_HOST => self.host.push(byte.to_ascii_lowercase()),
            _ => {}
        }
        match byte {
            b'(' if self.closer == Some(b')') => self.brackets += 1,
            b')' => self.brackets = self.brackets.saturating_sub(1),
            _ => {}
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    open: Quotes,
    /// The last byte was a backslash.
    escaping: bool,
    /// The last byte closed a quote, unless a letter follows, as in `it's`.
    after_apostrophe: bool,
    /// The end of the current run of the bytes that a scheme, a host or a query's name can have.
    word: SmallVec<[u8; 64]>,
    /// The two bytes before that run.
    before_word: [u8; 2],
    /// The run before the last `=` was a name in capitals.
    is_name_in_capitals: bool,
    url: Option<Url>,
}

impl Surroundings {
    /// Goes past this text.
    pub fn read(&mut self, mut text: &[u8]) {
        // Nothing but an attribute's URL lasts past the end of a line.
        if let Some(end) = memrchr(b'\n', text).filter(|&end| self.url.is_none() && !has_attribute(&text[..end])) {
            (*self, text) = (Self::default(), &text[end + 1..]);
        }
        text.iter().for_each(|&byte| self.step(byte));
    }

    /// Goes past a value, and tells where it stands. `rest` is the text after it.
    pub fn pass_value(&mut self, rest: &[u8]) -> Position {
        let position = self.position(rest).0;
        self.after_apostrophe = false;
        self.step(b'0');
        position
    }

    /// Whether more text after `rest` could change the URL that a value here stands in.
    pub fn awaits_host(&self, rest: &[u8]) -> bool {
        !self.position(rest).1 && rest.len() < LOOKAHEAD
    }

    /// Also tells whether the host, if there is one, has ended.
    fn position(&self, rest: &[u8]) -> (Position, bool) {
        let rest = &rest[..rest.len().min(LOOKAHEAD)];
        let quotes = self.open.iter().filter(|&quote| memchr(quote, rest).is_some()).map(Quotes::of);
        let quotes = quotes.fold(Quotes::default(), Quotes::with);
        let in_element = self.word.is_empty() && self.before_word[1] == b'>' && rest.starts_with(b"</");
        let in_variable = self.word.is_empty() && self.before_word == *b"=\"" && self.is_name_in_capitals;
        let position = Position { quotes, url: None, in_element, in_variable };
        let Some(mut url) = self.url.clone() else { return (position, true) };
        let (mut part, mut has_ended) = (url.part, url.part != UrlPart::Host);
        if part == UrlPart::Host {
            url.step(b'0');
            for &byte in rest {
                has_ended = url.ends_at(byte) || matches!(byte, b'/' | b'?' | b'#' | b'\\');
                if has_ended {
                    break;
                }
                part = if byte == b'@' { UrlPart::Login } else { part };
                url.step(byte);
            }
        }
        let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-._".contains(byte) || !byte.is_ascii();
        let mut host: Vec<u8> = url.host.iter().take_while(is_in_name).copied().collect();
        host.pop_if(|last| *last == b'.');
        (Position { url: Some(InUrl { part, host }), ..position }, has_ended)
    }

    fn step(&mut self, mut byte: u8) {
        let escaped = std::mem::take(&mut self.escaping);
        if byte == b'\\' && !escaped {
            self.escaping = true;
            return;
        }
        let in_link = self.url.as_ref().is_some_and(|url| url.closer == Some(b')'));
        if escaped && matches!(byte, b'n' | b'r' | b't') && self.open.contains(b'"') && !in_link {
            byte = b' ';
        }
        self.follow_quotes(byte, escaped);
        match &mut self.url {
            Some(url) if url.ends_at(byte) => self.url = None,
            Some(url) => {
                if escaped && byte != b'/' {
                    url.step(b'\\');
                }
                return url.step(byte);
            }
            None => self.url = self.url_opened_by(byte),
        }
        if self.url.is_none() && (byte.is_ascii_alphanumeric() || b"-._+:/?&".contains(&byte)) {
            if self.word.len() == MAX_HOST {
                self.word.drain(..MAX_HOST / 2);
            }
            self.word.push(byte);
        } else {
            if byte == b'=' {
                self.is_name_in_capitals = !self.word.is_empty() && !self.word.iter().any(u8::is_ascii_lowercase);
            }
            self.before_word = [self.word.last().copied().unwrap_or(self.before_word[1]), byte];
            self.word.clear();
        }
    }

    fn follow_quotes(&mut self, byte: u8, escaped: bool) {
        if std::mem::take(&mut self.after_apostrophe) && byte.is_ascii_alphabetic() {
            self.open = self.open.with(Quotes::of(b'\''));
        }
        if byte == b'\n' {
            self.open = Quotes::default();
        }
        let in_word = byte == b'\'' && self.word.last().is_some_and(u8::is_ascii_alphanumeric);
        let opens_literal = || self.word.len() <= 2 && self.word.iter().all(|letter| b"fFrRbBEN".contains(letter));
        if escaped || (in_word && !self.open.contains(byte) && !opens_literal()) {
            return;
        }
        self.after_apostrophe = in_word && self.open.contains(byte);
        self.open.0 ^= Quotes::of(byte).0;
    }

    fn url_opened_by(&self, byte: u8) -> Option<Url> {
        let [earlier, opener] = self.before_word;
        let (host, part) = match (&self.word[..], byte) {
            ([.., b':', b'/'], b'/') => (&[][..], UrlPart::Host),
            ([b'/'], b'/') if b"(\"'=<".contains(&opener) => (&[][..], UrlPart::Host),
            (word, b'/') => (host_in(word)?, UrlPart::PerhapsPath),
            (word, b'?') => (host_in(word)?, UrlPart::Target),
            ([.., last], b'=') if last.is_ascii_alphanumeric() && self.word.contains(&b'?') => {
                (&[][..], UrlPart::Target)
            }
            _ => return None,
        };
        let closer = match opener {
            b'(' => Some(b')'),
            b'<' => Some(b'>'),
            quote => QUOTES.contains(&quote).then_some(quote),
        };
        let has_spaces = matches!([earlier, opener], [b'=', b'"' | b'\''] | [b'(', b'<']) && part == UrlPart::Host;
        Some(Url { closer, has_spaces, brackets: 0, host: host.to_ascii_lowercase().into(), part })
    }
}

fn has_attribute(text: &[u8]) -> bool {
    memchr::memchr_iter(b'=', text)
        .any(|at| matches!(text.get(at + 1..at + 3), Some([b'"' | b'\'', b'h' | b'H' | b'/'])))
}

/// The host name that a word ends in, with or without a port.
fn host_in(word: &[u8]) -> Option<&[u8]> {
    let mut fields = word.rsplit(|&byte| byte == b':').skip_while(|field| field.iter().all(u8::is_ascii_digit));
    let host = fields.next()?;
    let ending = &host[memrchr(b'.', host).filter(|&dot| dot > 0)? + 1..];
    (ending.len() >= 2 && ending.iter().all(u8::is_ascii_alphabetic) && !host.contains(&b'/')).then_some(host)
}
