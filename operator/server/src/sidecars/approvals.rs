//! Holds a sidecar's question until a person answers its `ToolApproval`.
//!
//! All state is in the objects, so either replica can serve a retry, and the API server's check of versions makes
//! sure that an approval for one use is spent once.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use axum::Json;
use axum::extract::State;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, Patch, Preconditions};
use kube::runtime::events::EventType;
use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;
use outrider_api::{ApprovalPhase, ToolApproval, ToolApprovalSpec};
use outrider_control::display::{one_line, spell_out};
use outrider_control::{
    Action, ApprovalReply, ApprovalRequest, MAX_ACTIONS, MAX_ARGUMENTS_BYTES, MAX_WAIT_SECONDS, Outcome,
};
use serde_json::json;
use tokio::time::Instant;

use super::countdown::Countdown;
use super::{Caller, Failure, Sidecar, require};
use crate::Operator;
use crate::desired::status::whole_seconds;
use crate::observe::within;
use crate::text::{clip, fingerprint, slug};

/// An approval keeps its place at least this long, which bounds how fast a pod can make new ones.
const LEAST_LIFE: SignedDuration = SignedDuration::from_secs(2);

/// What to do next about a question.
#[derive(Debug, PartialEq)]
enum Step {
    Reply(ApprovalReply),
    /// Reply so, if this version of the object can be marked as used.
    Spend(ApprovalReply, Option<String>),
    Wait(String),
    Create(String),
    /// Delete this version of an approval that nobody waits for, to make room.
    Evict(String, Option<String>),
}

pub(super) async fn ask(
    State(operator): State<Arc<Operator>>,
    Caller(sidecar): Caller,
    headers: http::HeaderMap,
    Json(request): Json<ApprovalRequest>,
) -> Result<Json<ApprovalReply>, Failure> {
    require((1..=128).contains(&request.key.len()), "key must have 1 to 128 bytes")?;
    let started = SystemTime::now();
    let question = question(&operator, &sidecar, &request);
    let reply = operator.stopping.run_until_cancelled(answer(&operator, &sidecar, question, &request)).await;
    let reply = reply.ok_or_else(|| Failure(StatusCode::SERVICE_UNAVAILABLE, "this replica is stopping".into()))??;
    operator.trace("approval", SpanKind::Server, Some(&headers), started, || {
        [
            KeyValue::new(outrider_telemetry::attribute::DECISION_ID, one_line(&request.decision, 128)),
            KeyValue::new("outrider.approval.outcome", format!("{:?}", reply.outcome)),
        ]
    });
    Ok(Json(reply))
}

fn question(operator: &Operator, sidecar: &Sidecar, request: &ApprovalRequest) -> ToolApprovalSpec {
    let pod = sidecar.pod().id.clone();
    let call =
        call_id(operator, &[&pod.uid, &request.key, &request.server, &request.tool, &request.policy, &request.rule]);
    let life = SignedDuration::from_secs(operator.args.settings.approval_ttl_seconds.into());
    let (arguments, truncated) = shown_arguments(request);
    ToolApprovalSpec {
        pod,
        server: spell_out(clip(&request.server, 300)),
        tool: spell_out(clip(&request.tool, 300)),
        arguments,
        truncated,
        actions: request.actions.iter().take(MAX_ACTIONS + 1).map(shown_action).collect(),
        held_because: request.held_because.as_deref().map(|reason| spell_out(clip(reason, 600))),
        policy: one_line(&request.policy, 400),
        rule: one_line(&request.rule, 300),
        call,
        decision: one_line(&request.decision, 128),
        expires_at: whole_seconds(Timestamp::now() + life),
        answer: None,
    }
}

/// Keyed, or a reader of the object could test guesses at a masked value.
fn call_id(operator: &Operator, parts: &[&str]) -> String {
    data_encoding::HEXLOWER.encode(hmac::sign(&operator.authority.seal_key, fingerprint(parts).as_bytes()).as_ref())
}

fn shown_action(Action { kind, target }: &Action) -> String {
    spell_out(format!("{} {}", clip(kind, 32), clip(target, 600)).trim_end())
}

/// A sidecar may be older than the operator, so neither its spelling nor its word on cuts is relied on.
fn shown_arguments(request: &ApprovalRequest) -> (String, bool) {
    let spelt = spell_out(&request.arguments);
    let ends_early = spelt.len() > MAX_ARGUMENTS_BYTES || spelt.ends_with(" more bytes)");
    (clip(&spelt, MAX_ARGUMENTS_BYTES).to_owned(), request.truncated || ends_early)
}

async fn answer(
    operator: &Arc<Operator>,
    sidecar: &Sidecar,
    question: ToolApprovalSpec,
    ApprovalRequest { waiting, wait_seconds, .. }: &ApprovalRequest,
) -> Result<ApprovalReply, Failure> {
    let deadline = Instant::now() + Duration::from_secs(MAX_WAIT_SECONDS.min(*wait_seconds).into());
    let (namespace, store) = (sidecar.pod().namespace.clone(), &operator.stores.approvals);
    let api = Api::<ToolApproval>::namespaced(operator.client.clone(), &namespace);
    let (mut changes, mut waiting_on) = (store.subscribe(), None);
    let mut countdown = Countdown::new(operator.clone(), &namespace, *wait_seconds);
    let limit = operator.args.settings.max_pending_approvals;
    let is_awaited = |ToolApprovalSpec { pod, server, tool, policy, rule, call, .. }: &ToolApprovalSpec| {
        waiting.iter().take(limit).any(|key| *call == call_id(operator, &[&pod.uid, key, server, tool, policy, rule]))
    };
    loop {
        let creating = sidecar.creating.lock().await;
        changes.mark_unchanged();
        let step = {
            let all = store.snapshot();
            let own = within(&all, &namespace).map(|a| &a.0).filter(|a| a.spec.pod.uid == question.pod.uid);
            next_step(
                &question,
                &own.collect::<Vec<_>>(),
                waiting_on.as_deref(),
                (limit, &is_awaited),
                Timestamp::now(),
            )
        };
        match step {
            Step::Reply(reply) => return Ok(reply),
            Step::Spend(reply, version) => {
                let status = json!({"phase": ApprovalPhase::Used, "usedAt": whole_seconds(Timestamp::now())});
                let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
                match operator
                    .metrics
                    .wrote("ToolApproval", api.patch_status(&reply.name, &Default::default(), &patch).await)
                {
                    Ok(_) => return Ok(reply),
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Step::Evict(name, resource_version) => {
                let preconditions = Some(Preconditions { resource_version, uid: None });
                let deleted = api.delete(&name, &DeleteParams { preconditions, ..Default::default() }).await;
                match operator.metrics.wrote("ToolApproval", deleted) {
                    Ok(_) => {}
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Step::Create(name) => {
                create(operator, sidecar, &api, &name, &question).await?;
                let key = (namespace.clone(), name);
                let cached = changes.wait_for(|all| all.as_ref().is_some_and(|all| all.contains_key(&key)));
                if tokio::time::timeout(Duration::from_secs(10), cached).await.is_err() {
                    return Err(Failure(StatusCode::SERVICE_UNAVAILABLE, "the watch of approvals is behind".into()));
                }
                continue;
            }
            Step::Wait(name) if Instant::now() >= deadline => {
                return Ok(ApprovalReply { name, outcome: Outcome::Pending, ..Default::default() });
            }
            Step::Wait(name) => waiting_on = Some(name),
        }
        drop(creating);
        if let Some(name) = &waiting_on {
            countdown.show_on(name).await;
        }
        // Expiry changes no object, so look again each second.
        let _ = tokio::time::timeout(Duration::from_secs(1), changes.changed()).await;
    }
}

async fn create(
    operator: &Operator,
    sidecar: &Sidecar,
    api: &Api<ToolApproval>,
    name: &str,
    question: &ToolApprovalSpec,
) -> Result<(), Failure> {
    let mut approval = ToolApproval::new(name, question.clone());
    let (pod, uid) = (question.pod.name.clone(), question.pod.uid.clone());
    let owner = OwnerReference { api_version: "v1".into(), kind: "Pod".into(), name: pod, uid, ..Default::default() };
    approval.metadata.owner_references = Some(vec![owner]);
    match operator.metrics.wrote("ToolApproval", api.create(&Default::default(), &approval).await) {
        Ok(created) => {
            let message = format!("ToolApproval {name} waits for an answer, by rule {}", question.rule);
            sidecar.event(operator, EventType::Normal, "ApprovalRequested", &message);
            if let Some(chat) = &operator.chat {
                chat.announce(created);
            }
            Ok(())
        }
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Decides from the approvals of the asking pod.
fn next_step(
    question: &ToolApprovalSpec,
    own: &[&ToolApproval],
    waiting_on: Option<&str>,
    (max_pending, is_awaited): (usize, &dyn Fn(&ToolApprovalSpec) -> bool),
    now: Timestamp,
) -> Step {
    let reply = |approval: &ToolApproval, outcome| {
        let answer = approval.spec.answer.as_ref();
        let (approver, reason) = (answer.and_then(|a| a.by.clone()), answer.and_then(|a| a.reason.clone()));
        ApprovalReply { name: approval.name_any(), outcome, approver, reason }
    };
    let refuse = |reason| Step::Reply(ApprovalReply { reason: Some(reason), ..Default::default() });
    let covers = |spec: &ToolApprovalSpec| {
        let alike = [&spec.server, &spec.tool, &spec.policy, &spec.rule]
            == [&question.server, &question.tool, &question.policy, &question.rule];
        spec.call == question.call || (alike && spec.answer.as_ref().is_some_and(|answer| answer.any_arguments))
    };
    let open = |phase| own.iter().find(|a| covers(&a.spec) && now < a.ends_at() && a.phase(now) == phase);
    if let Some(denied) = open(ApprovalPhase::Denied) {
        return Step::Reply(reply(denied, Outcome::Denied));
    }
    if let Some(approved) = open(ApprovalPhase::Approved) {
        return match approved.spec.answer.as_ref().and_then(|answer| answer.for_seconds) {
            Some(_) => Step::Reply(reply(approved, Outcome::Approved)),
            None => Step::Spend(reply(approved, Outcome::Approved), approved.resource_version()),
        };
    }
    if let Some(pending) = open(ApprovalPhase::Pending) {
        return Step::Wait(pending.name_any());
    }
    match waiting_on.map(|name| (name, own.iter().find(|approval| approval.name_any() == name))) {
        Some((name, None)) => return refuse(format!("the ToolApproval {name} was deleted")),
        Some((_, Some(ended))) if ended.phase(now) != ApprovalPhase::Used => {
            return Step::Reply(reply(ended, Outcome::Expired));
        }
        // An identical call spent it, so this one needs its own.
        _ => {}
    }
    let pending = own.iter().filter(|approval| approval.phase(now) == ApprovalPhase::Pending);
    if pending.clone().count() >= max_pending {
        let is_old =
            |approval: &ToolApproval| approval.creation_timestamp().is_some_and(|made| made.0 + LEAST_LIFE <= now);
        let abandoned = pending.filter(|approval| is_old(approval) && !is_awaited(&approval.spec));
        return match abandoned.min_by_key(|approval| approval.creation_timestamp()) {
            Some(oldest) => Step::Evict(oldest.name_any(), oldest.resource_version()),
            None => refuse(format!("the pod has {max_pending} approvals pending (approvals.maxPendingPerPod)")),
        };
    }
    // Both replicas arrive at the same name, so a call has one object.
    let subject = slug(if question.tool.is_empty() { &question.server } else { &question.tool });
    let mut names = (1..).map(|attempt| format!("{subject}-{}-{attempt}", clip(&question.call, 10)));
    Step::Create(names.find(|name| own.iter().all(|approval| approval.name_any() != *name)).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn spec(call: &str, answer: Value) -> ToolApprovalSpec {
        serde_json::from_value(json!({
            "pod": {"name": "p", "uid": "u", "serviceAccount": "s"}, "server": "files", "tool": "write_file",
            "arguments": "{}", "policy": "p", "rule": "writes", "call": call, "decision": "d",
            "expiresAt": "2030-01-01T00:15:00Z", "answer": answer,
        }))
        .unwrap()
    }

    /// What a question about `call` gets at `minute`, when the call "a" has this answer.
    fn step(call: &str, answer: Value, minute: u8) -> String {
        let known = ToolApproval::new("write-file-a-1", spec("a", answer));
        let now = format!("2030-01-01T00:{minute:02}:00Z").parse().unwrap();
        match next_step(&spec(call, Value::Null), &[&known], None, (16, &|_| true), now) {
            Step::Reply(reply) => format!("{:?}", reply.outcome),
            Step::Spend(..) => "spend".into(),
            Step::Wait(_) => "wait".into(),
            Step::Create(name) | Step::Evict(name, _) => name,
        }
    }

    #[test]
    fn arguments_are_spelt_out_and_marked_as_cut_whichever_sidecar_sent_them() {
        let shown = |arguments: &str, truncated| {
            shown_arguments(&ApprovalRequest { arguments: arguments.into(), truncated, ..Default::default() })
        };
        assert_eq!(shown("[\"a\u{202e}\u{200b}\"]", false), (r#"["a\u202e\u200b"]"#.into(), false));
        assert!(shown("{}", true).1 && shown(r#"{"content":"aaa... (4000 more bytes)"#, false).1);
    }

    #[test]
    fn an_answer_covers_the_exact_call_until_it_ends() {
        let timed = json!({"verdict": "Approve", "forSeconds": 1800, "at": "2030-01-01T00:00:00Z"});
        let broad = json!({"verdict": "Approve", "forSeconds": 60, "anyArguments": true, "at": "2030-01-01T00:01:00Z"});
        for (call, answer, minute, expected) in [
            ("a", Value::Null, 1, "wait"),
            ("a", Value::Null, 15, "write-file-a-2"),
            ("a", json!({"verdict": "Approve"}), 1, "spend"),
            ("a", json!({"verdict": "Approve"}), 15, "write-file-a-2"),
            ("b", json!({"verdict": "Approve"}), 1, "write-file-b-1"),
            ("a", json!({"verdict": "Deny"}), 1, "Denied"),
            ("a", timed.clone(), 29, "Approved"),
            ("a", timed.clone(), 30, "write-file-a-2"),
            ("b", timed, 1, "write-file-b-1"),
            ("b", broad.clone(), 1, "Approved"),
            ("b", broad, 2, "write-file-b-1"),
        ] {
            assert_eq!(step(call, answer.clone(), minute), expected, "{call} {answer} at {minute}");
        }
    }

    #[test]
    fn a_waiting_call_ends_when_its_object_expires_or_is_deleted() {
        let (question, later) = (spec("a", Value::Null), "2030-01-01T01:00:00Z".parse().unwrap());
        let known = ToolApproval::new("x", question.clone());
        let outcome = |own: &[&ToolApproval]| match next_step(&question, own, Some("x"), (16, &|_| true), later) {
            Step::Reply(reply) => reply.outcome,
            other => panic!("{other:?}"),
        };
        assert_eq!([outcome(&[&known]), outcome(&[])], [Outcome::Expired, Outcome::Refused]);
    }

    #[test]
    fn a_pod_at_its_limit_is_refused_a_new_question_by_name_and_may_repeat_an_open_one() {
        let known = ToolApproval::new("x", spec("a", Value::Null));
        let now = "2030-01-01T00:01:00Z".parse().unwrap();
        let ask = |call, limit| next_step(&spec(call, Value::Null), &[&known], None, (limit, &|_| true), now);
        let reason = Some("the pod has 1 approvals pending (approvals.maxPendingPerPod)".to_owned());
        assert_eq!(ask("b", 1), Step::Reply(ApprovalReply { outcome: Outcome::Refused, reason, ..Default::default() }));
        assert_eq!([ask("a", 1), ask("b", 2)], [Step::Wait("x".into()), Step::Create("write-file-b-1".into())]);
    }

    #[test]
    fn at_the_limit_the_oldest_approval_that_nobody_waits_for_gives_way() {
        let made = |call, second| {
            let mut approval = ToolApproval::new(call, spec(call, Value::Null));
            approval.metadata.creation_timestamp =
                serde_json::from_value(json!(format!("2030-01-01T00:00:{second}Z"))).ok();
            approval
        };
        let own = [made("awaited", 10), made("later", 30), made("abandoned", 20)];
        let ask = |second| {
            let now = format!("2030-01-01T00:00:{second}Z").parse().unwrap();
            next_step(&spec("new", Value::Null), &own.each_ref(), None, (3, &|spec| spec.call == "awaited"), now)
        };
        assert_eq!(ask(59), Step::Evict("abandoned".into(), None));
        assert!(matches!(ask(21), Step::Reply(ApprovalReply { outcome: Outcome::Refused, .. })));
    }
}
