//! A user's regular expression for short texts, in little memory.
//!
//! Unicode classes are what makes an automaton large: `\w{1,10}` takes over a megabyte. A text has few different
//! characters, so the classes are cut down to those. The automaton for ASCII is kept, and others are made as needed.

use std::borrow::Cow;
use std::collections::BTreeSet;

use regex_automata::meta::{self, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

const MAX_AUTOMATON: usize = 1 << 20;
/// What searches may add to an automaton, on each thread.
const CACHE: usize = 32 * 1024;
/// With more different characters than this, cut classes are no smaller than whole ones.
const MAX_CHARACTERS: usize = 512;

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pattern: Box<str>,
    for_ascii: Regex,
}

impl Expression {
    /// With the memory that it takes.
    pub fn new(pattern: &str) -> Result<(Self, usize), String> {
        let for_ascii = compile(pattern, &BTreeSet::new(), MAX_AUTOMATON).map_err(|error| {
            format!("is not a usable regular expression: {}", error.lines().last().unwrap_or_default())
        })?;
        let footprint = for_ascii.memory_usage() + CACHE;
        Ok((Self { pattern: pattern.into(), for_ascii }, footprint))
    }

    /// An automaton that is right for these texts. None if it would be too large.
    pub fn for_texts<'t>(&self, texts: impl Iterator<Item = &'t [u8]>) -> Option<Cow<'_, Regex>> {
        let chunks = texts.filter(|text| !text.is_ascii()).flat_map(<[u8]>::utf8_chunks);
        let mut others = BTreeSet::new();
        others.extend(chunks.flat_map(|chunk| chunk.valid().chars()).filter(|character| !character.is_ascii()));
        match others.is_empty() {
            true => Some(Cow::Borrowed(&self.for_ascii)),
            false => compile(&self.pattern, &others, 4 * MAX_AUTOMATON).ok().map(Cow::Owned),
        }
    }
}

/// For texts of ASCII and `others`.
fn compile(pattern: &str, others: &BTreeSet<char>, limit: usize) -> Result<Regex, String> {
    let mut hir = ParserBuilder::new().utf8(false).build().parse(pattern).map_err(|error| error.to_string())?;
    if others.len() <= MAX_CHARACTERS {
        let ranges = others.iter().map(|&character| ClassUnicodeRange::new(character, character));
        hir = narrow(hir, &ClassUnicode::new(ranges.chain([ClassUnicodeRange::new('\0', '\x7f')])));
    }
    let config =
        meta::Config::new().utf8_empty(false).which_captures(WhichCaptures::Implicit).dfa(false).onepass(false);
    let config = config.backtrack(false).nfa_size_limit(Some(limit)).hybrid_cache_capacity(CACHE / 2);
    Regex::builder().configure(config).build_from_hir(&hir).map_err(|_| format!("it needs more than {limit} bytes"))
}

/// The parser limits how deep this goes.
fn narrow(hir: Hir, alphabet: &ClassUnicode) -> Hir {
    let all = |parts: Vec<Hir>| parts.into_iter().map(|part| narrow(part, alphabet)).collect();
    match hir.into_kind() {
        HirKind::Class(Class::Unicode(mut class)) => {
            class.intersect(alphabet);
            Hir::class(Class::Unicode(class))
        }
        HirKind::Class(bytes) => Hir::class(bytes),
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(repeat) => {
            Hir::repetition(Repetition { sub: narrow(*repeat.sub, alphabet).into(), ..repeat })
        }
        HirKind::Capture(group) => narrow(*group.sub, alphabet),
        HirKind::Concat(parts) => Hir::concat(all(parts)),
        HirKind::Alternation(parts) => Hir::alternation(all(parts)),
    }
}
