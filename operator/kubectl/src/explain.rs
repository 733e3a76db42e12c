//! `explain`: why a decision was made, and the least that would change it.

use jiff::{SignedDuration, Timestamp};
use outrider_audit::{Action, Finding, Record, Verdict};
use outrider_control::archive::Query;
use outrider_control::display::spell_out;
use outrider_policy::Origin;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::Connection;
use crate::decisions::{ReadError, Source};
use crate::output::{Format, OutputError};
use crate::spelling::{literal_glob, rule_name};

/// How long a suggested exception lasts.
const EXCEPTION_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Debug, thiserror::Error)]
pub enum ExplainError {
    #[error("no record has the id {0}; try -n or -A, or --file for a saved log")]
    NoRecord(String),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Output(#[from] OutputError),
}

#[derive(clap::Args)]
pub struct Args {
    /// The id in a denial, in the Outrider-Decision header or in an audit record.
    decision: String,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
pub struct Explanation {
    record: Record,
    /// One for each of the record's findings.
    remedies: Vec<Remedy>,
}

impl Explanation {
    pub fn of(record: Record) -> Self {
        let remedies = record.findings.iter().map(|finding| remedy(&record, finding, Timestamp::now())).collect();
        Self { record, remedies }
    }
}

#[derive(Debug, Serialize)]
struct Remedy {
    advice: String,
    /// YAML to paste where the advice says.
    #[serde(skip_serializing_if = "Option::is_none")]
    yaml: Option<String>,
}

pub async fn run(connection: &Connection, args: Args, format: Format) -> Result<(), ExplainError> {
    let mut found = None;
    let keep_looking = |record| consider(&mut found, record, args.decision.trim());
    args.source
        .read(connection, Query { decision: Some(args.decision.trim().into()), ..Query::default() }, keep_looking)
        .await?;
    let record = found.ok_or(ExplainError::NoRecord(args.decision))?;
    let explanation = Explanation::of(record);
    Ok(format.show(&explanation, || describe(&explanation))?)
}

/// An exchange may have several records under one id, each with findings of its own. Says whether to read on.
fn consider(found: &mut Option<Record>, record: Record, id: &str) -> bool {
    match found {
        _ if record.id != id => {}
        Some(earlier) => earlier.absorb(record),
        None => *found = Some(record),
    }
    found.as_ref().is_none_or(|record| record.open || record.verdict != Verdict::Block)
}

pub fn describe(Explanation { record, remedies }: &Explanation) -> String {
    let mut text = String::new();
    let mut row = |label: &str, value: Option<&str>| {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            text += &format!("{:<15}{}\n", format!("{label}:"), spell_out(value));
        }
    };
    let destination =
        record.host.as_ref().map(|host| host.clone() + &record.port.map(|port| format!(":{port}")).unwrap_or_default());
    let request =
        [record.method.as_deref(), record.path.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" ");
    row("Decision", Some(&format!("{} at {}", record.id, record.time)));
    row("Verdict", Some(record.verdict.as_str()));
    row("Pod", record.pod.as_deref());
    row("Destination", destination.as_deref());
    row("Request", Some(&request));
    row("Conversation", record.conversation.as_deref());
    row("Model", record.model.as_deref());
    row("Tool", record.tool.as_deref());
    for Action { kind, target } in record.tools.iter().flat_map(|call| &call.actions) {
        row("Action", Some(format!("{kind} {target}").trim_end()));
    }
    row("Approver", record.approver.as_deref());
    row("Reason", record.approved_because.as_deref());
    row("Policy digest", Some(&record.policy_digest));
    row("Trace", record.trace_id.as_deref());
    row("Unscanned", Some(&record.unscanned.join(", ")));
    row("Message", record.message.as_deref());
    row("State", record.open.then_some("no record says how it ended: it is still open, or the sidecar was killed"));
    if record.findings.is_empty() && record.verdict != Verdict::Block {
        text += match record.open {
            true => "\nNothing had objected when it went out. A call in its reply may be waiting for approval.\n",
            false => "\nNo rule or guard objected.\n",
        };
    }
    for (finding, remedy) in record.findings.iter().zip(remedies) {
        let Finding { rule, reason, policy, field, location, .. } = finding;
        let audit = if finding.enforced { "" } else { " (recorded only)" };
        let mut lines = vec![String::new(), format!("{}{audit} by {rule}: {reason}", finding.verdict.as_str())];
        lines.extend((!policy.is_empty()).then(|| format!("  Policy: {policy}, {field}")));
        lines.extend((!location.is_empty()).then(|| format!("  Found in: {location}")));
        lines.push(format!("  {}", remedy.advice));
        lines.extend(remedy.yaml.iter().flat_map(|yaml| yaml.lines()).map(|line| format!("    {line}")));
        text.extend(lines.iter().map(|line| spell_out(line) + "\n"));
    }
    text
}

/// Drops the fields that have nothing to say.
fn without_blanks(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]) && *value != json!([null]));
    }
    value
}

/// The words of a command up to the first that a rule would read otherwise, or that is masked.
fn plain_start(command: &str) -> String {
    let is_plain = |word: &&str| word.chars().all(|letter| letter.is_alphanumeric() || "_-./:=@+,".contains(letter));
    command.split(' ').take_while(is_plain).collect::<Vec<_>>().join(" ")
}

fn remedy(record: &Record, finding: &Finding, now: Timestamp) -> Remedy {
    let Finding { policy, field, rule, .. } = finding;
    let advise = |advice: String| Remedy { advice, yaml: None };
    let expires_at = format!("{:.0}", now.saturating_add(EXCEPTION_LIFE).unwrap_or(now));
    let paste = |advice: String, value: Value| Remedy {
        advice: format!("{} (it ends at {expires_at}; remove expiresAt to keep it):", advice.trim_end_matches(':')),
        yaml: serde_saphyr::to_string(&value).ok(),
    };
    // The decision's id sets it apart from the rules that the policy has.
    let rule_name = |text: &str| format!("{}-{}", rule_name(text), rule_name(record.id.get(..6).unwrap_or_default()));
    let built_in = policy == Origin::DEFAULT_POLICY;
    let owner = if built_in { "a GuardPolicy that selects the pod" } else { policy };
    match (finding.check.as_str(), rule.as_str()) {
        ("lockdown", "identity-rejected") => {
            advise("The operator rejects the pod's token. Restore its service account, and create it again.".into())
        }
        ("lockdown", _) => advise(format!("Lockdown has no exceptions; change or delete {policy}.")),
        ("egress", "default-deny" | "private-address" | "metadata-address") => {
            let host = record.host.as_deref().unwrap_or_default();
            let by_request = rule == "default-deny";
            let allow = without_blanks(json!({
                "name": rule_name(host), "hosts": [host], "ports": [record.port], "action": "Allow",
                "methods": [record.method.as_ref().filter(|_| by_request)],
                "paths": [record.path.as_deref().filter(|_| by_request).map(literal_glob)],
                "expiresAt": expires_at,
            }));
            let advice = match rule.as_str() {
                "metadata-address" => {
                    "Add to spec.egress.rules of a ClusterGuardPolicy, with the address as the host:".into()
                }
                _ => format!("To allow just this, add to spec.egress.rules of {owner}:"),
            };
            paste(advice, json!([allow]))
        }
        ("tools", "default-deny" | "default-ask") => {
            let name = finding.tool.as_ref().or(record.tool.as_ref());
            let call = record.tools.iter().find(|call| Some(&call.name) == name);
            let method = call.map(|call| &call.method).or(record.mcp_method.as_ref());
            let method = method.filter(|method| !["tools/call", "tools/list"].contains(&method.as_str()));
            let paths = call.iter().flat_map(|call| &call.paths).filter(|path| path.starts_with('/'));
            let commands: Vec<_> = call.iter().flat_map(|call| &call.actions).filter_map(Action::command).collect();
            let allow = without_blanks(json!({
                "commands": commands.iter().map(|command| plain_start(command)).collect::<Vec<_>>(),
                "name": rule_name(name.or(method).map_or("call", String::as_str)), "action": "Allow",
                "tools": [name.filter(|_| method.is_none() && commands.is_empty())], "methods": [method],
                "paths": paths.map(|path| literal_glob(path)).collect::<Vec<_>>(), "expiresAt": expires_at,
            }));
            paste(format!("To allow just this, add to spec.tools.rules of {policy}:"), json!([allow]))
        }
        ("tools", "unreadable") => advise(format!("Set {field} of {policy}, or have the agent spell the call out.")),
        ("egress", "url-length" | "url-entropy") => advise(format!("Set {field} of {owner}.")),
        ("egress" | "tools", _) if !built_in && field.contains("rules[") => {
            advise(format!("No Allow beats this rule; narrow {field} of {policy}."))
        }
        ("provenance", _) => advise(format!("If the target is yours, add it to {field}.trustedTargets of {policy}.")),
        ("wasm" | "remote", "failure") => {
            advise(format!("Mend the guard, or set {field}.failureMode of {policy} to Open."))
        }
        ("models", _) => advise(format!("Add the model to {field} of {policy}.")),
        ("rateLimit", _) => advise(format!("Raise {field} of {policy}, or wait for it to refill.")),
        ("credentials" | "pii" | "promptInjection" | "secrets" | "toolIntegrity" | "wasm" | "remote", _) => {
            let exceptions = json!([without_blanks(json!({
                "rules": [rule], "hosts": [record.host], "fingerprint": finding.fingerprint, "expiresAt": expires_at,
            }))]);
            let pin = if finding.check == "toolIntegrity" {
                " (a changed tool is accepted with `kubectl outrider accept`)"
            } else {
                ""
            };
            match built_in {
                true => paste(
                    format!("To let just this pass{pin}, spell out this default guard in the spec of {owner}:"),
                    default_guard_with(&finding.check, &exceptions),
                ),
                false => paste(
                    format!("To let just this pass{pin}, add to {field} of {policy}:"),
                    json!({ "exceptions": exceptions }),
                ),
            }
        }
        _ if finding.verdict == Verdict::Allow => advise("Nothing needs to change.".into()),
        _ => advise("No policy field lifts this; the reason above says what to change.".into()),
    }
}

/// The default guard of this kind as a policy's own, which then takes its place.
fn default_guard_with(kind: &str, exceptions: &Value) -> Value {
    let mut guards = outrider_policy::default_guard_specs().map(|spec| json!(spec)).to_vec();
    guards.retain(|guard| guard.get(kind).is_some());
    guards.iter_mut().for_each(|guard| guard["exceptions"] = exceptions.clone());
    json!({ "guards": guards })
}

#[cfg(test)]
mod tests {
    use outrider_policy::{Destination, Host, Meters, Plan, Policy, RequestLine, Scope, Target, compile};

    use super::*;

    fn pasted(record: &Record, finding: Finding, wrap: impl Fn(Value) -> Value) -> Plan {
        let yaml = remedy(record, &finding, Timestamp::now()).yaml.unwrap();
        let spec = wrap(serde_saphyr::from_str(&yaml).unwrap());
        let policy = Policy::parse(Scope::Namespaced, None, "p", &spec, Target::Cluster).unwrap();
        compile(vec![policy], Vec::new(), None).unwrap().plan(Timestamp::now().into()).unwrap()
    }

    fn request() -> Record {
        let (host, method, path) = (Some("a.example.com".into()), Some("GET".into()), Some("/x/[1]*".into()));
        Record { host, port: Some(443), method, path, ..Record::default() }
    }

    #[test]
    fn the_findings_of_an_exchanges_records_are_explained_together_and_once() {
        let finding = |rule: &str| vec![Finding { rule: rule.into(), ..Finding::default() }];
        let sent = Record { id: "a".into(), verdict: Verdict::Block, open: true, findings: finding("x"), ..request() };
        let last = Record { open: false, continues: true, status: Some(200), findings: finding("y"), ..sent.clone() };
        let mut found = None;
        assert_eq!([sent.clone(), sent, last].map(|record| consider(&mut found, record, "a")), [true, true, false]);
        let found = found.unwrap();
        assert_eq!((found.findings, found.status), ([finding("x"), finding("y")].concat(), Some(200)));
    }

    #[test]
    fn a_streams_denial_is_found_behind_its_earlier_records() {
        let mut found = None;
        let records = [("a", Verdict::Allow), ("b", Verdict::Block), ("a", Verdict::Warn), ("a", Verdict::Block)];
        let reads_on =
            records.map(|(id, verdict)| consider(&mut found, Record { id: id.into(), verdict, ..request() }, "a"));
        assert_eq!((reads_on, found.unwrap().verdict), ([true, true, true, false], Verdict::Block));
    }

    #[test]
    fn the_suggested_rule_allows_that_request_and_no_other() {
        let finding = Finding { check: "egress".into(), rule: "default-deny".into(), ..Finding::default() };
        let plan = pasted(&request(), finding, |rules| json!({"egress": {"defaultAction": "Deny", "rules": rules}}));
        let to = Destination { host: Host::parse("a.example.com").unwrap(), port: 443 };
        let allowed = |(method, target)| {
            let line = RequestLine { scheme: "https", method, target };
            plan.egress.request(&to, line, &Meters::default(), Timestamp::now().into()).denial().is_none()
        };
        assert_eq!([("GET", "/x/[1]*"), ("PUT", "/x/[1]*"), ("GET", "/x/1y")].map(allowed), [true, false, false]);
    }

    #[test]
    fn an_exception_to_a_default_guard_keeps_the_other_defaults() {
        let text = b"twenty bytes or more of text";
        let (check, policy, fingerprint) = ("credentials".into(), "default".into(), outrider_policy::fingerprint(text));
        let plan = pasted(
            &request(),
            Finding { check, policy, rule: "jwt".into(), fingerprint, ..Finding::default() },
            |spec| spec,
        );
        let host = Host::parse("a.example.com").unwrap();
        assert_eq!(plan.guards.len(), 4);
        assert!(plan.guards[0].excepts("jwt", Some(&host), text));
        assert!(!plan.guards[0].excepts("jwt", Some(&host), b"some other twenty bytes"));
    }
}
