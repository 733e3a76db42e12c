//! What the earlier records of an exchange said, so that its last record, span and count tell of the whole of it.

use outrider_inspect::Report;

/// Empty until an exchange has a record. However many follow, it keeps one finding and one call.
#[derive(Debug, Default)]
pub struct Progress {
    earlier: Option<Box<Report>>,
    pub(super) findings: usize,
    pub(super) ended: bool,
}

impl Progress {
    pub fn has_record(&self) -> bool {
        self.earlier.is_some() || self.ended
    }

    /// Takes in the next report, and gives the exchange as a whole.
    pub(super) fn add(&mut self, report: &Report) -> &Report {
        let mut whole = report.clone();
        if let Some(mut earlier) = self.earlier.take() {
            // Only the first report hides a host in which something was found.
            whole.destination = earlier.destination;
            whole.verdict = whole.verdict.max(earlier.verdict);
            whole.approver = whole.approver.or(earlier.approver);
            whole.approved_because = whole.approved_because.or(earlier.approved_because);
            whole.findings.splice(..0, earlier.findings);
            whole.tools.splice(..0, earlier.tools);
            earlier.unscanned.retain(|what| !report.unscanned.contains(what));
            whole.unscanned.append(&mut earlier.unscanned);
        }
        self.findings += report.findings.len();
        whole.findings = Vec::from_iter(whole.decisive().cloned());
        whole.tools.truncate(1);
        self.earlier.insert(Box::new(whole))
    }
}
