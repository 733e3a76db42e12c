//! Writes labels and placeholders over values, and notes for each placeholder how its value stood.

use std::cmp::Reverse;
use std::ops::Range;

use outrider_native::content_spans;
use smallvec::SmallVec;

use super::find::Hit;
use super::scanner::value_hash;
use super::spans::Spans;
use super::{Party, Scanner, Selection};
use crate::body::{Leaf, LeafKind, labels};
use crate::edit::{Edit, Rank};
use crate::json::Offsets;
use crate::scope::Direction;
use crate::state::conversation::{Claim, Echo, Entry, Holder, Sighting, Surroundings};

/// A value that is to get a placeholder.
struct Token {
    span: Range<usize>,
    guard: usize,
    word: &'static str,
    claims: SmallVec<[Claim; 1]>,
    is_distinctive: bool,
}

impl<'e> Scanner<'e> {
    /// Makes the edits that these hits ask for. `by_model` says that the model wrote the text.
    pub(super) fn replace(
        &mut self,
        selection: &Selection,
        hits: &[Hit<'e>],
        leaf: Leaf<'_>,
        by_model: bool,
        edits: &mut Vec<Edit>,
    ) {
        let guards = &self.scope.engine.plan.guards;
        let secrets = hits.iter().filter(|hit| hit.is_secret && hit.rewrites());
        let (secrets, mut tokens) = (Spans::new(secrets.map(|hit| (hit.span.clone(), hit.guard))), Vec::new());
        for hit in hits.iter().filter(|hit| hit.enforced && hit.rewrites()) {
            let (value, claim) = (&leaf.text[hit.span.clone()], Claim::new(&guards[hit.guard].origin, hit.is_secret));
            let masks = hit.action == outrider_policy::GuardAction::Mask;
            // A model copies the content of a listing, and leaves its line numbers out.
            let pieces = if masks { vec![hit.span.clone()] } else { content_spans(leaf.text, hit.span.clone()) };
            let is_distinctive = hit.is_distinctive && pieces.len() == 1;
            let is_new = self.direction == Direction::Outbound && self.made.replaced.insert(value_hash(value));
            if is_new && selection.party == Party::ToModel && !is_distinctive {
                let values = pieces.iter().map(|piece| &leaf.text[piece.clone()]);
                let echo = |value: &[u8]| Echo {
                    value: value.into(),
                    claim: claim.clone(),
                    kind: hit.word,
                    label: masks.then(|| hit.label.into()),
                };
                self.made.echoes.extend(values.filter(|value| Echo::is_worth_seeking(value, hit.is_secret)).map(echo));
            }
            if masks {
                self.mask(hit.span.clone(), hit.guard, hit.label, leaf, edits);
                continue;
            }
            // Personal data can hold a secret, as a URL can, and is then restored only where the secret may be.
            let inside = secrets.overlapping(hit.span.clone()).next().filter(|_| !hit.is_secret);
            let claims: SmallVec<_> =
                [claim].into_iter().chain(inside.map(|(_, &at)| Claim::new(&guards[at].origin, true))).collect();
            let token = |span| Token { span, guard: hit.guard, word: hit.word, claims: claims.clone(), is_distinctive };
            tokens.extend(pieces.into_iter().map(token));
        }
        self.tokenize(tokens, leaf, by_model, edits);
    }

    /// Replaces values that were found elsewhere, if their guards cover this text too. Gives those guards.
    pub(super) fn replace_echoes<'a>(
        &mut self,
        selection: &Selection,
        found: impl Iterator<Item = (Range<usize>, &'a Echo)>,
        leaf: Leaf<'_>,
        by_model: bool,
        edits: &mut Vec<Edit>,
    ) -> Vec<(usize, u64)> {
        let (mut tokens, mut replaced) = (Vec::new(), Vec::new());
        for (span, echo) in found.take(self.room_for_findings() + 1) {
            let covers = |(at, guard): &(usize, &outrider_policy::PlannedGuard)| {
                guard.origin.enforced && selection.native.contains(at)
            };
            let Some((guard, _)) = echo.claim.guard(&self.scope.engine.plan).filter(covers) else { continue };
            replaced.push((guard, value_hash(&echo.value)));
            match &echo.label {
                Some(label) => self.mask(span, guard, label, leaf, edits),
                None => tokens.push(Token {
                    span,
                    guard,
                    word: echo.kind,
                    claims: [echo.claim.clone()].into(),
                    is_distinctive: false,
                }),
            }
        }
        self.tokenize(tokens, leaf, by_model, edits);
        replaced
    }

    fn mask(&mut self, span: Range<usize>, guard: usize, label: &str, leaf: Leaf<'_>, edits: &mut Vec<Edit>) {
        self.made.vault.add_label(label);
        // In such a file it is written escaped, and a model would copy it so.
        if labels::is_markup(leaf.text) {
            self.made.vault.add_label(&labels::escaped(label));
        }
        edits.push(Edit::new(span, label.as_bytes(), Rank::Mask).by(guard));
    }

    fn tokenize(&mut self, mut tokens: Vec<Token>, leaf: Leaf<'_>, by_model: bool, edits: &mut Vec<Edit>) {
        tokens.sort_by_key(|token| (token.span.start, Reverse(token.span.end)));
        let (scope, holder, text) = (self.scope, Holder::of(self.direction), leaf.text);
        let (mut surroundings, mut offsets) =
            (Surroundings::default(), leaf.escaped.map(|raw| (raw, Offsets::new(raw))));
        let (mut last, mut position, mut escaped) = (0..0, Default::default(), None);
        for Token { span, guard, word, claims, is_distinctive } in tokens {
            if span.start >= last.end {
                surroundings.read(&text[last.end..span.start]);
                position = surroundings.pass_value(&text[span.end..]);
                escaped = offsets
                    .as_mut()
                    .map(|(raw, offsets)| &raw[offsets.raw_offset(span.start)..offsets.raw_offset(span.end)]);
                last = span.clone();
            }
            // One that overlaps the last keeps only the rest of its range, and so stands only for that.
            let span = if span.end > last.end { last.end..span.end } else { span };
            let (value, is_number) = (&text[span.clone()], leaf.kind == LeafKind::Number && span.len() == text.len());
            let sighting =
                Sighting { value, escaped: escaped.filter(|_| span == last), position: &position, is_number, by_model };
            let (id, placeholder) = scope.engine.placeholders.make(word, value);
            let new = || {
                scope
                    .look_up(holder, id)
                    .map_or_else(|| Entry::new(word, value, is_distinctive), |entry| (*entry).clone())
            };
            self.made.vault.entry(id, new).add(&sighting, claims.into_iter());
            edits.push(Edit::new(span, &placeholder, Rank::Tokenize).by(guard));
        }
    }
}
