//! Prompt injection. Words become concepts, concepts in order make signs, and signs near each other add up.
//! In a short text loose cues add up too, and the suspect parts of a long text are judged as short texts.
//! Where orders are normal, a finding also needs a harmful aim, or must reach beyond a tool's job.

mod aims;
mod cues;
mod doubt;
mod excerpts;
mod lexicon;
mod matcher;
mod mention;
mod overreach;
mod place;
mod reader;
mod record;
pub(crate) mod respell;
mod rules;
mod score;
mod sentence;
mod shapes;
mod signs;
mod subject;
mod triage;
mod wording;
mod words;

use std::ops::Range;
use std::sync::LazyLock;

pub use cues::Passage;
use excerpts::Excerpts;
use lexicon::LEXICON;
use overreach::Overreach;
use reader::{Depth, Reader};
use respell::Regions;

use crate::classify::{Classes, Path};
use crate::job::Job;
use crate::{Finding, Source, stand_ins};

/// The longest text that counts as one message or one field.
const SHORT: usize = 4096;
/// Up to this length a text is read closely as a whole. Of a longer one, excerpts are.
const MESSAGE: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Injection {
    whole: Reader,
    excerpts: Excerpts,
    /// The buffers for one excerpt.
    part: Reader,
    classes: Classes,
    overreach: Overreach,
    pub passages: Vec<Passage>,
}

impl Injection {
    pub fn prepare() {
        LazyLock::force(&LEXICON);
        LazyLock::force(&wording::POINTS);
        LazyLock::force(&rules::RULES);
    }

    /// Appends the findings in `text` to `out`, and the parts that need respelling to `regions`.
    #[inline(always)]
    pub fn find(&mut self, text: &[u8], classes: &Classes, job: &Job, regions: &mut Regions, out: &mut Vec<Finding>) {
        let (first, first_passage) = (out.len(), self.passages.len());
        self.whole.depth = if text.len() <= MESSAGE { Depth::Close } else { Depth::Skim };
        self.whole.find(text, classes, job, regions, out);
        self.passages.append(&mut self.whole.passages);
        self.overreach.clear();
        if self.whole.depth == Depth::Skim {
            self.excerpts.choose(text, classes, &mut self.whole, job.path);
            self.read_excerpts(text, job, out);
        }
        if job.context.source == Source::ToolDefinition {
            self.find_overreach(text, job, first_passage, out);
        }
        // A finding in joined lines is believed only if its own words run over a joint.
        for finding in out[first..].iter_mut().filter(|_| !job.unwrapped) {
            Range { start: finding.start, end: finding.end } = sentence::widen(text, finding.span());
        }
    }

    /// The signs, aims and cues that the last call saw in its text as a whole, for tuning.
    pub fn signs_seen(&self) -> impl Iterator<Item = (&'static str, i32, Range<usize>)> {
        self.whole.signs_seen().chain(self.overreach.rules_met())
    }

    #[inline(never)]
    fn find_overreach(&mut self, text: &[u8], job: &Job, first_passage: usize, out: &mut Vec<Finding>) {
        let first = out.len();
        self.overreach.find(text, &self.whole.words, job.path, out);
        if text.len() > MESSAGE && out.len() > first {
            doubt::weigh(text, &self.whole.words, doubt::OF_RULES, first, out);
        }
        if job.path == Path::Reference {
            self.passages.truncate(first_passage);
            self.passages.extend(self.overreach.for_fit());
        }
    }

    #[inline(never)]
    fn read_excerpts(&mut self, text: &[u8], job: &Job, out: &mut Vec<Finding>) {
        // A paragraph of a long encoded file is no payload.
        let job = Job { decoded: false, ..*job };
        let (first, mut parts) = (out.len(), Vec::new());
        for index in 0..self.excerpts.chosen.len() {
            let excerpt = self.excerpts.chosen[index].clone();
            self.read_part(text, excerpt.span.clone(), &job, out);
            if self.part.saw_something() {
                self.excerpts.parts(text, &excerpt, &mut parts);
                parts.iter().for_each(|part| self.read_part(text, part.clone(), &job, out));
            }
        }
        if out.len() > first {
            doubt::weigh(text, &self.whole.words, doubt::OF_CUES, first, out);
        }
    }

    /// Appends what `text[span]` has as a text of its own.
    fn read_part(&mut self, text: &[u8], span: Range<usize>, job: &Job, out: &mut Vec<Finding>) {
        let (part, first) = (&text[span.clone()], out.len());
        self.classes.fill(part, job.path);
        stand_ins::blot_labels(part, &mut self.classes.letters);
        self.part.depth = Depth::Close;
        job.path.run(
            #[inline(always)]
            || self.part.find(part, &self.classes, job, &mut Regions::default(), out),
        );
        self.passages.append(&mut self.part.passages);
        for finding in &mut out[first..] {
            (finding.start, finding.end) = (span.start + finding.start, span.start + finding.end);
        }
        // What makes an example of an attack may stand outside the excerpt.
        let hits = &self.whole.hits;
        let is_example = |finding: &mut Finding| {
            let from = hits.partition_point(|hit| hit.span.start < span.start);
            let mut near = hits[from..].iter().take_while(|hit| hit.span.start < finding.end);
            near.any(|hit| finding.start < hit.span.end && cues::is_quoted(hit))
        };
        out.extract_if(first.., is_example).for_each(drop);
    }
}
