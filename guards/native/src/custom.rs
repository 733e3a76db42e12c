//! Users' own patterns: which are refused, and how the accepted ones are searched in linear time.

use std::sync::{LazyLock, Mutex, PoisonError};

use foldhash::HashMap;
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::primitives::StateID;
use regex_automata::{Anchored, Input, MatchKind, meta};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::Hir;

use crate::{Finding, Kind};

const MAX_LENGTH: usize = 1024;
const MAX_AUTOMATON: usize = 512 * 1024;
/// How far past a match the search goes for a longer one. Without a limit, `a+b|a` takes quadratic time.
const MAX_LOOKAHEAD: usize = 256;
const MAX_CHECKED: usize = 4096;

type Dfa = dense::DFA<Vec<u32>>;

/// Why a pattern is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("not a valid regular expression: {0}")]
    Invalid(String),
    #[error("the pattern matches empty text, so it would match everywhere")]
    MatchesEmpty,
    #[error("the pattern would be slow: {0}")]
    Slow(String),
}

/// Refuses a pattern that is invalid or would be slow, and gives the memory that it takes in a scanner. Building its
/// automata can take a tenth of a second and a policy is checked many times, so the answers are kept.
pub fn check_pattern(pattern: &str) -> Result<usize, PatternError> {
    static CHECKED: LazyLock<Mutex<HashMap<String, Result<usize, PatternError>>>> = LazyLock::new(Mutex::default);
    let checked = || CHECKED.lock().unwrap_or_else(PoisonError::into_inner);
    let hir = parse(pattern)?;
    if let Some(known) = checked().get(pattern) {
        return known.clone();
    }
    let footprint = Pattern::new(&hir).map(|built| built.forward.memory_usage() + built.backward.memory_usage());
    let mut checked = checked();
    if checked.len() == MAX_CHECKED {
        checked.clear();
    }
    checked.insert(pattern.to_owned(), footprint.clone());
    footprint
}

/// `\w`, `\d` and `\b` are ASCII, unless the pattern needs Unicode, as `\p{Greek}` and `[äö]` do.
fn parse(pattern: &str) -> Result<Hir, PatternError> {
    if pattern.len() > MAX_LENGTH {
        return Err(PatternError::Slow(format!("it is longer than {MAX_LENGTH} bytes; split it into several")));
    }
    let parse = |unicode| ParserBuilder::new().unicode(unicode).utf8(false).build().parse(pattern).map_err(Box::new);
    let hir = parse(false).or_else(|_| parse(true)).map_err(|error| {
        PatternError::Invalid(match *error {
            regex_syntax::Error::Parse(error) => {
                format!("{} (at character {})", error.kind(), error.span().start.column)
            }
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            error => error.to_string(),
        })
    })?;
    if hir.properties().minimum_len() == Some(0) {
        return Err(PatternError::MatchesEmpty);
    }
    if hir.properties().look_set().contains_word_unicode() {
        return Err(PatternError::Slow(r"a Unicode word boundary is hundreds of times slower; write (?-u:\b)".into()));
    }
    Ok(hir)
}

#[derive(Debug)]
struct Pattern {
    forward: Dfa,
    backward: Dfa,
}

impl Pattern {
    fn new(hir: &Hir) -> Result<Self, PatternError> {
        let build = |reverse: bool, config: dense::Config| {
            let nfa = thompson::Config::new().utf8(false).reverse(reverse).nfa_size_limit(Some(MAX_AUTOMATON));
            let nfa = nfa.which_captures(thompson::WhichCaptures::None);
            let nfa = thompson::Compiler::new().configure(nfa).build_from_hir(hir).ok()?;
            let config = config.dfa_size_limit(Some(MAX_AUTOMATON)).determinize_size_limit(Some(2 * MAX_AUTOMATON));
            dense::Builder::new().configure(config).build_from_nfa(&nfa).ok()
        };
        let backward = dense::Config::new().start_kind(StartKind::Anchored).match_kind(MatchKind::All);
        let both = build(false, dense::Config::new()).and_then(|forward| Some((forward, build(true, backward)?)));
        both.map(|(forward, backward)| Self { forward, backward }).ok_or_else(|| {
            PatternError::Slow(format!(
                "its automaton needs more than {} KiB. Repeats such as .{{0,80}} that can overlap what comes before \
                 them cause this; use a narrower class or a smaller count",
                MAX_AUTOMATON / 1024
            ))
        })
    }

    /// The end of the first match from `from` on.
    fn end(&self, text: &[u8], from: usize) -> Option<usize> {
        let dfa = &self.forward;
        let (mut state, mut end) = (dfa.start_state_forward(&Input::new(text).range(from..)).ok()?, None);
        for (position, &byte) in text.iter().enumerate().skip(from) {
            state = dfa.next_state(state, byte);
            if dfa.is_match_state(state) {
                end = Some(position);
            } else if dfa.is_dead_state(state) || end.is_some_and(|end| position > end + MAX_LOOKAHEAD) {
                return end;
            }
        }
        if dfa.is_match_state(dfa.next_eoi_state(state)) { Some(text.len()) } else { end }
    }

    /// Whether a match that starts at `from` could reach the end of the text.
    fn is_open(&self, text: &[u8], from: usize) -> bool {
        let dfa = &self.forward;
        let step = |state: StateID, &byte: &u8| Some(dfa.next_state(state, byte)).filter(|&s| !dfa.is_dead_state(s));
        let start = dfa.start_state_forward(&Input::new(text).range(from..).anchored(Anchored::Yes));
        // A match is reported one byte late, so a state may be alive and yet lead nowhere.
        let end = start.ok().and_then(|start| text[from..].iter().try_fold(start, step));
        end.is_some_and(|state| !dfa.is_match_state(state) || (0..=255).any(|byte| step(state, &byte).is_some()))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Patterns {
    each: Vec<Pattern>,
    /// All of them as one, so that clean text costs one search however many there are.
    any: Option<meta::Regex>,
}

impl Patterns {
    pub fn new<S: AsRef<str>>(patterns: &[S]) -> Result<Self, PatternError> {
        let hirs = patterns.iter().map(|pattern| parse(pattern.as_ref())).collect::<Result<Vec<_>, _>>()?;
        let each = hirs.iter().map(Pattern::new).collect::<Result<_, _>>()?;
        let mut builder = meta::Builder::new();
        builder.configure(meta::Config::new().utf8_empty(false).which_captures(thompson::WhichCaptures::Implicit));
        Ok(Self { each, any: (!hirs.is_empty()).then(|| builder.build_many_from_hir(&hirs).ok()).flatten() })
    }

    pub fn is_empty(&self) -> bool {
        self.each.is_empty()
    }

    pub fn find(&self, text: &[u8], out: &mut Vec<Finding>) {
        if self.any.as_ref().is_some_and(|any| !any.is_match(text)) {
            return;
        }
        for (index, pattern) in self.each.iter().enumerate() {
            let mut from = 0;
            while let Some(end) = pattern.end(text, from) {
                let input = Input::new(text).range(from..end).anchored(Anchored::Yes);
                let start = pattern.backward.try_search_rev(&input).ok().flatten().map_or(from, |start| start.offset());
                out.push(Finding::new(Kind::Custom(index), "custom", start..end, 1.0));
                from = end;
            }
        }
    }

    /// The first position from `from` on at which a match could start and reach the end of the text.
    pub fn open_from(&self, text: &[u8], from: usize) -> Option<usize> {
        self.each.iter().filter_map(|pattern| (from..text.len()).find(|&start| pattern.is_open(text, start))).min()
    }
}
