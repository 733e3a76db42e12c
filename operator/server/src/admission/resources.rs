//! Admission of Outrider's own kinds.
//!
//! The checks of content run in the mutating phase as well, since that comes before the schema's, whose complaints
//! offer no fix. They run again in the validating phase, after every other webhook has had its turn.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use outrider_api::{AUTHOR_ANNOTATION, ApprovalPhase, MAX_APPROVAL_SECONDS, ToolApproval, ToolApprovalSpec};
use outrider_policy::{MAX_NEW_AUTOMATA_BYTES, OverrideMode, Policy, Scope, Target};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admitted, Request, Verdict, is_agent};
use crate::Operator;
use crate::desired::status::whole_seconds;
use crate::observe::parse_override;
use crate::pod::{Refusal, list, text};

/// A day, and some slack for the clock of whoever wrote the time.
const MAX_AUDIT: SignedDuration = SignedDuration::from_mins(24 * 60 + 5);

/// Records who did it.
pub fn mutate(request: &Request, now: Timestamp) -> Verdict {
    let (mut object, old, user) = (request.object.clone(), &request.old_object, json!(request.user()));
    let spec_changed = object["spec"] != old["spec"];
    check_content(request, now)?;
    match request.kind.kind.as_str() {
        "GuardOverride" | "ClusterGuardOverride" => {
            let author = if spec_changed { &user } else { &old["metadata"]["annotations"][AUTHOR_ANNOTATION] };
            if author.is_string() && object["metadata"].is_object() {
                object["metadata"]["annotations"][AUTHOR_ANNOTATION] = author.clone();
            }
        }
        "ToolApproval" if spec_changed && object["spec"]["answer"].is_object() => {
            object["spec"]["answer"]["by"] = user;
            object["spec"]["answer"]["at"] = json!(whole_seconds(now));
        }
        "ToolPin" if spec_changed && object["spec"].is_object() => object["spec"]["acceptedBy"] = user,
        _ => {}
    }
    Ok(Admitted { changed: Some(object), warnings: Vec::new() })
}

/// The operator's own writes never come here.
pub async fn validate(operator: &Operator, request: &Request) -> Verdict {
    let (kind, user) = (request.kind.kind.as_str(), request.user());
    let own = format!("system:serviceaccount:{}:", request.namespace);
    let asked = user.strip_prefix(&own).is_some_and(|name| request.old_object["spec"]["pod"]["serviceAccount"] == name);
    if asked || is_agent(operator, user) {
        return Err(Refusal(format!("{user} is the account of a guarded pod, and may not change a {kind}")));
    }
    if request.operation == "DELETE" {
        return Ok(Admitted::default());
    }
    let spec_changed = request.object["spec"] != request.old_object["spec"];
    match (kind, request.sub_resource.as_str()) {
        ("GuardPolicy" | "ClusterGuardPolicy", "status") => {
            // The operator pulls the pinned references and the last good spec's modules that it finds there.
            let last_good = serde_json::from_str(text(&request.object["status"]["lastGood"]["spec"]));
            let specs = [&request.object["spec"], &last_good.unwrap_or_default()];
            return may_pull(operator, request, &specs).await.map(|()| Admitted::default());
        }
        (_, "status") => return Err(Refusal(format!("only the operator writes the status of a {kind}"))),
        ("GuardReport" | "AuditCheckpoint", _) if spec_changed => {
            return Err(Refusal(format!("only the operator writes a {kind}")));
        }
        _ => {}
    }
    let Content { warnings, policy } = check_content(request, Timestamp::now())?;
    if let Some((policy, footprint)) = policy {
        super::fit::check(operator, &policy, footprint)?;
        // Whoever can edit the policy chooses where its Secrets may go, so each edit needs the right to read them.
        for secret in policy.spec.secret_names() {
            may_read(operator, request, &request.namespace, secret).await?;
        }
    }
    if matches!(kind, "GuardPolicy" | "ClusterGuardPolicy") && spec_changed {
        may_pull(operator, request, &[&request.object["spec"]]).await?;
    }
    Ok(Admitted { changed: None, warnings })
}

#[derive(Default)]
struct Content {
    warnings: Vec<String>,
    /// With its footprint, if there was one to compile.
    policy: Option<(Policy, usize)>,
}

/// A spec that has not changed passes, so that a stored object can always be relabelled or deleted.
fn check_content(request: &Request, now: Timestamp) -> Result<Content, Refusal> {
    let (object, old) = (&request.object, &request.old_object);
    for field in object.as_object().into_iter().flatten().map(|(field, _)| field.as_str()) {
        if !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field) && old[field].is_null() {
            let spelt_like_spec = field.to_lowercase().starts_with("sp");
            let fix = if spelt_like_spec { "did you mean \"spec\"?" } else { "should it be indented under spec?" };
            return Err(Refusal(format!("{field}: unknown field {field:?}; {fix}")));
        }
    }
    match request.kind.kind.as_str() {
        _ if !old.is_null() && object["spec"] == old["spec"] => {}
        "GuardPolicy" | "ClusterGuardPolicy" if only_locks_down(request) => {}
        "GuardPolicy" | "ClusterGuardPolicy" => {
            let (policy, footprint) = policy(request)?;
            let warnings = policy.warnings().iter().map(ToString::to_string).collect();
            return Ok(Content { warnings, policy: Some((policy, footprint)) });
        }
        "GuardOverride" | "ClusterGuardOverride" => {
            return Ok(Content { warnings: check_override(request, now)?, policy: None });
        }
        "ToolApproval" => check_answer(object, old, now)?,
        "ToolPin" if !old.is_null() && ["server", "tool"].iter().any(|key| object["spec"][key] != old["spec"][key]) => {
            return Err(Refusal("spec.server and spec.tool cannot change; delete the pin instead".into()));
        }
        _ => {}
    }
    Ok(Content::default())
}

fn scope(request: &Request) -> (Scope, Option<&str>) {
    match request.kind.kind.starts_with("Cluster") {
        true => (Scope::Cluster, None),
        false => (Scope::Namespaced, Some(&request.namespace)),
    }
}

fn policy(request: &Request) -> Result<(Policy, usize), Refusal> {
    let (scope, namespace) = scope(request);
    // Compiling can take seconds, and a Lockdown must find a free worker meanwhile.
    let (spec, most) = (&request.object["spec"], Some(MAX_NEW_AUTOMATA_BYTES));
    let parse = || Policy::parse_and_measure(scope, namespace, &request.name, spec, Target::Cluster, most);
    tokio::task::block_in_place(parse).map_err(|problems| Refusal(problems.to_string()))
}

/// Whether an edit only sets the mode to Lockdown, and so has nothing new to compile.
fn only_locks_down(request: &Request) -> bool {
    let mut old = request.old_object["spec"].as_object().cloned().unwrap_or_default();
    old.insert("mode".into(), "Lockdown".into());
    request.object["spec"].as_object() == Some(&old)
}

fn check_override(request: &Request, now: Timestamp) -> Result<Vec<String>, Refusal> {
    let (scope, namespace) = scope(request);
    let (parsed, end) = parse_override(scope, namespace, &request.name, &request.object["spec"]).map_err(Refusal)?;
    if end <= now && request.old_object.is_null() {
        return Err(Refusal(format!("spec.expiresAt: {end} has passed; it is now {}", whole_seconds(now).0)));
    }
    let long = parsed.spec.mode == OverrideMode::Audit && now.duration_until(end) > MAX_AUDIT;
    if long && scope == Scope::Namespaced {
        let remedy = "to record verdicts for longer, give the policy `mode: Audit`";
        return Err(Refusal(format!("spec.expiresAt: a GuardOverride's Audit lasts a day at most; {remedy}")));
    }
    Ok(Vec::from_iter(long.then(|| format!("this override stops enforcement until {end}, more than a day from now"))))
}

fn check_answer(object: &Value, old: &Value, now: Timestamp) -> Result<(), Refusal> {
    let Ok(old) = ToolApproval::deserialize(old) else {
        return Err(Refusal("only the operator creates a ToolApproval".into()));
    };
    let mut spec = ToolApprovalSpec::deserialize(&object["spec"]).map_err(|error| Refusal(format!("spec: {error}")))?;
    let answer = std::mem::replace(&mut spec.answer, old.spec.answer.clone());
    let problem = match (&old.spec.answer, answer) {
        _ if spec != old.spec => "only spec.answer can change".to_owned(),
        (Some(given), _) => format!("it was already answered by {}", given.by.as_deref().unwrap_or("someone")),
        (None, None) => return Ok(()),
        _ if old.phase(now) != ApprovalPhase::Pending => format!("it expired at {}", old.ends_at()),
        (None, Some(answer)) => match answer.for_seconds {
            Some(seconds) if !(1..=MAX_APPROVAL_SECONDS).contains(&seconds) => {
                format!("spec.answer.forSeconds: must be from 1 to {MAX_APPROVAL_SECONDS}")
            }
            None if answer.any_arguments => "spec.answer.anyArguments: needs forSeconds".to_owned(),
            _ => return Ok(()),
        },
    };
    Err(Refusal(problem))
}

/// Pull Secrets are in the operator's namespace, and the operator lends nobody its own right to read them.
async fn may_pull(operator: &Operator, request: &Request, specs: &[&Value]) -> Result<(), Refusal> {
    let namespace = &operator.args.namespace;
    for secret in pull_secrets(specs) {
        may_read(operator, request, namespace, secret).await.map_err(|Refusal(problem)| {
            Refusal(format!("{problem}; a pullSecret needs a Role with `get` on it in the namespace {namespace}"))
        })?;
    }
    Ok(())
}

fn pull_secrets<'a>(specs: &[&'a Value]) -> BTreeSet<&'a str> {
    let guards = specs.iter().flat_map(|&spec| list(&spec["guards"]));
    guards.filter_map(|guard| guard["wasm"]["pullSecret"].as_str()).collect()
}

async fn may_read(operator: &Operator, request: &Request, namespace: &str, secret: &str) -> Result<(), Refusal> {
    let attributes = ResourceAttributes {
        namespace: Some(namespace.into()),
        verb: Some("get".into()),
        resource: Some("secrets".into()),
        name: Some(secret.into()),
        ..Default::default()
    };
    match request.user_may(operator, attributes).await {
        Ok(true) => Ok(()),
        Ok(false) => {
            Err(Refusal(format!("the policy names the Secret {secret}, which {} may not read", request.user())))
        }
        Err(error) => Err(Refusal(format!("cannot check who may read the Secret {secret}: {error}"))),
    }
}
