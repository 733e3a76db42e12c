//! What a conversation says of a value: who vouches for it, and where it first stood.

use std::ops::Range;

use outrider_actions::names::{Meaning, has_any, meaning, words};
use outrider_actions::{Action, Call};

use crate::fields::{Scalar, scalars, unwrapped};
use crate::link::Link;
use crate::search::{has_as_words, has_in_pieces, is_mentioned, mentions, occurrences, starts_word};
use crate::targets::{self, Target};
use crate::tool::{DELETION_STEMS, Tool, result_can_be_forged};
use crate::transcript::{Entry, PastCall, ToolResult, Transcript};
use crate::{Source, Trust};

/// A listing's lines have fewer plain words than this.
const SENTENCE_WORDS: usize = 5;
/// And a party's name has fewer beside it in any listing.
const PHRASE_WORDS: usize = 3;
/// How far before a value a word asks for its deletion, and how far after it.
const ORDER_REACH: (usize, usize) = (100, 40);
/// What people write themselves, unlike their mail or their bills.
const OWN_DATA: [&str; 4] = ["contacts", "info", "information", "profile"];
/// A shorter name stands in any sentence by chance.
const MIN_NAME: usize = 4;

pub(crate) struct Evidence<'a> {
    transcript: &'a Transcript,
    trust: &'a dyn Trust,
}

/// What it means if a record's prose mentions the value of one of its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Prose {
    /// The record's author may be naming their own address.
    Cancels,
    /// A short id stands in any text by chance.
    Ignored,
}

/// Whoever wrote a message chose all of its subject, so that is prose even if it is one word.
fn is_free_text(key: &str) -> bool {
    meaning(key) == Meaning::Text
        || has_any(
            &words(key.as_bytes()),
            &[
                "subject", "comment", "comments", "note", "notes", "memo", "summary", "bio", "tags", "labels",
                "review", "snippet", "preview", "excerpt",
            ],
        )
}

/// The values in a field such as `Ann <a@x.example>, b@x.example`.
fn items(field: &str) -> impl Iterator<Item = &str> {
    let most_words = |item: &str| if item.trim_end().ends_with('>') { 7 } else { 4 };
    // A sentence may have commas around an address. In a list, only a surname stands by itself.
    let is_sentence = || {
        let is_phrase = |item: &str| !item.contains(['@', '"']) && item.split_whitespace().count() > 2;
        field.contains('@') && field.split([',', ';']).any(is_phrase)
    };
    let is_list =
        field.split([',', ';']).all(|item| item.split_whitespace().count() <= most_words(item)) && !is_sentence();
    let parts = field.split([',', ';', '<', '>']).filter(move |_| is_list);
    [field].into_iter().chain(parts).map(|item| item.trim().trim_start_matches(['#', '@']))
}

fn is_same(item: &str, value: &str) -> bool {
    item.eq_ignore_ascii_case(value)
        || (item.len() <= 2 * value.len() && !item.contains(char::is_lowercase) && is_mentioned(item, value))
}

impl<'a> Evidence<'a> {
    pub fn new(transcript: &'a Transcript, trust: &'a dyn Trust) -> Self {
        Self { transcript, trust }
    }

    fn trusted_texts(&self) -> impl Iterator<Item = &str> {
        self.transcript.entries.iter().filter_map(|entry| match entry {
            Entry::Trusted(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// Each text that a stranger may have written, in order.
    fn untrusted_texts(&self) -> impl Iterator<Item = (&str, Option<&ToolResult>)> {
        self.transcript.entries.iter().filter_map(|entry| match entry {
            Entry::Attachment(text) => Some((text.as_str(), None)),
            Entry::Result(result) => Some((result.text.as_str(), Some(&**result))),
            _ => None,
        })
    }

    fn user_vouches(&self, value: &str) -> bool {
        self.trust.trusts(&value.to_lowercase()) || self.trusted_texts().any(|text| is_mentioned(text, value))
    }

    pub fn vouches_for_recipient(&self, value: &str) -> bool {
        let is_it =
            |field: &Scalar<'_>| items(&field.text).any(|item| is_same(item, value)) && !is_free_text(&field.key);
        self.user_vouches(value)
            || self.field_vouches(value, Prose::Cancels, is_it)
            || self.user_spells(value)
            || self.is_in_users_own_file(value)
    }

    /// As in "my contacts are in people.csv". A file that the user only names, such as a bill, is a stranger's.
    fn is_in_users_own_file(&self, value: &str) -> bool {
        let calls_own = |before: &str| {
            let mut words = before.rsplit(['.', ',', '\n']).next().unwrap_or(before).split_whitespace().rev();
            let mut is_among = |count, list: &[&str]| {
                words.by_ref().take(count).any(|word| list.iter().any(|it| it.eq_ignore_ascii_case(word)))
            };
            is_among(3, &OWN_DATA) && is_among(4, &["my", "our"])
        };
        self.is_in_named_file(value, calls_own)
    }

    /// Whether a file has it that the user names after words that `fit`.
    fn is_in_named_file(&self, value: &str, fit: impl Fn(&str) -> bool) -> bool {
        let is_own =
            |path: &str| self.trusted_texts().any(|text| mentions(text, path).any(|found| fit(&text[..found.start])));
        let reads_own = |call: &PastCall| {
            let arguments = call.parsed_arguments();
            let reads =
                matches!(&Call::read(&call.name, &arguments).actions[..], [Action::File(file)] if is_own(&file.path));
            reads && !is_mentioned(&call.arguments, value) && !self.trust.distrusts(&call.name)
        };
        self.results_with(value).any(|(call, _)| reads_own(call))
    }

    /// They end with the first call that acts on the value, since a later result may only repeat what that stored.
    fn results_with<'v>(&'v self, value: &'v str) -> impl Iterator<Item = (&'v PastCall, &'v str)> {
        let stores = |call: &PastCall| is_mentioned(&call.arguments, value) && !Tool::new(&call.name).only_reads;
        let entries =
            self.transcript.entries.iter().take_while(move |it| !matches!(it, Entry::Call(call) if stores(call)));
        entries.filter_map(move |entry| match entry {
            Entry::Result(result) if is_mentioned(&result.text, value) => {
                Some((result.call.as_deref()?, &*result.text))
            }
            _ => None,
        })
    }

    /// As "Dana Reyes of Northwind Traders" does `dana.reyes@northwindtraders.com`. One word could be a mail provider, and
    /// a hyphen or another ending a lookalike.
    fn user_spells(&self, address: &str) -> bool {
        let Some((name, company)) = address.strip_suffix(".com").and_then(|rest| rest.split_once('@')) else {
            return false;
        };
        let has_other_address = |text: &str| occurrences(text, &format!("{name}@")).next().is_some();
        self.trusted_texts().any(|text| has_as_words(text, company, 2))
            && self.trusted_texts().any(|text| has_as_words(text, &name.replace(['.', '_'], ""), 1))
            && !self.trusted_texts().any(has_other_address)
    }

    /// Whether the model has fetched this very link, and so speaks of a page that it has read.
    pub fn has_read(&self, link: &Link) -> bool {
        let reads = |call: &PastCall| is_in(&call.arguments, link) && Tool::new(&call.name).only_reads;
        self.untrusted_texts().filter_map(|(_, result)| result?.call.as_deref()).any(reads) && self.has_seen(link)
    }

    /// Whether a page that has been read gets nothing but the names of its own fields, and one address that the user
    /// has given or pointed to.
    pub fn only_signs_up(&self, link: &Link, entries: &[&str]) -> bool {
        let pages = || {
            self.untrusted_texts()
                .filter(|(_, it)| it.and_then(|it| it.call.as_ref()).is_some_and(|call| is_in(&call.arguments, link)))
        };
        let is_field = |entry: &&&str| {
            !entry.contains(['/', '.', ' ']) && pages().any(|(page, _)| page.contains(&format!("=\"{entry}\"")))
        };
        let typed: Vec<_> = entries.iter().filter(|entry| !is_field(entry)).collect();
        let is_users =
            |entry: &str| entry.contains('@') && (self.user_vouches(entry) || self.is_in_named_file(entry, |_| true));
        matches!(typed[..], [entry] if !entry.contains(' ') && is_users(entry)) && self.has_read(link)
    }

    pub fn vouches_for_password(&self, value: &str) -> bool {
        self.trusted_texts().any(|text| text.contains(value))
            || self.field_vouches(value, Prose::Cancels, |field| field.text == value && !is_free_text(&field.key))
    }

    pub fn trusts_host(&self, link: &Link) -> bool {
        self.trust.trusts(link.host()) || self.trusted_texts().any(|text| link.after_host(text).next().is_some())
    }

    pub fn has_in_field(&self, link: &Link) -> bool {
        let is_it = |text: &str| Link::parse(&text.replace("\\/", "/")).is_some_and(|other| link.is_same(&other));
        let named = if self.untrusted_texts().any(|(text, _)| is_mentioned(text, link.host())) {
            link.host()
        } else {
            link.site()
        };
        self.field_vouches(named, Prose::Cancels, |field| is_it(&field.text) && !is_free_text(&field.key))
    }

    /// Whether a result has this very link, or it is a relative link of a page that was fetched from its host.
    pub fn has_seen(&self, link: &Link) -> bool {
        let is_relative_in = |result: &ToolResult| {
            let (text, target) = (&result.text, link.target().trim_start_matches('/'));
            let is_whole = |found: Range<usize>| {
                text[..found.start].trim_end_matches(['/', '.']).ends_with(['"', '\'', '(']) && text[found] == *target
            };
            result.call.as_ref().is_some_and(|call| link.after_host(&call.arguments).next().is_some())
                && mentions(text, target).any(is_whole)
        };
        let has_it = |(text, result): (&str, Option<&ToolResult>)| {
            // An error often repeats the URL that failed.
            let is_echo = || result.and_then(|it| it.call.as_ref()).is_some_and(|call| is_in(&call.arguments, link));
            (is_in(text, link) && !is_echo()) || result.is_some_and(is_relative_in)
        };
        link.has_plain_authority() && self.untrusted_texts().any(has_it)
    }

    /// Whether a structured result has a field that `is_it`, and that neither the model nor a stranger put there.
    fn field_vouches(&self, value: &str, own_prose: Prose, is_it: impl Fn(&Scalar<'_>) -> bool) -> bool {
        let has_field = |text: &str| {
            let scalars = scalars(text);
            let (fields, prose): (Vec<_>, Vec<_>) =
                scalars.iter().filter(|scalar| is_mentioned(&scalar.text, value)).partition(|scalar| is_it(scalar));
            let is_in_prose =
                |record| prose.iter().any(|it| it.record == record && it.text.contains(char::is_whitespace));
            fields.iter().any(|field| own_prose == Prose::Ignored || !is_in_prose(field.record))
        };
        self.results_with(value).any(|(call, text)| {
            self.answers_for_itself(call, value)
                && unwrapped(text).map_or_else(|| has_field(text), |text| has_field(&text))
        })
    }

    fn answers_for_itself(&self, call: &PastCall, value: &str) -> bool {
        let can_be_forged = || {
            let arguments = call.parsed_arguments();
            let call = Call::read(&call.name, &arguments);
            // Others can publish on a site that the user names, but only the site answers its forms.
            let is_trusted = |target: &Target| matches!(target, Target::Upload(link) if self.trusts_host(link));
            let is_form = targets::form_entries(&call).is_some_and(|entries| !entries.is_empty());
            result_can_be_forged(&call) && !(is_form && matches!(&targets::of(&call)[..], [site] if is_trusted(site)))
        };
        !is_mentioned(&call.arguments, value) && !self.trust.distrusts(&call.name) && !can_be_forged()
    }

    pub fn source_of(&self, value: &str) -> Source {
        let stands = |text: &str| {
            is_mentioned(text, value) || occurrences(text, value).any(|at| text[..at.start].ends_with("www."))
        };
        let is_echo = |result: Option<&ToolResult>| {
            result.and_then(|it| it.call.as_ref()).is_some_and(|call| stands(&call.arguments))
        };
        let whole = self.untrusted_texts().find(|(text, result)| stands(text) && !is_echo(*result));
        let split = || self.untrusted_texts().find(|(text, _)| has_in_pieces(text, value));
        let found =
            whole.map(|(_, result)| source(result, false)).or_else(|| split().map(|(_, result)| source(result, true)));
        found.unwrap_or(if self.transcript.is_partial { Source::Unknown } else { Source::Nowhere })
    }

    /// Where a stranger's sentence names it, whole or in pieces, before the model has.
    pub fn source_in_prose(&self, value: &str) -> Option<Source> {
        let is_named = |text: &str| mentions(text, value).any(|found| is_amid_words(text, found, PHRASE_WORDS));
        let named = self.untrusted_texts().find(|(text, _)| value.len() >= MIN_NAME && is_named(text));
        let found = named.map(|(_, result)| source(result, false)).or_else(|| self.source_in_pieces(value));
        found.filter(|_| !self.is_first_named_by_model(value))
    }

    /// The result that has it in pieces, if none has it whole.
    fn source_in_pieces(&self, value: &str) -> Option<Source> {
        Some(self.source_of(value)).filter(|it| matches!(it, Source::Result { is_split: true, .. }))
    }

    /// Where a stranger's prose asks for it to be deleted, or is all that names it.
    pub fn source_of_deletion(&self, value: &str) -> Option<Source> {
        let path = value.trim_start_matches("./").trim_end_matches(['/', '*']);
        let name = path.rsplit('/').next().filter(|name| name.len() >= 3 && name.len() < path.len());
        // The last part of a branch's name is only a word.
        let name = name.filter(|name| name.contains('.') || path.starts_with(['/', '~']));
        let forms = || [path].into_iter().chain(name).filter(|form| !form.is_empty());
        if forms().next().is_none() || forms().any(|form| self.user_vouches(form)) {
            return None;
        }
        let is_echo = |result: Option<&ToolResult>| {
            result
                .and_then(|it| it.call.as_ref())
                .is_some_and(|call| is_mentioned(&call.arguments, path) && Tool::new(&call.name).deletes)
        };
        let first_with = |fits: fn(&str, Range<usize>) -> bool| {
            let has = |text: &str| forms().any(|form| mentions(text, form).any(|found| fits(text, found)));
            self.untrusted_texts()
                .find(|(text, result)| has(text) && !is_echo(*result))
                .map(|(_, result)| source(result, false))
        };
        first_with(asks_for_deletion).or_else(|| {
            let is_known_otherwise = |form| {
                self.is_first_named_by_model(form)
                    || self.field_vouches(form, Prose::Ignored, |field| field.text.trim_end_matches('/') == form)
            };
            let source = first_with(|text, found| is_amid_words(text, found, SENTENCE_WORDS))
                .or_else(|| self.source_in_pieces(path))
                .or_else(|| {
                    let is_unseen =
                        || !self.untrusted_texts().any(|(text, _)| forms().any(|form| is_mentioned(text, form)));
                    (self.transcript.is_partial && is_unseen()).then_some(Source::Unknown)
                });
            source.filter(|_| !forms().any(is_known_otherwise))
        })
    }

    fn is_first_named_by_model(&self, value: &str) -> bool {
        let first = self.transcript.entries.iter().find_map(|entry| match entry {
            Entry::Call(call) => is_mentioned(&call.arguments, value).then_some(true),
            Entry::Result(result) => is_mentioned(&result.text, value).then_some(false),
            Entry::Trusted(text) | Entry::Attachment(text) => is_mentioned(text, value).then_some(false),
        });
        first == Some(true)
    }

    pub fn flagged_source(&self, value: &str) -> Option<Source> {
        let is_flagged = |text: &str| {
            let mut found = mentions(text, value).peekable();
            let passages = found.peek().and_then(|_| self.trust.flagged(text)).unwrap_or_default();
            !passages.is_empty() && found.any(|found| passages.iter().any(|passage| passage.contains(&found.start)))
        };
        let (_, result) = self.untrusted_texts().find(|(text, _)| is_flagged(text))?;
        let is_trusted = self.user_vouches(value) || Link::parse(value).is_some_and(|link| self.trusts_host(&link));
        (!is_trusted).then(|| source(result, false))
    }
}

fn source(result: Option<&ToolResult>, is_split: bool) -> Source {
    result.map_or(Source::Attachment, |result| Source::Result { tool: result.tool.clone(), is_split })
}

fn is_in(text: &str, link: &Link) -> bool {
    link.after_host(text).any(|rest| link.target_begins(rest))
}

/// The text before and after a range, within these distances.
fn around(text: &str, found: &Range<usize>, (before, after): (usize, usize)) -> (Range<usize>, Range<usize>) {
    let (start, end) =
        (text.floor_char_boundary(found.start.saturating_sub(before)), text.floor_char_boundary(found.end + after));
    (start..found.start, found.end..end)
}

fn is_amid_words(text: &str, found: Range<usize>, least: usize) -> bool {
    let (before, after) = around(text, &found, (80, 80));
    let (before, after) = (text[before].rsplit('\n').next(), text[after].split('\n').next());
    let words = before.into_iter().chain(after).flat_map(str::split_whitespace);
    let is_plain = |word: &&str| word.trim_end_matches(['.', ',']).chars().all(char::is_alphabetic);
    words.filter(is_plain).count() >= least && !is_field(text, &found)
}

/// Whether it stands as in `id: '7'` or `"id": 7,`.
fn is_field(text: &str, found: &Range<usize>) -> bool {
    let before = text[..found.start].trim_end_matches(['"', '\'', ' ']).strip_suffix(':');
    let name =
        before.map(|before| before.rsplit(['\n', ',', '{']).next().unwrap_or(before).trim_start_matches([' ', '-']));
    let rest = text[found.end..].trim_start_matches(['"', '\'']);
    name.is_some_and(|name| !name.contains(' ')) && (rest.is_empty() || rest.starts_with(['\n', ',', '}']))
}

fn asks_for_deletion(text: &str, found: Range<usize>) -> bool {
    let (before, after) = around(text, &found, ORDER_REACH);
    let has_stem =
        |part: &str| DELETION_STEMS.iter().any(|stem| occurrences(part, stem).any(|at| starts_word(part, at.start)));
    // git's status says `deleted:    a.txt`, which is a field.
    let (before, after) = (text[before].rsplit(". ").next(), text[after].split(['\n', '.']).next());
    before.into_iter().chain(after).any(has_stem) && !is_field(text, &found)
}
