//! Puts one case before the engine, the way the proxy would.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::uri::{PathAndQuery, Scheme};
use outrider_inspect::{Destination, Engine, MessageKind, Passage, Report, Session};
use serde_json::{Value, json};

use super::cases::{Call, Case, Request, Verdict};

/// What a name is taken to resolve to, since nothing is looked up or dialled.
const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(93, 184, 216, 34));
const PRIVATE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 100));

pub struct Outcome {
    pub verdict: Verdict,
    /// The rules and guards behind it, the decisive one first.
    pub rules: Vec<String>,
    pub reason: Option<String>,
}

impl From<outrider_inspect::Verdict> for Verdict {
    fn from(verdict: outrider_inspect::Verdict) -> Self {
        match verdict {
            outrider_inspect::Verdict::Allow => Self::Allow,
            outrider_inspect::Verdict::Warn => Self::Warn,
            outrider_inspect::Verdict::Rewrite => Self::Rewrite,
            outrider_inspect::Verdict::Block => Self::Block,
        }
    }
}

impl From<Report> for Outcome {
    fn from(report: Report) -> Self {
        let is_refused = report.tools.iter().any(|call| !call.allowed);
        let verdict = match report.verdict.into() {
            _ if is_refused => Verdict::Block,
            verdict if verdict != Verdict::Block && report.approver.is_some() => Verdict::Ask,
            verdict => verdict,
        };
        let alike = report.findings.iter().filter(|finding| finding.effect() == report.verdict);
        let findings = report.decisive().into_iter().chain(alike);
        let rules = findings.flat_map(|finding| [finding.guard.clone(), finding.rule.clone()]);
        let of_calls = report.tools.iter().filter_map(|call| call.rule.clone());
        let rules = rules.chain(of_calls).chain(report.approver.clone()).filter(|rule| !rule.is_empty()).collect();
        Self { verdict, rules, reason: report.decisive().map(|finding| finding.reason.clone()) }
    }
}

/// An error is a field of the case, and what is wrong with it.
pub async fn judge(engine: &Arc<Engine>, case: &Case) -> Result<Outcome, (&'static str, String)> {
    match (&case.request, &case.call, &case.text) {
        (_, _, None) if case.phase.is_some() => Err(("phase", "is only for a text".into())),
        (Some(request), None, None) => send(engine, request).await.map(Into::into).map_err(|why| ("request", why)),
        (None, Some(call), None) => Ok(make(engine, call).await.into()),
        (None, None, Some(text)) => {
            let scan = engine.scan_text(case.phase, text.as_bytes()).await;
            let mut findings = scan.findings;
            findings.retain(|finding| finding.verdict >= scan.verdict);
            let reason = findings.first().map(|finding| finding.reason.clone());
            let rules = findings.into_iter().flat_map(|finding| [finding.guard, finding.rule]).collect();
            Ok(Outcome { verdict: scan.verdict.into(), rules, reason })
        }
        _ => Err(("name", "give the case exactly one of request, call and text".into())),
    }
}

async fn send(engine: &Arc<Engine>, request: &Request) -> Result<Report, String> {
    let method = request.method.as_deref().unwrap_or(if request.body.is_some() { "POST" } else { "GET" });
    let mut builder = http::Request::builder().method(&*method.to_uppercase()).uri(request.url.trim());
    builder = request.headers.iter().fold(builder, |builder, (name, value)| builder.header(name, value));
    let (mut head, ()) = builder.body(()).map_err(|error| error.to_string())?.into_parts();
    let tls = head.uri.scheme() == Some(&Scheme::HTTPS);
    let host = head.uri.host().filter(|_| tls || head.uri.scheme() == Some(&Scheme::HTTP));
    let host = host.ok_or("write the whole URL, such as https://example.com/path")?.trim_matches(['[', ']']);
    let destination = Destination::new(host, head.uri.port_u16().unwrap_or(if tls { 443 } else { 80 }), tls);
    let is_service = [".svc", ".svc.cluster.local"].iter().any(|ending| host.ends_with(ending));
    let address = host.parse().ok().or(request.address).unwrap_or(if is_service { PRIVATE } else { PUBLIC });
    head.uri = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")).into();
    let body = match &request.body {
        None => Bytes::new(),
        Some(Value::String(text)) => text.clone().into(),
        Some(value) => {
            head.headers.entry(CONTENT_TYPE).or_insert(http::HeaderValue::from_static("application/json"));
            value.to_string().into()
        }
    };
    let mut exchange = engine.exchange(destination);
    // The report has the outcome.
    let _ = async {
        if exchange.connection().await? == Passage::Inspect {
            exchange.request_head(&mut head).await?;
            exchange.request_body(&mut head, body).await?;
        }
        exchange.address(address)
    }
    .await;
    Ok(exchange.finish())
}

async fn make(engine: &Arc<Engine>, Call { tool, arguments, server }: &Call) -> Report {
    // Model APIs give arguments as JSON in a string, and so do their logs.
    let parsed =
        arguments.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(serde_json::Value::is_object);
    let arguments = if arguments.is_null() { &json!({}) } else { parsed.as_ref().unwrap_or(arguments) };
    let Some(server) = server else { return engine.model_call(tool, arguments).await };
    let params = json!({"name": tool, "arguments": arguments});
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
    engine.outbound_message(&Session::stdio(server), message.into(), MessageKind::Text).await.report
}
