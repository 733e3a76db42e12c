//! Judges plain text with no destination, and says where each finding is.

use std::sync::Arc;

use crate::content::{Leaf, LeafKind};
use crate::edit::splice;
use crate::guard::{Group, Judge, Selection, Spot, Subject, Treatment, consult};
use crate::scope::{Cx, Direction, Scope, Wire};
use crate::shape::Role;
use crate::{Check, Destination, Engine, Finding, Phase, Verdict};

/// The outcome of [`Engine::scan_text`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextScan {
    pub verdict: Verdict,
    /// In order of position.
    pub findings: Vec<TextFinding>,
    /// The text with its edits, when the verdict is `Rewrite`.
    pub rewritten: Option<Vec<u8>>,
}

/// A finding in plain text; offsets are bytes of the original.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct TextFinding {
    pub guard: String,
    pub rule: String,
    pub start: usize,
    pub end: usize,
    #[serde(skip)]
    pub verdict: Verdict,
    #[serde(skip)]
    pub fingerprint: Option<String>,
    #[serde(skip)]
    pub reason: String,
}

impl TextFinding {
    fn new(finding: Finding, start: usize, end: usize) -> Self {
        let Finding { guard, rule, verdict, fingerprint, reason, .. } = finding;
        Self { guard, rule, start, end, verdict, fingerprint, reason }
    }
}

fn select(cx: Cx<'_>, phase: Option<Phase>) -> Selection {
    let (direction, role) = match phase {
        None => {
            return Selection::of(cx, Phase::Request, |guard| {
                !matches!(guard.kind, outrider_policy::GuardKind::ToolIntegrity { .. })
            });
        }
        Some(Phase::Request) => (Direction::Outbound, Role::Other),
        Some(Phase::ToolCall) => (Direction::Outbound, Role::Call),
        Some(Phase::Response) => (Direction::Inbound, Role::Other),
        Some(Phase::ToolList) => (Direction::Inbound, Role::Definition),
        Some(Phase::ToolResult) => (Direction::Inbound, Role::Result),
    };
    Selection::new(cx, direction, role, false)
}

impl Engine {
    /// Judges plain text, for `outrider scan`. With no phase, every guard runs that judges text.
    pub async fn scan_text(self: &Arc<Self>, phase: Option<Phase>, text: &[u8]) -> TextScan {
        let scope = Scope::new(self, Wire::Text, Destination::default());
        let cx = Cx { engine: self, scope: &scope };
        let (selection, mut judge, mut edits) = (select(cx, phase), Judge::new(cx, Direction::Outbound), Vec::new());
        let (leaf, treatment) = (Leaf { text, key: b"", kind: LeafKind::Value, node: 0 }, Treatment::Plain);
        judge.find(&selection, leaf, treatment);
        let located = judge.hits.iter().map(|hit| {
            let fingerprint = judge.fingerprint(hit, &text[hit.span.clone()]);
            TextFinding::new(
                Finding { fingerprint, ..judge.finding(hit, selection.phase, None) },
                hit.span.start,
                hit.span.end,
            )
        });
        let mut findings: Vec<_> = located.collect();
        let blocked = judge.act(&selection, text, Spot { node: 0, tool: None, treatment }, &mut edits);
        judge.record(|_| "text".into());
        let mut subjects = [Subject::new(leaf, 0, treatment, &edits)];
        if blocked.is_none() {
            let group = Group { selection: &selection, tool: None, arguments: None, place: "text", fresh_from: 0 };
            let rechecked =
                consult(&mut judge, group, &mut subjects).await.filter(|finding| finding.check != Check::Wasm);
            findings.extend(rechecked.map(|finding| TextFinding::new(finding, 0, text.len())));
        }
        let report = scope.take_report(self, true);
        for finding in report.findings.into_iter().filter(|finding| finding.check == Check::Wasm) {
            let own = subjects[0]
                .written
                .iter()
                .filter(|edit| edit.guard.is_some_and(|at| *self.plan.guards[at].origin.rule == finding.guard));
            let spans: Vec<_> = own.map(|edit| (edit.start, edit.end)).collect();
            let spans = if spans.is_empty() { vec![(0, text.len())] } else { spans };
            findings.extend(spans.into_iter().map(|(start, end)| TextFinding::new(finding.clone(), start, end)));
        }
        findings.sort_by_key(|finding| (finding.start, finding.end));
        edits.append(&mut subjects[0].written);
        let rewritten = (report.verdict == Verdict::Rewrite).then(|| splice(text, &mut edits));
        TextScan { verdict: report.verdict, findings, rewritten }
    }
}
