//! Makes traffic's own words safe for a report, an approver or a custom guard, whatever the policy's guards are.

use outrider_native::known::{Decoding, KnownMatch};
use outrider_native::{Kind, PiiType, Source, Wanted};

use super::detect::{Query, Recurs, Search};
use super::find::{CREDENTIAL_LABEL, SECRET_LABEL};
use crate::Engine;
use crate::body::{Body, Format, Leaf};
use crate::edit::{Edit, Rank, settle, splice};
use crate::json::opens_container;

/// The most of a name, a path or a reason that a report keeps.
const MAX_SHOWN: usize = 256;
/// How far past the shown part a text is scanned: the size of the largest Secret.
const MARGIN: usize = 1 << 20;

impl Engine {
    /// A short text with no secret, credential or personal data in it.
    pub(crate) fn redact(&self, text: &str) -> String {
        let wanted = Wanted::CREDENTIALS | Wanted::CUSTOM | Wanted::pii_types(PiiType::DEFAULT);
        let mut edits = Vec::new();
        self.label_leaf(opening(text.as_bytes(), MAX_SHOWN), b"", wanted, Recurs::InHeads, &mut edits);
        if edits.is_empty() && text.len() <= MAX_SHOWN {
            return text.into();
        }
        show(text.as_bytes(), edits, MAX_SHOWN)
    }

    /// Likewise a URL's path. If only its decoded form shows something, that form is kept.
    pub(crate) fn redact_path(&self, path: &str) -> String {
        if !path.contains('%') {
            return self.redact(path);
        }
        let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let redacted = self.redact(&decoded);
        if redacted == decoded { self.redact(path) } else { redacted }
    }

    /// Text or JSON with no secret or credential in it. An approver needs to see the rest.
    pub(crate) fn mask_secrets(&self, text: &[u8], limit: usize) -> String {
        let mut label = |leaf: Leaf<'_>, edits: &mut Vec<Edit>| {
            let wanted = if leaf.kind.is_whole() { Wanted::NONE } else { Wanted::CREDENTIALS | Wanted::CUSTOM };
            self.label_leaf(leaf.text, leaf.key, wanted, Recurs::Never, edits);
        };
        let start = opening(text, limit);
        let format = if start.len() < text.len() && opens_container(text) { Format::Escaped } else { Format::Text };
        show(text, Body::borrowed(format, start).walk(&mut label), limit)
    }

    fn label_leaf(&self, text: &[u8], key: &[u8], wanted: Wanted, recurs: Recurs, edits: &mut Vec<Edit>) {
        let search = Search { wanted, source: Source::Data, known: Some(Decoding::Everywhere), is_file: false };
        self.detect(Query { text, key, search }, recurs, usize::MAX, |detected| {
            edits.extend(detected.known.iter().map(secret_label));
            for found in detected.findings {
                let label = match found.kind {
                    Kind::Pii(_) if found.score < PiiType::DEFAULT_MIN_SCORE => continue,
                    Kind::Pii(kind) => kind.label(),
                    _ => CREDENTIAL_LABEL,
                };
                edits.push(Edit::new(found.span(), label.as_bytes(), Rank::Mask));
            }
        });
    }

    /// A label for each known secret and each thing that is wanted, in order.
    pub(super) fn labels(&self, leaf: Leaf<'_>, wanted: Wanted) -> Vec<Edit> {
        let mut edits = Vec::new();
        self.label_leaf(leaf.text, leaf.key, wanted, Recurs::Never, &mut edits);
        settle(&mut edits);
        edits
    }

    pub(super) fn label_known(&self, text: &[u8], edits: &mut Vec<Edit>) {
        let mut known = Vec::new();
        self.secrets.matcher.find(text, &mut known);
        edits.extend(known.iter().map(secret_label));
    }

    pub(crate) fn is_known_secret(&self, text: &[u8]) -> bool {
        let mut known = Vec::new();
        self.secrets.matcher.find(text, &mut known);
        known.iter().any(|found| found.end - found.start == text.len())
    }

    pub(crate) fn holds_brokered(&self, text: &[u8]) -> bool {
        let mut known = Vec::new();
        if !self.secrets.brokered.is_empty() {
            self.secrets.matcher.find(text, &mut known);
        }
        known.iter().any(|found| self.secrets.known[found.index].brokered.is_some())
    }
}

fn secret_label(found: &KnownMatch) -> Edit {
    Edit::new(found.start..found.end, SECRET_LABEL.as_bytes(), Rank::Mask)
}

/// As much of a text as it takes to see whole each value that begins in what is shown of it.
fn opening(text: &[u8], limit: usize) -> &[u8] {
    &text[..text.len().min(limit.saturating_add(MARGIN))]
}

/// The text with its edits, cut to `limit`. What lies in the margin is never shown, however short the edits make
/// the rest, since a value that is cut off there was not found.
fn show(text: &[u8], mut edits: Vec<Edit>, limit: usize) -> String {
    let mut end = text.len();
    if opening(text, limit).len() < end {
        edits.retain(|edit| edit.start < limit);
        end = edits.iter().map(|edit| edit.end).fold(limit, usize::max);
    }
    let mut shown = String::from_utf8(splice(&text[..end], &mut edits))
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    let kept = shown.floor_char_boundary(limit);
    let more = shown.len() - kept + text.len() - end;
    if more > 0 {
        shown.truncate(kept);
        shown.push_str(&format!("... ({more} more bytes)"));
    }
    shown
}
