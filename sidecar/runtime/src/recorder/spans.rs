//! A report and its timings as a span, with children for the guards, the wait for approval and the upstream.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use opentelemetry::trace::{Span, SpanBuilder, SpanKind, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use outrider_audit::Kind;
use outrider_inspect::{Report, Verdict};
use outrider_telemetry::{Tracer, attribute as key};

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

pub(super) fn trace_id(context: &Context) -> Option<u128> {
    let id = context.has_active_span().then(|| context.span().span_context().trace_id())?;
    Some(u128::from_be_bytes(id.to_bytes())).filter(|id| *id != 0)
}

fn text(key: &'static str, value: Option<&str>) -> Option<KeyValue> {
    Some(KeyValue::new(key, cut(value?).to_owned()))
}

fn number(key: &'static str, value: Option<impl TryInto<i64>>) -> Option<KeyValue> {
    Some(KeyValue::new(key, value?.try_into().ok()?))
}

impl Exchange<'_> {
    /// Spans are made after the fact, from the timings. Gives the trace's id if it is sampled.
    pub fn trace(&self, tracer: &Tracer, parent: &Context, always: bool) -> Option<u128> {
        let (Self { report, timing, .. }, end) = (self, SystemTime::now());
        let start = end - timing.started.elapsed();
        let root = SpanBuilder::from_name(self.name()).with_kind(SpanKind::Server).with_start_time(start);
        let mut root = tracer.start_span(root, parent, always);
        if !root.is_recording() {
            return None;
        }
        self.describe(&mut root);
        let context = Context::new().with_span(root);
        let child = |name, kind, time: &Range<Instant>, attribute: Option<KeyValue>| {
            let span = SpanBuilder::from_name(name).with_kind(kind).with_attributes(attribute);
            let span = span.with_start_time(start + (time.start - timing.started));
            tracer.start_span(span, &context, false).end_with_timestamp(start + (time.end - timing.started));
        };
        if let Some(added) = self.added {
            // The guards run in many slices around the upstream's; one span stands for their sum.
            let time = timing.started..timing.started + added;
            child(key::GUARDS_SPAN, SpanKind::Internal, &time, number(key::FINDINGS, Some(self.findings)));
        }
        if let Some(wait) = &self.approval {
            child(key::APPROVAL_SPAN, SpanKind::Internal, wait, text(key::APPROVER, report.approver.as_deref()));
        }
        if let Some(time) = &timing.upstream {
            child(
                key::UPSTREAM_SPAN,
                SpanKind::Client,
                time,
                text(key::SERVER_ADDRESS, Some(&report.destination.host)),
            );
        }
        context.span().end_with_timestamp(end);
        trace_id(&context)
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

    fn describe(&self, span: &mut impl Span) {
        let (report, gen_ai, finding) = (self.report, self.report.protocol.gen_ai(), self.report.decisive());
        let runs_tool = (report.mcp_method.as_deref() == Some("tools/call")).then_some("execute_tool");
        let unscanned = report.unscanned.iter().map(|what| what.as_str()).collect::<Vec<_>>().join(",");
        let guard =
            finding.map(|finding| if finding.guard.is_empty() { finding.check.as_str() } else { &finding.guard });
        let attributes = [
            Some(KeyValue::new(key::DECISION_ID, report.id.to_string())),
            Some(KeyValue::new(key::VERDICT, report.verdict.as_str())),
            Some(KeyValue::new(key::KIND, self.kind.as_str())),
            Some(KeyValue::new(key::POLICY_DIGEST, report.policy_digest.clone())),
            text(key::SERVER_ADDRESS, Some(&report.destination.host)),
            number(key::SERVER_PORT, Some(report.destination.port).filter(|&port| port != 0)),
            text(key::HTTP_METHOD, report.method.as_ref().map(|method| method.as_str())),
            number(key::HTTP_STATUS, report.status),
            text(key::URL_PATH, report.path.as_deref()),
            text(key::GEN_AI_PROVIDER, gen_ai.map(|(provider, _)| provider)),
            text(key::GEN_AI_OPERATION, gen_ai.map(|(_, operation)| operation).or(runs_tool)),
            text(key::GEN_AI_MODEL, report.model.as_deref()),
            number(key::GEN_AI_INPUT_TOKENS, report.input_tokens),
            number(key::GEN_AI_OUTPUT_TOKENS, report.output_tokens),
            text(key::GEN_AI_TOOL, tool_of(report)),
            text(key::MCP_METHOD, report.mcp_method.as_deref()),
            text(key::MCP_VERSION, report.mcp_version.as_deref()),
            text(key::APPROVER, report.approver.as_deref()),
            text(key::UNSCANNED, Some(&*unscanned).filter(|list| !list.is_empty())),
            text(key::POLICY, finding.map(|finding| &*finding.policy)),
            text(key::GUARD, guard),
            text(key::RULE, finding.map(|finding| &*finding.rule)),
        ];
        span.set_attributes(attributes.into_iter().flatten());
        let blocked = guard.zip(finding).filter(|_| report.verdict == Verdict::Block);
        let blocked = blocked.map(|(guard, finding)| format!("blocked by {guard}: {}", cut(&finding.rule)));
        if let Some(message) = blocked.or_else(|| self.timing.error.as_deref().map(|error| cut(error).into())) {
            span.set_status(Status::error(message));
        }
    }
}
