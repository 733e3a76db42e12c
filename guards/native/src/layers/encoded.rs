//! Scans the texts that base64, base32 and hex hold.

use super::{Layer, Layers};
use crate::bytes::{at, skip};
use crate::classify::Path;
use crate::decode::{BASE32, BASE64, Encoding, HEX, Likely, MIN_TEXT};
use crate::injection::respell::{self, Disguise};
use crate::job::{Job, MAX_FOLDS};
use crate::printed::MAX_STRIPS;
use crate::runs::MIN_RUN;
use crate::{Context, Wanted, spaced_hex};

/// Encoders wrap their lines at no less than this.
const MIN_WRAP: usize = 40;
/// Random bytes hardly ever hold this many of text in a row.
const MAX_SCRAP: usize = 28;
impl Layers {
    #[inline(always)]
    pub(super) fn decode_runs(&mut self, text: &[u8], job: &Job, layer: &mut Layer) {
        let mut runs = layer.runs.tokens.iter().cloned().peekable();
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
            let inner = inside_encoding(job);
            let everywhere = job.path == Path::Reference;
            let mut found = |encoding: &Encoding, decoded: &[u8], alignment: usize, offset: usize| {
                // An image decodes to a few letters now and then, and some of those spell a word.
                let is_scrap = decoded.len() < MAX_SCRAP && run.len() > 8 * MAX_SCRAP;
                let wanted = if is_scrap { inner.wanted.without(Wanted::INJECTION) } else { inner.wanted };
                self.nested(decoded, &Job { wanted, ..inner }, |finding| {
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

    pub(super) fn decode_spaced_hex(&mut self, text: &[u8], job: &Job, layer: &mut Layer) {
        spaced_hex::texts(text, MIN_TEXT, &mut layer.rewrite, |start, decoded| {
            let first = self.findings.len();
            self.rewritten(decoded, start, &inside_encoding(job));
            self.findings[first..].iter_mut().for_each(|finding| finding.encoded = true);
        });
    }
}

/// Personal data is not looked for in a decoded text: a mask in the middle of base64 would ruin the rest of it.
fn inside_encoding<'a>(job: &Job<'a>) -> Job<'a> {
    let (wanted, context) = (job.wanted.without(Wanted::ALL_PII), Context { key: b"", ..job.context });
    Job { wanted, context, decoded: true, strips: MAX_STRIPS, folds: MAX_FOLDS, decodings: job.decodings - 1, ..*job }
}
