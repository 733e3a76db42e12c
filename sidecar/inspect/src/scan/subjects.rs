//! The texts that external guards will be shown. A body may have a million, so each takes few bytes beside its own.

use foldhash::HashMap;

use super::Treatment;
use crate::Engine;
use crate::body::{Leaf, LeafKind};
use crate::edit::{Edit, Rank, settle};

#[derive(Default)]
pub struct Subjects {
    /// One after the other.
    texts: Vec<u8>,
    entries: Vec<Entry>,
    /// By place, for the few that have any: the native guards' edits, and the external ones'.
    edits: HashMap<usize, (Vec<Edit>, Vec<Edit>)>,
}

struct Entry {
    end: usize,
    node: u32,
    treatment: Treatment,
}

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub node: usize,
    pub text: &'a [u8],
    pub treatment: Treatment,
    /// What native guards replace in it.
    pub earlier: &'a [Edit],
    /// What external guards replace in it.
    pub written: &'a [Edit],
}

impl Subjects {
    pub fn of(leaf: Leaf<'_>, treatment: Treatment, earlier: &[Edit]) -> Self {
        let mut subjects = Self::default();
        subjects.push(leaf, treatment, earlier);
        subjects
    }

    pub fn push(&mut self, leaf: Leaf<'_>, treatment: Treatment, earlier: &[Edit]) {
        if !earlier.is_empty() {
            self.edits.insert(self.len(), (earlier.into(), Vec::new()));
        }
        self.texts.extend_from_slice(leaf.text);
        // A document has far fewer nodes than would overflow this.
        self.entries.push(Entry { end: self.texts.len(), node: leaf.node as u32, treatment });
    }

    /// The memory that it takes to show this text to a guard: a copy to keep, and one with its secrets redacted. The
    /// texts of a call are all shown at once, each in an allocation of its own.
    pub fn cost(leaf: Leaf<'_>, is_in_call: bool) -> usize {
        2 * leaf.text.len() + if is_in_call { 256 } else { 2 * size_of::<Entry>() }
    }

    /// Field names and fractions are structure, not text.
    pub fn is_worth_showing(leaf: Leaf<'_>) -> bool {
        match leaf.kind {
            LeafKind::Key => leaf.text.len() > 32 || !leaf.text.iter().all(|b| b.is_ascii_alphanumeric() || *b == b'_'),
            LeafKind::Number => leaf.text.len() >= 6 && !leaf.text.contains(&b'.'),
            LeafKind::File => false,
            kind => !kind.is_whole() && !leaf.text.is_empty(),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, at: usize) -> Subject<'_> {
        let Entry { end, node, treatment } = self.entries[at];
        let start = at.checked_sub(1).map_or(0, |before| self.entries[before].end);
        let (earlier, written) =
            self.edits.get(&at).map_or((&[][..], &[][..]), |(earlier, written)| (earlier, written));
        Subject { node: node as usize, text: &self.texts[start..end], treatment, earlier, written }
    }

    pub fn iter(&self) -> impl Iterator<Item = Subject<'_>> {
        (0..self.len()).map(|at| self.get(at))
    }

    pub fn write(&mut self, at: usize, edit: Edit) {
        self.edits.entry(at).or_default().1.push(edit);
    }
}

impl Subject<'_> {
    /// The disjoint edits that turn the text into what `guard` is shown.
    pub fn redaction(&self, engine: &Engine, guard: usize) -> Vec<Edit> {
        let policy = |at: usize| &engine.plan.guards[at].origin.policy;
        let before = |edit: &&Edit| edit.guard.is_some_and(|other| other < guard && policy(other) == policy(guard));
        let mut edits: Vec<_> = self.earlier.iter().chain(self.written).filter(before).cloned().collect();
        let mut labels = Vec::new();
        engine.label_known(self.text, &mut labels);
        edits.extend(labels.into_iter().map(|label| Edit { rank: Rank::Restore, ..label }));
        settle(&mut edits);
        edits
    }
}
