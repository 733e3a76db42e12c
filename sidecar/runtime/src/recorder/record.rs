//! A report as an audit record. It runs for every request, so a clean one is written without allocating.

use data_encoding::HEXLOWER;
use outrider_audit::{self as audit, Log, Record, ToolCall};
use outrider_inspect::{Finding, Phase, Report, ToolUse, Verdict};

/// The agent chooses much of what a record says, so each text and list is cut to keep a line small.
const MAX_TEXT_BYTES: usize = 512;
const MAX_ITEMS: usize = 64;
const MAX_PATHS: usize = 8;

/// One record's place in its exchange.
#[derive(Clone, Copy)]
pub(super) struct Stage<'a> {
    /// What is new since the last record.
    pub report: &'a Report,
    /// The exchange so far; the same as `report` if it has one record.
    pub whole: &'a Report,
    pub open: bool,
    pub continues: bool,
}

pub(super) fn write(log: &Log, stage: Stage<'_>, pod: Option<&str>, trace_id: Option<u128>, error: Option<&str>) {
    let Stage { report, whole, open, continues } = stage;
    let summary = if open { report } else { whole };
    let (mut id_digits, mut conversation_digits, mut trace_digits) = ([0; 16], [0; 16], [0; 32]);
    let decisive = report.decisive();
    // The decisive finding leads, so that cutting the list never loses it.
    let others = report.findings.iter().filter(|&other| !decisive.is_some_and(|first| std::ptr::eq(first, other)));
    log.record(&Record {
        id: HEXLOWER.encode_mut_str(&report.id.0.to_be_bytes(), &mut id_digits),
        time: jiff::Timestamp::now(),
        kind: super::kind_of(whole),
        verdict: verdict(summary.verdict),
        open,
        continues,
        pod,
        host: Some(cut(&whole.destination.host)),
        port: Some(report.destination.port).filter(|&port| port != 0),
        protocol: Some(report.protocol.as_str()),
        method: report.method.as_ref().map(|method| cut(method.as_str())),
        path: report.path.as_deref().map(cut),
        status: report.status,
        conversation: report
            .conversation
            .map(|id| HEXLOWER.encode_mut_str(&id.to_be_bytes(), &mut conversation_digits)),
        model: report.model.as_deref().map(cut),
        input_tokens: report.input_tokens,
        output_tokens: report.output_tokens,
        mcp_method: report.mcp_method.as_deref().map(cut),
        tool: tool_of(summary),
        tools: report.tools.iter().take(MAX_ITEMS).map(call).collect(),
        rule: rule_of(summary),
        policy_digest: &report.policy_digest,
        approver: summary.approver.as_deref(),
        approved_because: summary.approved_because.as_deref().map(cut),
        trace_id: trace_id.map(|id| HEXLOWER.encode_mut_str(&id.to_be_bytes(), &mut trace_digits)),
        findings: decisive.into_iter().chain(others).take(MAX_ITEMS).map(finding).collect(),
        repeated_findings: Some(report.repeated_findings).filter(|&count| count > 0),
        unscanned: summary.unscanned.iter().map(|what| what.as_str()).collect(),
        message: error.map(cut),
    });
}

fn rule_of(report: &Report) -> Option<&str> {
    let objecting = report.decisive().map(|finding| finding.rule.as_str());
    objecting.or_else(|| report.tools.first()?.rule.as_deref()).map(cut)
}

/// The tool that the verdict is about, or else the first one called.
pub(super) fn tool_of(report: &Report) -> Option<&str> {
    let judged = report.decisive().and_then(|finding| finding.tool.as_deref());
    judged.or_else(|| Some(&report.tools.first()?.name)).map(cut)
}

pub(super) fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

fn finding(finding: &Finding) -> audit::Finding<&str> {
    audit::Finding {
        check: finding.check.as_str(),
        policy: &finding.policy,
        guard: &finding.guard,
        rule: cut(&finding.rule),
        field: &finding.field,
        verdict: verdict(finding.verdict),
        enforced: finding.enforced,
        location: cut(&finding.location),
        count: finding.count,
        phase: finding.phase.map(phase),
        tool: finding.tool.as_deref().map(cut),
        fingerprint: finding.fingerprint.as_deref(),
        reason: cut(&finding.reason),
    }
}

fn call(call: &ToolUse) -> ToolCall<&str> {
    ToolCall {
        method: cut(&call.method),
        name: cut(&call.name),
        paths: call.paths.iter().take(MAX_PATHS).map(|path| cut(path)).collect(),
        actions: call.actions.iter().map(|it| audit::Action { kind: &*it.kind, target: cut(&it.target) }).collect(),
        rule: call.rule.as_deref(),
        allowed: call.allowed,
    }
}

fn phase(phase: Phase) -> &'static str {
    match phase {
        Phase::Request => "Request",
        Phase::Response => "Response",
        Phase::ToolList => "ToolList",
        Phase::ToolCall => "ToolCall",
        Phase::ToolResult => "ToolResult",
        Phase::Prompt => "Prompt",
        Phase::UserMessage => "UserMessage",
    }
}

fn verdict(verdict: Verdict) -> audit::Verdict {
    match verdict {
        Verdict::Allow => audit::Verdict::Allow,
        Verdict::Warn => audit::Verdict::Warn,
        Verdict::Rewrite => audit::Verdict::Rewrite,
        Verdict::Block => audit::Verdict::Block,
    }
}
