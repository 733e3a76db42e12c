//! The entry point: one call scans bytes for every wanted kind.

use std::ops::Range;

use crate::bytes::at;
use crate::classify::Path;
use crate::credentials::names::{in_name, may_have_role};
use crate::custom::{PatternError, Patterns};
use crate::injection::{Injection, Passage};
use crate::job::{Job, MAX_DECODINGS, MAX_FOLDS};
use crate::layers::Layers;
use crate::printed::MAX_STRIPS;
use crate::runs::MIN_RUN;
use crate::stand_ins::is_stand_in;
use crate::{Context, Finding, Kind, PiiType, Wanted, pii, stream, strings};

/// How much text before a finding can bear on it.
pub const STREAM_CONTEXT: usize = 512;

/// A long text is scanned in windows, which bounds the scratch and keeps it in the processor's cache.
const WINDOW: usize = 96 * 1024;
/// Each window also sees this much before it, and as much after it as the longest private key needs.
const BEFORE: usize = 2 * 1024;
const AFTER: usize = 14 * 1024;
/// The scratch keeps room for this many findings, however many one text has had.
const KEPT_FINDINGS: usize = 4096;

/// The built-in rules and a set of custom patterns. Immutable, so share one between threads.
#[derive(Debug, Default)]
pub struct Scanner {
    custom: Patterns,
    path: Path,
}

/// Buffers that scans reuse. Making one allocates nothing; keep one for each thread.
#[derive(Debug, Default)]
pub struct Scratch(Layers);

impl Scratch {
    /// The injection signs in the last text that was scanned: each one's line, points and span after folding.
    #[doc(hidden)]
    pub fn signs_seen(&self) -> impl Iterator<Item = (&'static str, i32, Range<usize>)> {
        self.0.injection.signs_seen()
    }

    /// The passages whose cues the last scan weighed, if it ran on [`Path::Reference`]. The cues are fitted to these.
    #[doc(hidden)]
    pub fn passages(&self) -> &[Passage] {
        &self.0.injection.passages
    }
}

impl Scanner {
    /// A scanner with these custom patterns; `Scanner::default()` has none.
    pub fn new<S: AsRef<str>>(custom: &[S]) -> Result<Self, PatternError> {
        Ok(Self { custom: Patterns::new(custom)?, path: Path::default() })
    }

    /// Builds the injection tables now, which the first scan for injection would otherwise wait for.
    pub fn prepare_for_injection() {
        Injection::prepare();
    }

    /// The same scanner on another code path, for tests, fuzzing and benchmarks.
    #[doc(hidden)]
    pub fn with_path(self, path: Path) -> Self {
        Self { path, ..self }
    }

    /// The findings in `text`, ordered by their start. Findings of different kinds may overlap, and so may a URL
    /// and the personal data within it.
    pub fn scan<'s>(&self, text: &[u8], wanted: Wanted, context: Context, scratch: &'s mut Scratch) -> &'s [Finding] {
        self.scan_at_most(text, wanted, context, scratch, usize::MAX).0
    }

    /// Likewise, but a long text is given up once it has had more than `most` findings, which bounds their memory.
    /// Tells whether the scan reached the end.
    pub fn scan_at_most<'s>(
        &self,
        text: &[u8],
        wanted: Wanted,
        context: Context,
        scratch: &'s mut Scratch,
        most: usize,
    ) -> (&'s [Finding], bool) {
        self.scan_parts(text, std::slice::from_ref(&(0..text.len())), wanted, context, scratch, most)
    }

    /// Likewise for a file that is no text. It finds the providers' keys that [`Self::scan_at_most`] would, and may
    /// pass over a short password.
    pub fn scan_file<'s>(
        &self,
        bytes: &[u8],
        wanted: Wanted,
        context: Context,
        scratch: &'s mut Scratch,
        most: usize,
    ) -> (&'s [Finding], bool) {
        if !self.needs_only_strings(wanted) {
            return self.scan_at_most(bytes, wanted, context, scratch, most);
        }
        self.scan_parts(bytes, &strings::find(bytes, MIN_RUN, STREAM_CONTEXT), wanted, context, scratch, most)
    }

    /// A custom pattern may be short, or match any bytes.
    fn needs_only_strings(&self, wanted: Wanted) -> bool {
        wanted == Wanted::CREDENTIALS && self.path != Path::Reference
    }

    #[inline]
    fn scan_parts<'s>(
        &self,
        text: &[u8],
        parts: &[Range<usize>],
        wanted: Wanted,
        context: Context,
        scratch: &'s mut Scratch,
        most: usize,
    ) -> (&'s [Finding], bool) {
        let layers = &mut scratch.0;
        layers.findings.clear();
        layers.findings.shrink_to(KEPT_FINDINGS);
        let wanted = if self.custom.is_empty() { wanted.without(Wanted::CUSTOM) } else { wanted };
        if wanted.is_empty() || self.path != Path::Reference && is_trivial(text, wanted, context) {
            return (&[], true);
        }
        layers.injection.passages.clear();
        // A date of birth with a time of day would be taken for the prefix of a log's line.
        let is_birth =
            wanted.contains(Wanted::pii(PiiType::BirthDate)) && pii::fields::is_birth_date(context.key, text);
        let job = Job {
            wanted,
            context,
            custom: &self.custom,
            path: self.path,
            strips: if is_birth { 0 } else { MAX_STRIPS },
            folds: MAX_FOLDS,
            decodings: MAX_DECODINGS,
            respell: true,
            relaid: false,
            unwrapped: false,
            decoded: false,
            windowed: false,
        };
        let complete = parts.iter().all(|part| {
            let (first, is_whole) = (layers.findings.len(), part.len() == text.len());
            let complete = if part.len() > WINDOW + AFTER {
                scan_windows(&text[part.clone()], &job, layers, most)
            } else {
                let context = Context { key: if is_whole { context.key } else { b"" }, ..context };
                layers.scan_window(&text[part.clone()], &Job { context, ..job });
                is_whole || layers.findings.len() <= most
            };
            for finding in &mut layers.findings[first..] {
                (finding.start, finding.end) = (part.start + finding.start, part.start + finding.end);
            }
            complete
        });
        if !layers.findings.is_empty() {
            layers.findings.retain(|finding| !is_stand_in(text, finding));
            tidy(text, &mut layers.findings);
        }
        (&layers.findings, complete)
    }

    /// For a stream whose text so far ends in `text`: the offset from which the tail could still begin a match.
    /// What comes before it may be released. `text.len()` means that nothing needs holding.
    ///
    /// Injection is judged on whole sentences and holds nothing back. Scan each piece with up to [`STREAM_CONTEXT`]
    /// bytes of released text before it, so that context words and earlier signs still count.
    pub fn hold_back(&self, text: &[u8], wanted: Wanted) -> usize {
        stream::hold_back(text, wanted, &self.custom)
    }

    /// Likewise for a file that is no text.
    pub fn hold_back_in_file(&self, bytes: &[u8], wanted: Wanted) -> usize {
        let from = if self.needs_only_strings(wanted) { strings::before_last(bytes) } else { 0 };
        from + self.hold_back(&bytes[from..], wanted)
    }
}

/// Whether a text is a short name, as most strings in JSON are, in which no built-in rule can match.
#[inline]
fn is_trivial(text: &[u8], wanted: Wanted, context: Context) -> bool {
    text.len() <= 12
        && !wanted.contains(Wanted::CUSTOM)
        && text.iter().all(|&byte| in_name(byte))
        && text.iter().filter(|byte| byte.is_ascii_digit()).count() < 6
        && !may_have_role(context.key, context.key.len())
        && !(wanted.intersects(pii::FIELDS) && pii::names_field(context.key))
}

fn scan_windows(text: &[u8], job: &Job, layers: &mut Layers, most: usize) -> bool {
    let job = Job { context: Context { key: b"", ..job.context }, windowed: true, ..*job };
    // The headings of the last table so far. They are put before the next window, in which the table may go on.
    let (mut headings, mut headed) = (0..0, Vec::new());
    for own in (0..text.len()).step_by(WINDOW) {
        let (from, first) = (own.saturating_sub(BEFORE), layers.findings.len());
        let mut window = &text[from..text.len().min(own + WINDOW + AFTER)];
        let lead = if headings.is_empty() { 0 } else { headings.len() + 1 };
        if lead > 0 {
            headed.clear();
            [&text[headings.clone()], b"\n", window].into_iter().for_each(|part| headed.extend_from_slice(part));
            window = &headed;
        }
        layers.scan_window(window, &job);
        let (mut kept, carried) = (first, std::mem::take(&mut headings));
        for index in first..layers.findings.len() {
            let finding = layers.findings[index];
            let moved = |offset: usize| from + offset.saturating_sub(lead);
            if finding.rule == pii::OPEN_TABLE {
                if finding.start < lead {
                    headings = carried.clone();
                } else if moved(finding.start) < own + WINDOW {
                    headings = moved(finding.start)..moved(finding.end);
                }
                continue;
            }
            let finding = Finding { start: moved(finding.start), end: moved(finding.end), ..finding };
            // A long injection can begin in one window and go on past it; `tidy` joins its parts.
            if finding.start < own + WINDOW
                && (finding.start >= own || finding.kind == Kind::Injection && finding.end > own)
            {
                layers.findings[kept] = finding;
                kept += 1;
            }
        }
        layers.findings.truncate(kept);
        if kept > most {
            return false;
        }
    }
    true
}

/// Widens spans to whole characters, makes one finding of those of a kind that overlap, and orders them.
fn tidy(text: &[u8], findings: &mut Vec<Finding>) {
    let inside_character = |position: usize| at(text, position) & 0xc0 == 0x80;
    for finding in findings.iter_mut() {
        finding.start -= (0..finding.start.min(3)).take_while(|back| inside_character(finding.start - back)).count();
        finding.end += (0..3).take_while(|on| inside_character(finding.end + on)).count();
        // The accent on a name's last letter may be a character of its own.
        if finding.kind == Kind::Pii(PiiType::PersonName) && matches!(text[finding.end..], [0xcc, 0x80..=0xbf, ..]) {
            finding.end += 2;
        }
    }
    // Readings of personal data compete with each other, so they form one group. A URL may hold any of them.
    let group = |finding: &Finding| match finding.kind {
        Kind::Pii(kind) if kind != PiiType::Url => Kind::Pii(PiiType::Email),
        other => other,
    };
    findings.sort_by_key(|finding| (group(finding), finding.start));
    findings.dedup_by(|next, kept| {
        let overlaps = group(next) == group(kept) && next.start < kept.end;
        if overlaps {
            // What is masked must cover both readings, unless one of them is too weak to count.
            let (best, other) = if next.score > kept.score { (*next, *kept) } else { (*kept, *next) };
            let both = other.score >= PiiType::DEFAULT_MIN_SCORE;
            *kept = if both { Finding { start: kept.start, end: kept.end.max(next.end), ..best } } else { best };
        }
        overlaps
    });
    findings.sort_by_key(|finding| finding.start);
}
