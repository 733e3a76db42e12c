//! A report and its timings as a span, with children for the guards, the wait for approval and the upstream.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use outrider_audit::Kind;
use outrider_inspect::{Report, Verdict};
use outrider_telemetry::{Span, SpanKind, TraceContext, attribute as key};

use super::Timing;
use super::record::{cut, tool_of};

pub(super) struct Exchange<'a> {
    pub report: &'a Report,
    /// How many there were in all its records.
    pub findings: usize,
    pub kind: Kind,
    pub timing: &'a Timing,
    pub added: Option<Duration>,
    pub approval: Option<Range<Instant>>,
}

impl Exchange<'_> {
    pub fn spans(&self, context: TraceContext, parent: Option<TraceContext>) -> Vec<Span> {
        let Self { report, timing, .. } = self;
        let elapsed = timing.started.elapsed();
        let mut root = Span::new(self.name(), SpanKind::Server, context, parent, SystemTime::now() - elapsed, elapsed);
        self.describe(&mut root);
        let during = |name, kind, time: &Range<Instant>| {
            root.child(name, kind, time.start - timing.started, time.end - time.start)
        };

        let mut spans = Vec::with_capacity(4);
        if let Some(added) = self.added {
            // The guards run in many slices around the upstream's; one span stands for their sum.
            let mut span = root.child(key::GUARDS_SPAN, SpanKind::Internal, Duration::ZERO, added);
            span.set(key::FINDINGS, self.findings as i64);
            spans.push(span);
        }
        if let Some(wait) = &self.approval {
            let mut span = during(key::APPROVAL_SPAN, SpanKind::Internal, wait);
            span.set_some(key::APPROVER, report.approver.as_deref());
            spans.push(span);
        }
        if let Some(time) = &timing.upstream {
            let mut span = during(key::UPSTREAM_SPAN, SpanKind::Client, time);
            span.set(key::SERVER_ADDRESS, cut(&report.destination.host));
            spans.push(span);
        }
        spans.push(root);
        spans
    }

    fn name(&self) -> String {
        let report = self.report;
        match (report.mcp_method.as_deref().map(cut), tool_of(report)) {
            (Some(method), Some(tool)) => format!("{method} {tool}"),
            (Some(method), None) => method.to_owned(),
            (None, _) => {
                let verb = report.method.as_ref().map_or(self.kind.as_str(), |method| cut(method.as_str()));
                format!("{verb} {}", cut(&report.destination.host))
            }
        }
    }

    fn describe(&self, span: &mut Span) {
        let report = self.report;
        let count = |tokens: Option<u64>| tokens.and_then(|tokens| i64::try_from(tokens).ok());
        let gen_ai = report.protocol.gen_ai();
        let runs_tool = (report.mcp_method.as_deref() == Some("tools/call")).then_some("execute_tool");
        let unscanned = report.unscanned.iter().map(|what| what.as_str()).collect::<Vec<_>>().join(",");
        span.set(key::DECISION_ID, report.id.to_string())
            .set(key::VERDICT, report.verdict.as_str())
            .set(key::KIND, self.kind.as_str())
            .set(key::POLICY_DIGEST, &*report.policy_digest)
            .set(key::SERVER_ADDRESS, cut(&report.destination.host))
            .set_some(key::SERVER_PORT, Some(i64::from(report.destination.port)).filter(|&port| port != 0))
            .set_some(key::HTTP_METHOD, report.method.as_ref().map(|method| cut(method.as_str())))
            .set_some(key::HTTP_STATUS, report.status.map(i64::from))
            .set_some(key::URL_PATH, report.path.as_deref().map(cut))
            .set_some(key::GEN_AI_PROVIDER, gen_ai.map(|(provider, _)| provider))
            .set_some(key::GEN_AI_OPERATION, gen_ai.map(|(_, operation)| operation).or(runs_tool))
            .set_some(key::GEN_AI_MODEL, report.model.as_deref().map(cut))
            .set_some(key::GEN_AI_INPUT_TOKENS, count(report.input_tokens))
            .set_some(key::GEN_AI_OUTPUT_TOKENS, count(report.output_tokens))
            .set_some(key::GEN_AI_TOOL, tool_of(report))
            .set_some(key::MCP_METHOD, report.mcp_method.as_deref().map(cut))
            .set_some(key::MCP_VERSION, report.mcp_version.as_deref().map(cut))
            .set_some(key::APPROVER, report.approver.as_deref())
            .set_some(key::UNSCANNED, Some(unscanned).filter(|list| !list.is_empty()));
        if let Some(error) = &self.timing.error {
            span.fail(cut(error));
        }
        if let Some(finding) = report.decisive() {
            let guard = if finding.guard.is_empty() { finding.check.as_str() } else { &finding.guard };
            span.set(key::POLICY, &*finding.policy).set(key::GUARD, guard).set(key::RULE, cut(&finding.rule));
            if report.verdict == Verdict::Block {
                span.fail(format!("blocked by {guard}: {}", cut(&finding.rule)));
            }
        }
    }
}
