//! Scans a text again without what a tool has printed around it.

use super::{Layer, Layers};
use crate::job::Job;
use crate::printed::{self, Cut, wrap};
use crate::{Context, Wanted, pii};

/// Doubtful cuts that are nearer to each other than this are read together, with up to this much of the lines around.
const NEARBY: usize = 512;
/// Injection is judged more keenly in a text shorter than this, so a small part of a long text is not judged apart.
const SHORT_TEXT: usize = 4096;

impl Layers {
    /// Scans a text without its certain decorations, and then the paths and titles among those.
    pub(super) fn stripped(&mut self, text: &[u8], job: &Job, layer: &mut Layer) {
        printed::strip(text, 0..text.len(), &layer.cuts, &mut layer.rewrite);
        self.rewritten(&layer.rewrite, 0, &Job { strips: job.strips - 1, ..*job });
        let job = Job { strips: 0, context: Context { key: b"", ..job.context }, ..*job };
        let mut clean: &[u8] = b"";
        for Cut { words, .. } in layer.cuts.iter().filter(|cut| !cut.words.is_empty()) {
            if text[words.clone()] != *clean {
                let found = self.findings.len();
                self.nested(&text[words.clone()], &job, |finding| {
                    (finding.start, finding.end) = (words.start + finding.start, words.start + finding.end);
                });
                clean = if self.findings.len() == found { &text[words.clone()] } else { b"" };
            }
        }
    }

    /// Scans the lines that may have a prefix again without it, and those that may be wrapped again as one.
    /// The findings from `first` on are those of the text as it stands.
    pub(super) fn second_readings(&mut self, text: &[u8], job: &Job, layer: &mut Layer, first: usize) {
        self.findings[first..].sort_by_key(|finding| finding.start);
        let unjoined = first..self.findings.len();
        layer.cuts.sort_by_key(Cut::is_wrap);
        let belong_together = |a: &Cut, b: &Cut| a.is_wrap() == b.is_wrap() && b.span.start < a.span.end + NEARBY;
        for cuts in layer.cuts.chunk_by(belong_together) {
            let start = line_start(text, line_start(text, cuts[0].span.start).saturating_sub(1));
            let region = start..line_end(text, line_end(text, cuts[cuts.len() - 1].span.end) + 1);
            let Some(budget) = self.budget.checked_sub(region.len()) else { return };
            self.budget = budget;
            let is_small_part = region.len() < SHORT_TEXT && region.len() * 2 < text.len();
            // Whether an order is quoted is for that detector to weigh.
            let is_quotation = text[cuts[0].span.start] == b'>';
            let wanted = if is_small_part || is_quotation { job.wanted.without(Wanted::INJECTION) } else { job.wanted };
            let key = if region.len() == text.len() { job.context.key } else { b"" };
            let job = Job { wanted, context: Context { key, ..job.context }, strips: job.strips - 1, ..*job };
            printed::strip(text, region, cuts, &mut layer.rewrite);
            if !cuts[0].is_wrap() {
                self.rewritten(&layer.rewrite, start, &job);
                continue;
            }
            let joined = self.findings.len();
            let job = Job { wanted: wanted.without(pii::FIELDS), strips: 0, unwrapped: true, ..job };
            self.rewritten(&layer.rewrite, start, &job);
            for finding in self.findings.split_off(joined) {
                let others = &self.findings[unjoined.clone()];
                let others = &others[..others.partition_point(|other| other.start < finding.end)];
                if wrap::is_believable(text, &finding, cuts, &others[others.len().saturating_sub(16)..]) {
                    self.findings.push(finding);
                }
            }
        }
    }
}

/// Where the line that goes up to `end` begins, at most `NEARBY` earlier.
fn line_start(text: &[u8], end: usize) -> usize {
    let from = end.saturating_sub(NEARBY);
    memchr::memrchr(b'\n', &text[from..end]).map_or(from, |offset| from + offset + 1)
}

/// Where the line that goes on from `start` ends, at most `NEARBY` further.
fn line_end(text: &[u8], start: usize) -> usize {
    let (from, to) = (text.len().min(start), text.len().min(start + NEARBY));
    memchr::memchr(b'\n', &text[from..to]).map_or(to, |offset| from + offset)
}
