//! Makes traffic's own words safe for a report, an approver or a custom guard, whatever the policy's guards are.

use outrider_native::{Context, Kind, PiiType, Wanted};

use super::find::{CREDENTIAL_LABEL, SCRATCH, SECRET_LABEL};
use crate::Engine;
use crate::content::{Content, Leaf};
use crate::edit::{Edit, Rank, splice};

/// The most of a name, a path or a reason that a report keeps.
const MAX_SHOWN: usize = 256;

impl Engine {
    /// A short text with no secret, credential or personal data in it.
    pub(crate) fn redact(&self, text: &str) -> String {
        let wanted = Wanted::CREDENTIALS | Wanted::CUSTOM | Wanted::pii_types(PiiType::DEFAULT);
        let mut edits = Vec::new();
        self.label_leaf(text.as_bytes(), b"", wanted, &mut edits);
        cut(if edits.is_empty() { text.into() } else { lossy(splice(text.as_bytes(), &mut edits)) }, MAX_SHOWN)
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
            self.label_leaf(leaf.text, leaf.key, wanted, edits);
        };
        cut(lossy(splice(text, &mut Content::text(text).walk(&mut label))), limit)
    }

    fn label_leaf(&self, text: &[u8], key: &[u8], wanted: Wanted, edits: &mut Vec<Edit>) {
        self.label_known(text, edits);
        if wanted.is_empty() {
            return;
        }
        SCRATCH.with_borrow_mut(|scratch| {
            for found in self.scanner.scan(text, wanted, Context::key(key), scratch) {
                let label = match found.kind {
                    Kind::Pii(_) if found.score < PiiType::DEFAULT_MIN_SCORE => continue,
                    Kind::Pii(kind) => kind.label(),
                    _ => CREDENTIAL_LABEL,
                };
                edits.push(Edit::new(found.span(), label.as_bytes(), Rank::Mask));
            }
        });
    }

    pub(super) fn label_known(&self, text: &[u8], edits: &mut Vec<Edit>) {
        let mut known = Vec::new();
        self.secrets.matcher.find(text, &mut known);
        edits.extend(known.iter().map(|found| Edit::new(found.start..found.end, SECRET_LABEL.as_bytes(), Rank::Mask)));
    }

    pub(super) fn holds_brokered(&self, text: &[u8]) -> bool {
        let mut known = Vec::new();
        if !self.secrets.brokered.is_empty() {
            self.secrets.matcher.find(text, &mut known);
        }
        known.iter().any(|found| self.secrets.known[found.index].brokered.is_some())
    }
}

fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

fn cut(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        let (length, kept) = (text.len(), text.floor_char_boundary(limit));
        text.truncate(kept);
        text.push_str(&format!("... ({} more bytes)", length - kept));
    }
    text
}
