//! Scans one text, and then each text that stripping, folding, decoding or respelling uncovers in it.

mod decorated;
mod encoded;

use std::ops::Range;

use crate::classify::{Classes, Path};
use crate::credentials::{self, Prefixed, assigned, connections, foreign, labelled, phrase, wallet};
use crate::fold::Fold;
use crate::injection::Injection;
use crate::injection::respell::Regions;
use crate::job::{Job, MAX_FOLDS};
use crate::printed::{self, Cut};
use crate::rewrite::Rewrite;
use crate::runs::Runs;
use crate::{Context, Finding, Kind, Wanted, noise, pii, stand_ins};

/// The buffers for one text.
#[derive(Debug, Default)]
struct Layer {
    cuts: Vec<Cut>,
    classes: Classes,
    fold: Fold,
    runs: Runs,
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
    /// How many more bytes may be read a second time, without what may be prefixes or wraps.
    budget: usize,
}

impl Layers {
    /// Appends the findings in `text`.
    pub fn scan_window(&mut self, text: &[u8], job: &Job) {
        self.budget = 6 * text.len();
        self.scan(text, job);
    }

    fn scan(&mut self, text: &[u8], job: &Job) {
        let (mut layer, first) = (self.spare.pop().unwrap_or_default(), self.findings.len());
        if job.wanted.contains(Wanted::CUSTOM) {
            job.custom.find(text, &mut self.findings);
        }
        layer.cuts.clear();
        if job.strips > 0 && printed::read(text, &mut layer.cuts) {
            self.stripped(text, job, &mut layer);
        } else {
            self.as_it_stands(text, job, &mut layer);
            if !layer.cuts.is_empty() {
                self.second_readings(text, job, &mut layer, first);
            }
        }
        self.spare.push(layer);
    }

    fn as_it_stands(&mut self, text: &[u8], job: &Job, layer: &mut Layer) {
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
                || self.plain(text, job, layer),
            );
        }
    }

    /// Scans a rewrite of the text from `start` on.
    fn rewritten(&mut self, rewrite: &Rewrite, start: usize, job: &Job) {
        self.nested(&rewrite.text, job, |finding| {
            let span = rewrite.original(finding.span());
            (finding.start, finding.end) = (start + span.start, start + span.end);
        });
    }

    /// Scans a text that was made from another, and maps what it finds back to that.
    fn nested(&mut self, text: &[u8], job: &Job, back: impl Fn(&mut Finding)) {
        let first = self.findings.len();
        self.scan(text, job);
        self.findings[first..].iter_mut().for_each(back);
    }

    fn folded(&mut self, fold: &Fold, job: &Job) {
        let strips = if fold.layout || fold.again { job.strips } else { 0 };
        let job = Job { strips, folds: if fold.again { job.folds - 1 } else { 0 }, ..*job };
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
        layer.runs.fill(&layer.classes);
        let first = out.len();
        if credentials {
            if job.path == Path::Reference {
                Prefixed::new(text).everywhere(out);
            } else if !layer.runs.key_starts.is_empty() {
                let mut prefixed = Prefixed::new(text);
                layer.runs.key_starts.iter().for_each(|run| prefixed.in_run(run.clone(), out));
            }
            credentials::by_syntax(text, &layer.classes, job.path, out);
            labelled::find(text, &layer.classes, &layer.runs.tokens, out);
            connections::find(text, out);
            foreign::find(text, &layer.classes, job.folds < MAX_FOLDS, out);
            phrase::find(text, &layer.classes, out);
            out.extend(layer.runs.tokens.iter().filter_map(|run| wallet::in_run(text, run.clone())));
            out.extend(assigned::under_key(text, job.context.key));
        }
        if job.wanted.intersects(Wanted::ALL_PII) {
            pii::find(text, &layer.classes, job, out);
        }
        if out.len() > first && !layer.runs.tokens.is_empty() {
            // A key with a prefix has been weighed against the noise around it already.
            let by_chance = |found: &mut Finding| {
                (found.kind != Kind::Credential || found.score < 0.9) && noise::around(text, found.span()).is_some()
            };
            out.extract_if(first.., by_chance).for_each(drop);
        }
        if !job.relaid && (pii::wants_numbers(job.wanted) || job.wanted.intersects(pii::FIELDS)) {
            self.inline_tables(text, job, &mut layer.decoded);
        }
        let out = &mut self.findings;
        layer.regions.0.clear();
        if injection {
            stand_ins::blot_labels(text, &mut layer.classes.letters);
            self.injection.find(text, &layer.classes, job, &mut layer.regions, out);
        }
        if job.decodings > 0 && !job.wanted.without(Wanted::ALL_PII).is_empty() {
            if !layer.runs.tokens.is_empty() {
                self.decode_runs(text, job, layer);
            }
            self.decode_spaced_hex(text, job, layer);
        }
        if injection && job.respell && !layer.regions.0.is_empty() {
            self.respell(text, job, layer);
        }
    }

    fn inline_tables(&mut self, text: &[u8], job: &Job, copy: &mut Vec<u8>) {
        let wanted = job.wanted.without(Wanted::ALL.without(Wanted::ALL_PII));
        let context = Context { key: b"", ..job.context };
        let job = Job { wanted, context, strips: 0, folds: 0, relaid: true, windowed: false, ..*job };
        pii::inline::tables(text, copy, |start, table| {
            let first = self.findings.len();
            self.nested(table, &job, |finding| {
                (finding.start, finding.end) = (start + finding.start, start + finding.end)
            });
            // Blanks stand for brackets and tags in the copy, and must not join two numbers or hold a tag.
            let has_blanks = |found: &mut Finding| {
                let is_blank = |at: usize| text[at] != table[at - start] && text[at] != b',';
                found.span().any(is_blank)
            };
            self.findings.extract_if(first.., has_blanks).for_each(drop);
        });
    }

    fn respell(&mut self, text: &[u8], job: &Job, layer: &mut Layer) {
        let job = Job { wanted: Wanted::INJECTION, strips: 0, folds: 0, decodings: 0, respell: false, ..*job };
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
