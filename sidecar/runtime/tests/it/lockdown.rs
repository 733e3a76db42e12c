//! The lockdown switch: what turns it on, what may turn it off, and what it doesn't wait for.

use outrider_control::route;

use super::*;

const DRILL: &str = "GuardOverride/team/drill (Lockdown): a drill";

async fn pod(spec: &str) -> (Folder, MockOperator, Runtime) {
    let (folder, operator) = (Folder::new(), MockOperator::start().await);
    let first = bundle(&policy(spec), "");
    let event = json!({"reportToken": "spare", "bundle": {"digest": first.digest, "bundle": first}});
    operator.state.event.send_replace(event);
    let runtime = folder.sidecar(&operator, &[]).await;
    (folder, operator, runtime)
}

fn order(operator: &MockOperator) {
    let lockdown = json!({"by": "GuardOverride/team/drill", "reason": "a drill"});
    operator.state.event.send_replace(json!({"lockdown": lockdown, "bundle": {"digest": "unused", "bundle": {}}}));
}

/// The rule that denies a lookup, if one does.
fn denying_rule(runtime: &Runtime) -> Option<String> {
    let report = runtime.engine().dns_name("api.example.com");
    report.decisive().filter(|_| report.verdict == Verdict::Block).map(|finding| finding.rule.clone())
}

async fn until_denied_by(runtime: &Runtime, rule: Option<&str>) {
    eventually(rule.unwrap_or("traffic to pass"), || denying_rule(runtime).as_deref() == rule).await;
}

/// Policies are compiled on the blocking pool, whose only thread this test keeps busy.
#[test]
fn a_lockdown_overtakes_a_policy_that_is_compiling_and_is_not_ended_by_it() {
    let executor = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).enable_all().build().unwrap();
    executor.block_on(async {
        let (_folder, operator, runtime) = pod("{}").await;
        let (first, (finish, busy)) = (digest(&runtime), std::sync::mpsc::channel::<()>());
        tokio::task::spawn_blocking(move || busy.recv());
        let slow = bundle(&policy(DENY_TOOLS), "");
        let event = json!({"reportToken": "seen", "bundle": {"digest": slow.digest, "bundle": slow}});
        operator.state.event.send_replace(event);
        let token = runtime.state_dir().join("report.token");
        eventually("the delivery", || std::fs::read(&token).unwrap() == b"seen").await;

        order(&operator);
        assert_eq!(operator.posted(route::REPORT, |report| report["locked"] == DRILL).await["digest"], first);
        assert_eq!(denying_rule(&runtime).as_deref(), Some("lockdown"));
        drop(finish);
        assert_eq!(operator.posted(route::REPORT, |report| report["digest"] == slow.digest).await["locked"], DRILL);
        assert_eq!(denying_rule(&runtime).as_deref(), Some("lockdown"));

        operator.deliver(&slow);
        until_denied_by(&runtime, None).await;
    });
}

#[tokio::test]
async fn a_lockdown_in_a_bundle_that_is_refused_is_obeyed() {
    let (_folder, operator, runtime) = pod("{}").await;
    let mut newer = json!(bundle(&policy("{mode: Lockdown}"), ""));
    newer["policies"][0]["spec"]["telepathy"] = json!(true);
    operator.state.event.send_replace(json!({"bundle": {"digest": "newer", "bundle": newer}}));
    let report = operator.posted(route::REPORT, |report| report["refused"]["digest"] == "newer").await;
    assert!(report["locked"].as_str().unwrap().ends_with("/test"), "{report}");
    assert_eq!(denying_rule(&runtime).as_deref(), Some("lockdown"));
}

#[tokio::test]
async fn a_lockdown_outlasts_a_restart_with_no_operator_and_its_end_does_too() {
    let (folder, operator, runtime) = pod("{}").await;
    order(&operator);
    until_denied_by(&runtime, Some("lockdown")).await;
    stop(runtime).await;

    operator.state.event.send_replace(Value::Null);
    let runtime = folder.sidecar(&operator, &[]).await;
    assert_eq!(denying_rule(&runtime).as_deref(), Some("lockdown"));
    operator.deliver(&bundle(&policy("{}"), ""));
    until_denied_by(&runtime, None).await;
    stop(runtime).await;

    operator.state.event.send_replace(Value::Null);
    assert_eq!(denying_rule(&folder.sidecar(&operator, &[]).await), None);
}

#[tokio::test]
async fn an_ordered_lockdown_ends_with_its_override_though_the_operator_is_gone() {
    let (_folder, operator, runtime) = pod("{}").await;
    order(&operator);
    until_denied_by(&runtime, Some("lockdown")).await;
    let end = jiff::Timestamp::now() + std::time::Duration::from_secs(2);
    let spec = format!("{{mode: Lockdown, reason: a drill, expiresAt: '{end}'}}");
    let locked = operator.deliver(&bundle(&policy(&spec).replace("GuardPolicy", "GuardOverride"), ""));
    eventually("the bundle", || digest(&runtime) == locked).await;
    operator.state.event.send_replace(Value::Null);
    until_denied_by(&runtime, None).await;
    assert!(jiff::Timestamp::now() >= end);
}

#[tokio::test]
async fn a_locked_pod_still_keeps_secrets_out_of_its_records() {
    let (folder, operator, runtime) =
        pod("{guards: [{name: s, secrets: {secretRefs: [{name: db}]}, action: Block}]}").await;
    order(&operator);
    until_denied_by(&runtime, Some("lockdown")).await;
    folder.write("secrets/db/password", secret(1));
    runtime.record(&runtime.engine().dns_name(&format!("{}.example.com", secret(1))), &Timing::start());
    assert_eq!(denying_rule(&runtime).as_deref(), Some("lockdown"));
    stop(runtime).await;
    let log = std::fs::read_to_string(folder.path("state/audit.jsonl")).unwrap();
    assert!(log.contains(DRILL) && log.contains("db/password") && !log.contains(&secret(1)), "{log}");
}

#[tokio::test]
async fn a_restarted_sidecar_whose_identity_is_rejected_locks_itself_and_says_so_until_it_is_accepted() {
    let (folder, operator, runtime) = pod("{}").await;
    stop(runtime).await;
    *operator.state.rejected.lock() = Some("first".into());
    let runtime = folder.sidecar(&operator, &[]).await;
    let report = operator.posted(route::REPORT, |report| report["locked"].is_string()).await;
    assert!(report["locked"].as_str().unwrap().contains("service account"));
    assert_eq!(operator.state.posts.lock().last().unwrap().1, "Bearer spare");
    assert_eq!(denying_rule(&runtime).as_deref(), Some("identity-rejected"));

    folder.write("token", "renewed");
    until_denied_by(&runtime, None).await;
}

#[tokio::test]
async fn a_rejected_report_locks_a_sidecar_whose_watch_is_still_open() {
    let (_folder, operator, runtime) = pod("{}").await;
    *operator.state.rejected.lock() = Some("first".into());
    operator.deliver(&bundle(&policy(DENY_TOOLS), ""));
    until_denied_by(&runtime, Some("identity-rejected")).await;
}

#[tokio::test]
async fn an_operator_that_is_away_and_a_token_that_awaits_renewal_stop_nothing() {
    let (folder, operator, runtime) = pod("{}").await;
    operator.state.event.send_replace(Value::Null);
    eventually("the watch ends", || runtime.metrics().contains("outrider_operator_connected 0")).await;
    assert_eq!(denying_rule(&runtime), None);

    let expired = format!("head.{}.signature", data_encoding::BASE64URL_NOPAD.encode(br#"{"exp":1}"#));
    folder.write("token", &expired);
    *operator.state.rejected.lock() = Some(expired);
    operator.deliver(&bundle(&policy("{}"), ""));
    eventually("some attempts", || *operator.state.rejections.lock() >= 3).await;
    assert_eq!(denying_rule(&runtime), None);
}
