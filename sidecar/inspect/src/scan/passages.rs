//! The passages of a tool's result that the injection guards flag, for provenance.

use std::ops::Range;

use outrider_native::{Kind, Source, Wanted};
use outrider_policy::GuardKind;

use super::detect::{Query, Search};
use super::{Party, Recurs, Selection, remote};
use crate::protocol::shape::Role;
use crate::scope::{Direction, Scope};

/// None if no such guard reads the results that this model is sent.
pub fn flagged_passages(scope: &Scope, text: &[u8]) -> Option<Vec<Range<usize>>> {
    let (engine, mut passages) = (&scope.engine, None::<Vec<_>>);
    for at in Selection::new(scope, Direction::Outbound, Role::Result, Party::ToModel).native {
        let guard = &engine.plan.guards[at];
        if let GuardKind::PromptInjection { sensitivity } = guard.kind {
            let search = Search { wanted: Wanted::INJECTION, source: Source::Data, known: None, is_file: false };
            engine.detect(Query { text, key: b"", search }, Recurs::InPrompts, usize::MAX, |detected| {
                let found = detected.findings.iter().filter(|found| {
                    found.kind == Kind::Injection
                        && found.score >= sensitivity.threshold()
                        && !guard.excepts(found.rule, scope.host(), &text[found.span()])
                });
                passages.get_or_insert_default().extend(found.map(|found| found.span()));
            });
        } else if guard.kind.finds_injection() {
            passages.get_or_insert_default().extend(remote::recalled(scope, at, text));
        }
    }
    passages
}
