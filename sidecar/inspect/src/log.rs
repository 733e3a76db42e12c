//! Collects one decision's report. Steps only add to it, and the proxy takes from it in any task.

use outrider_policy::{Decision, Effect, Locality, Ruling};
use parking_lot::Mutex;

use crate::rules::models::Usage;
use crate::step::Stop;
use crate::{Finding, Report, ToolUse, Unscanned, Verdict};

/// More findings or calls than this in one report are only counted.
pub const MAX_RECORDED: usize = 64;

#[derive(Default)]
pub struct Log(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    report: Report,
    /// Of the furthest address that may be dialled. None until the destination has been resolved.
    locality: Option<Locality>,
    unresolved: Vec<ByDestination>,
    /// Those that a report has had as `near`. They are kept, since a retry may dial another address.
    reported_near: Vec<ByDestination>,
    /// A finding that the report only counts has led to a rewrite.
    rewrote_again: bool,
    hides_host: bool,
    estimated: Usage,
}

/// What is recorded if the destination turns out to be no further than `within`, and what if not.
pub struct ByDestination {
    pub within: Locality,
    pub near: Finding,
    pub beyond: Finding,
}

impl Entries {
    fn add(&mut self, finding: Finding) {
        let findings = &mut self.report.findings;
        let full = findings.len() >= MAX_RECORDED;
        let kind = |it: &Finding| (it.check, it.verdict, it.effect(), it.enforced);
        let alike = findings.iter_mut().find(|other| {
            let same_rule =
                (&other.policy, &other.guard, &other.rule) == (&finding.policy, &finding.guard, &finding.rule);
            let same_subject =
                (&other.tool, &other.fingerprint, other.phase) == (&finding.tool, &finding.fingerprint, finding.phase);
            kind(other) == kind(&finding) && same_rule && (full || same_subject)
        });
        match alike {
            Some(other) => other.count = other.count.saturating_add(finding.count),
            None => findings.push(finding),
        }
    }

    fn outline(&self) -> Report {
        let verdict = if self.rewrote_again { Verdict::Rewrite } else { Verdict::Allow };
        Report {
            verdict,
            findings: vec![],
            repeated_findings: 0,
            tools: vec![],
            approver: None,
            approved_because: None,
            ..self.report.clone()
        }
    }
}

impl Log {
    pub fn describe(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.0.lock().report);
    }

    /// Adds a finding, or counts it with an earlier one like it.
    pub fn record(&self, finding: Finding) {
        self.0.lock().add(finding);
    }

    pub fn stop(&self, finding: Finding) -> Stop {
        self.record(finding.clone());
        Box::new(finding)
    }

    /// Records each ruling but an enforced Ask, which an approval settles. Fails with the enforced denial.
    pub fn apply(&self, decision: &Decision, about: impl Fn(Finding) -> Finding) -> Result<(), Stop> {
        let asks = |ruling: &Ruling| ruling.effect == Effect::Ask && ruling.origin.enforced;
        decision.rulings.iter().filter(|ruling| !asks(ruling)).for_each(|ruling| self.record(about(ruling.into())));
        decision.denial().map_or(Ok(()), |ruling| Err(Box::new(about(ruling.into()))))
    }

    /// Counts a finding in resent history that an earlier record of the conversation has.
    pub fn record_repeat(&self, rewrote: bool) {
        let entries = &mut *self.0.lock();
        entries.report.repeated_findings = entries.report.repeated_findings.saturating_add(1);
        entries.rewrote_again |= rewrote;
    }

    /// Takes the provider's count so far, and gives how many of those tokens are new.
    pub fn report_usage(&self, usage: Usage) -> u64 {
        let report = &mut self.0.lock().report;
        let raise = |known: &mut Option<u64>, new: Option<u64>| {
            let before = std::mem::replace(known, new.max(*known));
            known.unwrap_or(0) - before.unwrap_or(0)
        };
        raise(&mut report.input_tokens, usage.input).saturating_add(raise(&mut report.output_tokens, usage.output))
    }

    pub fn estimate(&self, more: Usage) {
        let estimated = &mut self.0.lock().estimated;
        estimated.input = more.input.or(estimated.input);
        estimated.output = Some(estimated.output.unwrap_or(0) + more.output.unwrap_or(0));
    }

    /// The estimate of a prompt, and of its answer, where the provider has given no count.
    pub fn unreported_usage(&self) -> u64 {
        let Entries { report, estimated, .. } = &*self.0.lock();
        let Some(input) = estimated.input else { return 0 };
        report.input_tokens.map_or(input, |_| 0) + report.output_tokens.map_or(estimated.output.unwrap_or(0), |_| 0)
    }

    pub fn note_rewrite(&self) {
        self.0.lock().rewrote_again = true;
    }

    pub fn note_call(&self, used: ToolUse) {
        self.describe(|report| report.tools.extend((report.tools.len() < MAX_RECORDED).then_some(used)));
    }

    pub fn note_unscanned(&self, what: Unscanned) {
        self.describe(|report| report.unscanned.extend((!report.unscanned.contains(&what)).then_some(what)));
    }

    /// The chosen Blocks have each taken a part out of a message that goes on.
    pub fn mark_partial(&self, chosen: impl Fn(&Finding) -> bool) {
        self.describe(|report| report.findings.iter_mut().for_each(|finding| finding.partial |= chosen(finding)));
    }

    /// Refuses in place of a rewrite that can't be made, in the name of the guard that asked for one.
    pub fn cannot_rewrite(&self, why: &str) -> Stop {
        let asks = |finding: &&Finding| finding.enforced && finding.verdict == Verdict::Rewrite;
        let asked = self.0.lock().report.findings.iter().find(asks).cloned();
        let asked = asked.unwrap_or_else(|| Finding::new(crate::Check::Gate, "failed-rewrite", "a rewrite was needed"));
        let reason = format!("{}, and {why}", asked.reason);
        self.stop(Finding { check: crate::Check::Gate, verdict: Verdict::Block, reason, ..asked })
    }

    /// Leaves the path out of the report if a guard has found anything so far.
    pub fn hide_flagged_path(&self) {
        let Entries { report, unresolved, .. } = &mut *self.0.lock();
        if !unresolved.is_empty() || report.findings.iter().any(|finding| !finding.guard.is_empty()) {
            report.path = None;
        }
    }

    pub fn hide_host(&self) {
        self.0.lock().hides_host = true;
    }

    pub fn hides_host(&self) -> bool {
        self.0.lock().hides_host
    }

    pub fn locality(&self) -> Option<Locality> {
        self.0.lock().locality
    }

    pub fn record_once_resolved(&self, finding: ByDestination) {
        let waiting = &mut self.0.lock().unresolved;
        let is_covered = || waiting.iter().any(|other| other.beyond.enforced && other.within <= finding.within);
        if waiting.len() < MAX_RECORDED || (finding.beyond.enforced && !is_covered()) {
            waiting.push(finding);
        }
    }

    /// Takes note of an address that may be dialled. Of several, the furthest decides, whichever comes first.
    pub fn resolved(&self, locality: Locality) -> Result<(), Stop> {
        let entries = &mut *self.0.lock();
        entries.locality = entries.locality.max(Some(locality));
        let is_too_far = |finding: &mut ByDestination| locality > finding.within;
        let too_far =
            entries.unresolved.extract_if(.., is_too_far).chain(entries.reported_near.extract_if(.., is_too_far));
        let too_far: Vec<_> = too_far.map(|finding| finding.beyond).collect();
        let refusal = too_far.iter().find(|finding| finding.enforced).cloned();
        too_far.into_iter().for_each(|finding| entries.add(finding));
        refusal.map_or(Ok(()), |finding| Err(Box::new(finding)))
    }

    /// Whether there are findings, calls or an approval that no report has had yet.
    pub fn has_news(&self) -> bool {
        let entries = self.0.lock();
        entries.report.is_notable() || (entries.locality.is_some() && !entries.unresolved.is_empty())
    }

    /// What the exchange is, with no finding or call.
    pub fn outline(&self) -> Report {
        self.0.lock().outline()
    }

    pub fn take(&self, last: bool) -> Report {
        let entries = &mut *self.0.lock();
        if last || entries.locality.is_some() {
            for finding in std::mem::take(&mut entries.unresolved) {
                entries.add(finding.near.clone());
                entries.reported_near.push(finding);
            }
        }
        let rest = match last {
            true => Report::default(),
            false => Report { unscanned: vec![], request_bytes: 0, response_bytes: 0, ..entries.outline() },
        };
        let mut report = std::mem::replace(&mut entries.report, rest);
        if !last {
            (report.input_tokens, report.output_tokens) = (None, None);
        }
        let least = if std::mem::take(&mut entries.rewrote_again) { Verdict::Rewrite } else { Verdict::Allow };
        Report { verdict: report.findings.iter().map(Finding::effect).fold(least, Verdict::max), ..report }
    }
}
