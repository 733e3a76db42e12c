//! Judges a plain text or a call that has no destination, for the commands that need no proxy.

use std::sync::Arc;

use super::driver::drive;
use crate::body::sniff::Media;
use crate::body::{Leaf, LeafKind};
use crate::edit::splice;
use crate::protocol::reply_with_call;
use crate::protocol::shape::Role;
use crate::scan::{Chain, FAILURE, Group, Party, Scanner, Selection, Spot, Subjects, Treatment};
use crate::scope::{Direction, Scope, Wire};
use crate::{Check, Destination, Engine, Finding, Phase, Report, Verdict};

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

fn select(scope: &Scope, phase: Option<Phase>) -> Selection {
    let (direction, role) = match phase {
        None => {
            return Selection::of(scope, Phase::Request, |guard| {
                !matches!(guard.kind, outrider_policy::GuardKind::ToolIntegrity { .. })
            });
        }
        Some(Phase::Request) => (Direction::Outbound, Role::Other),
        Some(Phase::ToolCall) => (Direction::Outbound, Role::Call),
        Some(Phase::Prompt) => return Selection::new(scope, Direction::Outbound, Role::Other, Party::ToModel),
        Some(Phase::UserMessage) => return Selection::new(scope, Direction::Outbound, Role::User, Party::ToModel),
        Some(Phase::Response) => (Direction::Inbound, Role::Other),
        Some(Phase::ToolList) => (Direction::Inbound, Role::Definition),
        Some(Phase::ToolResult) => (Direction::Inbound, Role::Result),
    };
    Selection::new(scope, direction, role, Party::Other)
}

impl Engine {
    /// Judges a call as if a model had just made it, for `outrider test`. A string is the input of a free-form tool.
    pub async fn model_call(self: &Arc<Self>, tool: &str, arguments: &serde_json::Value) -> Report {
        let mut scope = Scope::new(self, Wire::Network, Destination::new("model.invalid", 443, true));
        scope.request.asks_model = true;
        // The report has the outcome.
        let _ = super::whole::inbound(&mut scope, &Media::Text, &reply_with_call(tool, arguments).into()).await;
        scope.take_report(self, true)
    }

    /// Judges plain text, for `outrider scan`. With no phase, every guard runs that judges text.
    pub async fn scan_text(self: &Arc<Self>, phase: Option<Phase>, text: &[u8]) -> TextScan {
        let (mut scope, leaf) =
            (Scope::new(self, Wire::Text, Destination::default()), Leaf::new(text, b"", LeafKind::Value));
        let (selection, mut scanner) = (select(&scope, phase), Scanner::new(&scope, Direction::Outbound));
        // The report has a failure of either step.
        let _ = scanner.gather(&selection, leaf);
        let mut made = scanner.made;
        let _ = drive(&mut scope, |scope| made.inquiry.run(scope, "text")).await;
        let mut scanner = Scanner::new(&scope, Direction::Outbound);
        scanner.made = made;
        scanner.find(&selection, leaf, Treatment::Plain);
        let located = scanner.hits.iter().map(|hit| {
            let fingerprint = scanner.fingerprint(hit, &text[hit.span.clone()]);
            TextFinding::new(
                Finding { fingerprint, ..scanner.finding(hit, selection.phase, None) },
                hit.span.start,
                hit.span.end,
            )
        });
        let mut findings: Vec<_> = located.collect();
        let acted = scanner.act_at("text", &selection, leaf, Spot::new(Treatment::Plain));
        drop(scanner);
        let (mut edits, mut written) = (acted.clone().unwrap_or_default(), Vec::new());
        if acted.is_ok() && !selection.custom.is_empty() {
            let group = Group::new(selection, Subjects::of(leaf, Treatment::Plain, &edits));
            let mut chain = Chain::new(Direction::Outbound, "text", vec![group]);
            // The groups have the outcome.
            let _ = drive(&mut scope, |scope| chain.run(scope)).await;
            for group in chain.groups {
                let rechecked = group.blocked.filter(|finding| finding.check != Check::Wasm);
                findings.extend(rechecked.map(|finding| TextFinding::new(*finding, 0, text.len())));
                written.extend_from_slice(group.subjects.get(0).written);
            }
        }
        let report = scope.take_report(self, true);
        let has_no_hit = |finding: &Finding| {
            finding.check == Check::Wasm || (finding.check == Check::Remote && finding.rule == FAILURE)
        };
        for finding in report.findings.into_iter().filter(has_no_hit) {
            let own = written
                .iter()
                .filter(|edit| edit.guard.is_some_and(|at| *self.plan.guards[at].origin.rule == finding.guard));
            let spans: Vec<_> = own.map(|edit| (edit.start, edit.end)).collect();
            let spans = if spans.is_empty() { vec![(0, text.len())] } else { spans };
            findings.extend(spans.into_iter().map(|(start, end)| TextFinding::new(finding.clone(), start, end)));
        }
        findings.sort_by_key(|finding| (finding.start, finding.end));
        edits.append(&mut written);
        let rewritten = (report.verdict == Verdict::Rewrite).then(|| splice(text, &mut edits));
        TextScan { verdict: report.verdict, findings, rewritten }
    }
}
