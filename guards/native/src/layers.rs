//! Scans one text, and then each text that folding, decoding or respelling uncovers in it.

use std::ops::Range;

use crate::bytes::{at, skip};
use crate::classify::{Classes, Path, ahead, behind, bits};
use crate::credentials::{self, Prefixed, assigned, labelled};
use crate::decode::{BASE32, BASE64, Encoding, HEX, Likely};
use crate::fold::Fold;
use crate::injection::Injection;
use crate::injection::respell::{self, Disguise, Regions};
use crate::job::{Job, MAX_FOLDS};
use crate::rewrite::Rewrite;
use crate::{Context, Finding, Kind, Wanted, pii};

/// Every key, and every encoded text worth a look, holds a run of this many token characters.
const MIN_RUN: usize = 16;
/// Encoders wrap their lines at no less than this.
const MIN_WRAP: usize = 40;

/// The buffers for one text.
#[derive(Debug, Default)]
struct Layer {
    classes: Classes,
    fold: Fold,
    runs: Vec<Range<usize>>,
    regions: Regions,
    rewrite: Rewrite,
    decoded: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Layers {
    #[expect(clippy::vec_box, reason = "a layer is taken out and put back on every scan")]
    spare: Vec<Box<Layer>>,
    pub injection: Injection,
    pub findings: Vec<Finding>,
}

impl Layers {
    /// Appends the findings in `text`.
    pub fn scan(&mut self, text: &[u8], job: &Job) {
        let mut layer = self.spare.pop().unwrap_or_default();
        if job.wanted.contains(Wanted::CUSTOM) {
            job.custom.find(text, &mut self.findings);
        }
        if job.folds > 0
            && job.path.run(
                #[inline(always)]
                || layer.fold.run(text),
            )
        {
            self.folded(&layer.fold, job);
        } else {
            layer.classes.fill(text, job.path);
            job.path.run(
                #[inline(always)]
                || self.plain(text, job, &mut layer),
            );
        }
        self.spare.push(layer);
    }

    /// Scans a text that was made from another, and maps what it finds back to that.
    fn nested(&mut self, text: &[u8], job: &Job, back: impl Fn(&mut Finding)) {
        let first = self.findings.len();
        self.scan(text, job);
        self.findings[first..].iter_mut().for_each(back);
    }

    fn folded(&mut self, fold: &Fold, job: &Job) {
        let job = Job { folds: if fold.again { job.folds - 1 } else { 0 }, ..*job };
        self.nested(&fold.rewrite.text, &job, |finding| {
            let span = fold.rewrite.original(finding.span());
            finding.encoded |= span.len() != finding.span().len();
            (finding.start, finding.end) = (span.start, span.end);
        });
        if job.wanted.contains(Wanted::INJECTION) {
            let hidden = |span: &Range<usize>| Finding::new(Kind::Injection, "hidden-text", span.clone(), 0.7);
            self.findings.extend(fold.hidden.iter().map(hidden));
        }
    }

    #[inline(always)]
    fn plain(&mut self, text: &[u8], job: &Job, layer: &mut Layer) {
        let out = &mut self.findings;
        let credentials = job.wanted.contains(Wanted::CREDENTIALS);
        let injection = job.wanted.contains(Wanted::INJECTION);
        long_runs(&layer.classes, &mut layer.runs);
        if credentials {
            if job.path == Path::Reference {
                Prefixed::new(text).everywhere(out);
            } else if !layer.runs.is_empty() {
                let mut prefixed = Prefixed::new(text);
                layer.runs.iter().for_each(|run| prefixed.in_run(run.clone(), out));
            }
            credentials::by_syntax(text, &layer.classes, job.path, out);
            labelled::find(text, &layer.classes, &layer.runs, out);
            out.extend(assigned::under_key(text, job.context.key));
        }
        if job.wanted.intersects(Wanted::ALL_PII) {
            pii::find(text, &layer.classes, job.wanted, job.context.key, job.path, out);
        }
        layer.regions.0.clear();
        if injection {
            self.injection.find(text, &layer.classes, job, &mut layer.regions, out);
        }
        if !layer.runs.is_empty() && job.decodings > 0 && !job.wanted.without(Wanted::ALL_PII).is_empty() {
            self.decode_runs(text, job, layer);
        }
        if injection && job.respell && !layer.regions.0.is_empty() {
            self.respell(text, job, layer);
        }
    }

    #[inline(always)]
    fn decode_runs(&mut self, text: &[u8], job: &Job, layer: &mut Layer) {
        let mut runs = layer.runs.iter().cloned().peekable();
        while let Some(mut line) = runs.next() {
            let start = line.start;
            // The lines of a wrapped encoding are decoded as one.
            layer.rewrite.clear();
            while line.len() >= MIN_WRAP && matches!(at(text, line.end), b'\r' | b'\n') {
                let next = skip(text, line.end, 2, |byte| matches!(byte, b'\r' | b'\n'));
                let next = skip(text, next, 16, |byte| byte == b' ');
                let short =
                    || next..skip(text, next, MIN_RUN, |byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte));
                let next = runs.next_if(|run| run.start == next).unwrap_or_else(short);
                if next.is_empty() || next.len() < MIN_RUN && at(text, next.end) == b' ' {
                    break;
                }
                layer.rewrite.replace(&text[start..], line.end - start..next.start - start, b"");
                line = next;
            }
            let whole = &text[start..line.end];
            let run = if layer.rewrite.finish(whole) { &layer.rewrite.text } else { whole };
            let likely = Likely::of(run);
            let called = matches!(at(text, line.end), b'(' | b'`' | b';');
            if likely.words && !called && respell::is_run_together(&layer.classes.letters[start..line.end]) {
                layer.regions.add(Disguise::Spacing, start..line.end, text.len());
            }
            if !(likely.base64 || likely.base32 || likely.hex) {
                continue;
            }
            // Personal data is not looked for here: a mask in the middle of base64 would ruin the rest of it.
            let (wanted, context) = (job.wanted.without(Wanted::ALL_PII), Context { key: b"", ..job.context });
            let inner = Job { wanted, context, decoded: true, folds: MAX_FOLDS, decodings: job.decodings - 1, ..*job };
            let everywhere = job.path == Path::Reference;
            let mut found = |encoding: &Encoding, decoded: &[u8], alignment: usize, offset: usize| {
                self.nested(decoded, &inner, |finding| {
                    let span = encoding.span(offset + finding.start..offset + finding.end);
                    let span = layer.rewrite.original(alignment + span.start..alignment + span.end);
                    (finding.start, finding.end, finding.encoded) = (start + span.start, start + span.end, true);
                });
            };
            if likely.base64 {
                BASE64.texts(run, everywhere, &mut layer.decoded, &mut found);
            }
            if likely.base32 {
                BASE32.texts(run, everywhere, &mut layer.decoded, &mut found);
            }
            if likely.hex {
                HEX.texts(run, everywhere, &mut layer.decoded, &mut found);
            }
        }
    }

    fn respell(&mut self, text: &[u8], job: &Job, layer: &mut Layer) {
        let job = Job { wanted: Wanted::INJECTION, folds: 0, decodings: 0, respell: false, ..*job };
        layer.regions.merge();
        for (disguise, region) in &layer.regions.0 {
            if disguise.respell(&text[region.clone()], &mut layer.rewrite) {
                self.nested(&layer.rewrite.text, &job, |finding| {
                    let span = disguise.original(&layer.rewrite, finding.span());
                    (finding.start, finding.end) = (region.start + span.start, region.start + span.end);
                });
            }
        }
    }
}

/// The runs of at least `MIN_RUN` letters, digits and `+/_-`.
#[inline(always)]
fn long_runs(classes: &Classes, runs: &mut Vec<Range<usize>>) {
    runs.clear();
    let mut previous = 0;
    for (offset, block, next) in classes.pairs() {
        let (token, mut long, mut beyond) = (block.token(), block.token(), next.token());
        // Each step doubles the length that is known to follow, up to `MIN_RUN`.
        for step in [1, 2, 4, 8] {
            long &= ahead(long, beyond, step);
            beyond &= beyond >> step;
        }
        for start in bits(long & !behind(token, previous, 1)).map(|bit| offset + bit) {
            runs.push(start..classes.next(start, |block| !block.token()).unwrap_or(start));
        }
        previous = token;
    }
}
