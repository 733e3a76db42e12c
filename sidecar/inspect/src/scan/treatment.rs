//! What the place of a text in its message allows, as the walk meets it.

use std::ops::Range;

use super::Treatment;
use super::find::Hit;
use super::records::records;
use super::walk::Walker;
use crate::body::file::FileKind;
use crate::body::{Body, Format, Leaf, LeafKind, Packing};
use crate::protocol::is_sealed;
use crate::protocol::shape::{Form, Part, Role};
use crate::rules::login::{LoginBody, is_key_field, is_login_parameter};
use crate::scope::Direction;

impl Walker<'_, '_> {
    #[inline]
    pub(super) fn treatment(&self, leaf: Leaf<'_>) -> Treatment {
        let provider_wrote = || {
            let by_provider = |part: &Part| matches!(part.form, Form::Fixed(_));
            self.shape.is_model() && (self.role.phase().is_none() || self.part().is_some_and(by_provider))
        };
        let is_unknown_reply = || {
            self.scanner.direction == Direction::Inbound
                && self.body.is(&Format::File)
                && FileKind::of(self.body.source()) == FileKind::Unknown
        };
        match self.body {
            // A client may well take a reply that says nothing of itself for text.
            _ if leaf.kind == LeafKind::File && is_unknown_reply() => Treatment::Binary,
            _ if leaf.kind == LeafKind::File || leaf.packing == Packing::Embedded => Treatment::File,
            _ if leaf.kind == LeafKind::Binary || leaf.packing != Packing::Loose => Treatment::Binary,
            Body::Json(_) if leaf.kind == LeafKind::WholeJson && leaf.node == 0 => Treatment::Binary,
            Body::Other(Format::Target, _) if self.is_signed_url && is_login_parameter(leaf.key) => Treatment::Login,
            _ if !self.shape.opaque.is_empty() && self.shape.opaque.binary_search(&leaf.node).is_ok() => {
                Treatment::Opaque
            }
            _ if is_sealed(leaf.key) && provider_wrote() && !leaf.text.contains(&b' ') => Treatment::Opaque,
            _ if self.role == Role::Thinking => Treatment::Signed,
            _ => Treatment::Plain,
        }
    }

    /// The treatment of a text with a finding in it, if it is in a place for logging in. Few texts have one, so this is
    /// asked only then.
    pub(super) fn login_treatment(&mut self, leaf: Leaf<'_>) -> Option<Treatment> {
        let (scope, body) = (self.scanner.scope, self.body);
        let is_plain_request = !self.shape.is_prompt && self.shape.parts.is_empty();
        if self.scanner.direction == Direction::Inbound || !is_plain_request || leaf.kind != LeafKind::Value {
            return None;
        }
        let (_, uri) = scope.request.line.as_ref()?;
        let mut is_login_body = || *self.is_login_body.get_or_insert_with(|| LoginBody::is_one(body, uri.path()));
        match body {
            _ if LoginBody::has_place_for(leaf) && is_login_body() => Some(Treatment::Login),
            _ if self.shape.is_rpc => None,
            _ if LoginBody::is_whole_text(leaf, uri.path()) => Some(Treatment::Login),
            Body::Other(Format::Target, _) if is_key_field(leaf.key) => Some(Treatment::KeyParameter),
            Body::Other(Format::Target, _) if leaf.key.is_empty() => Some(Treatment::ProviderOnly),
            _ => (is_key_field(leaf.key) && !leaf.text.contains(&b' ')).then_some(Treatment::ProviderOnly),
        }
    }

    /// A model copies what a tool printed. It can't copy a placeholder that is inside base64, so one stands for it all.
    /// A file is another matter: the provider decodes it for the model.
    pub(super) fn keeps_base64(&self, node: usize) -> bool {
        self.shape.is_prompt && matches!(self.role, Role::Result | Role::PastCall) && !self.shape.is_file(node)
    }

    /// The records of a list that the Blocks are in. Withholding those leaves the reader all the others.
    pub(super) fn flagged_records(&self, leaf: Leaf<'_>, treatment: Treatment) -> Vec<Range<usize>> {
        let blockers = || self.scanner.hits.iter().filter(|hit| hit.blocks());
        let is_search =
            self.scanner.direction == Direction::Inbound && self.role == Role::Other && !self.shape.is_model();
        let is_data = self.role == Role::Result || (is_search && blockers().all(Hit::is_injection));
        if !is_data || treatment != Treatment::Plain || leaf.kind != LeafKind::Value || blockers().next().is_none() {
            return Vec::new();
        }
        let all = if self.role == Role::Result { records(leaf.text) } else { Vec::new() };
        let mut flagged = Vec::new();
        let is_confined = blockers().all(|hit| {
            let first = all.partition_point(|record| record.end <= hit.span.start);
            let own = &all[first..all.partition_point(|record| record.start < hit.span.end).max(first)];
            flagged.extend_from_slice(own);
            // An injection's span is only roughly that of the passage.
            own.first().is_some_and(|record| {
                hit.is_injection() || (record.start <= hit.span.start && hit.span.end <= record.end)
            })
        });
        flagged.dedup();
        let in_list = leaf.list.is_some_and(|list| self.part().is_none_or(|part| part.nodes.start <= list));
        match () {
            () if is_confined && flagged.len() < all.len() => flagged,
            () if in_list => std::iter::once(0..leaf.text.len()).collect(),
            () => Vec::new(),
        }
    }
}
