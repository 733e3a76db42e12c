//! In a pod: bundles, modules, approvals, pins and checkpoints, with an operator that comes and goes.

use outrider_audit::{Checkpoint, Options, Verifier};
use outrider_control::route;
use outrider_wasm::Module;

use super::*;

const WASM: &str =
    "{guards: [{name: mine, wasm: {module: 'builtin://prompt-injection', timeout: 10s}, action: Block}]}";

async fn pod(spec: &str, flags: &[&str]) -> (Folder, MockOperator, Runtime) {
    let (folder, operator) = (Folder::new(), MockOperator::start().await);
    operator.deliver(&bundle(&policy(spec), ""));
    let runtime = folder.sidecar(&operator, flags).await;
    (folder, operator, runtime)
}

async fn refused_for(operator: &MockOperator, cause: &str) -> Value {
    operator
        .posted(route::REPORT, |report| report["refused"]["reason"].as_str().is_some_and(|why| why.contains(cause)))
        .await
}

#[tokio::test]
async fn a_sidecar_follows_deliveries_across_an_outage_with_the_token_of_the_moment() {
    let (folder, operator, runtime) = pod("{}", &[]).await;
    let first = digest(&runtime);
    operator.posted(route::REPORT, |report| report["digest"] == first).await;

    operator.state.event.send_replace(Value::Null);
    eventually("the watch ends", || runtime.metrics().contains("outrider_operator_connected 0")).await;
    assert_eq!(call(&runtime, "read", json!({})).await.report.verdict, Verdict::Allow);

    folder.write("token", "second");
    let second = operator.deliver(&bundle(&policy(DENY_TOOLS), ""));
    operator.posted(route::REPORT, |report| report["digest"] == second).await;
    assert_eq!(call(&runtime, "read", json!({})).await.report.verdict, Verdict::Block);
    let posts = operator.state.posts.lock();
    assert_eq!([&posts[0].1, &posts.last().unwrap().1], ["Bearer first", "Bearer second"]);
}

#[tokio::test]
async fn a_bundle_that_needs_an_unknown_feature_is_refused_and_reported() {
    let (_folder, operator, runtime) = pod(DENY_TOOLS, &[]).await;
    let (running, mut newer) = (digest(&runtime), bundle(&policy("{}"), ""));
    newer.features.insert("telepathy".into());
    operator.deliver(&newer);
    let report = refused_for(&operator, "telepathy").await;
    assert_eq!([&report["digest"], &report["refused"]["digest"]], [&running, &newer.digest]);
    assert_eq!(digest(&runtime), running);

    operator.deliver(&bundle(&policy(DENY_TOOLS), ""));
    let cleared =
        |later: &Value| later["refused"].is_null() && later["changedAt"].as_u64() > report["changedAt"].as_u64();
    assert_eq!(operator.posted(route::REPORT, cleared).await["digest"], running);
}

#[tokio::test]
async fn a_pod_starts_only_with_its_module_and_restarts_with_no_operator() {
    let (folder, operator, module) = (Folder::new(), MockOperator::start().await, injection_module());
    let named = Module::new(&module, usize::MAX).unwrap().digest().to_owned();
    operator.deliver(&bundle(&policy(WASM), &named));
    let mut starting = Box::pin(folder.sidecar(&operator, &[]));
    let without_it = async {
        assert!(refused_for(&operator, "not fetched yet").await["digest"].is_null());
        operator.state.modules.lock().insert(named.clone(), [&module[..], b"\0\x02\x01x"].concat());
        refused_for(&operator, "digest").await;
    };
    tokio::select! {
        _ = &mut starting => panic!("started without its guard"),
        () = without_it => {}
    }
    operator.state.modules.lock().insert(named, module);
    let runtime = starting.await;
    assert_eq!(verdict(&runtime, INJECTION).await, Verdict::Block);
    stop(runtime).await;

    operator.state.event.send_replace(Value::Null);
    let runtime = folder.sidecar(&operator, &[]).await;
    assert_eq!(
        (verdict(&runtime, INJECTION).await, verdict(&runtime, b"hello").await),
        (Verdict::Block, Verdict::Allow)
    );
}

#[tokio::test]
async fn a_lockdown_does_not_wait_for_a_module() {
    let (_folder, operator, runtime) = pod("{}", &[]).await;
    let locked = WASM.replacen('{', "{mode: Lockdown, ", 1);
    operator.deliver(&bundle(&policy(&locked), &format!("sha256:{}", "0".repeat(64))));
    eventually("the lockdown", || runtime.engine().plan().lockdown.is_some()).await;
}

#[tokio::test]
async fn a_teams_module_that_will_not_load_does_not_hold_back_a_cluster_policy() {
    let (_folder, operator, runtime) = pod(ASK, &[]).await;
    let baseline = policy(DENY_TOOLS).replace("kind: ", "kind: Cluster");
    let absent = format!("sha256:{}", "0".repeat(64));
    let wanted = operator.deliver(&bundle(&format!("{baseline}---\n{}", policy(WASM)), &absent));
    let mixed = bundle(&format!("{baseline}---\n{}", policy(ASK)), "").digest;
    let report = operator.posted(route::REPORT, |report| report["digest"] == mixed).await;
    assert_eq!(report["refused"]["digest"], wanted);
    assert_eq!(call(&runtime, "read", json!({})).await.report.verdict, Verdict::Block);
}

#[tokio::test]
async fn an_answer_to_an_ask_is_applied_and_its_approver_audited() {
    let (folder, operator, runtime) = pod(ASK, &[]).await;
    operator.state.approval.send_replace(Some(json!({"outcome": "Approved", "approver": "ada", "reason": "OPS-7"})));
    assert_eq!(call(&runtime, "write", json!({"path": "/a"})).await.forward.len(), 1);
    operator.state.approval.send_replace(Some(json!({"outcome": "Denied", "approver": "bob", "reason": "not today"})));
    assert!(refusal(&call(&runtime, "write", json!({"path": "/b"})).await).contains("not today"));
    stop(runtime).await;

    let asked = operator.posted(route::APPROVALS, |_| true).await;
    assert_eq!([&asked["tool"], &asked["rule"], &asked["decision"]], ["write", "writes", &folder.records()[0].id]);
    let approvers: Vec<_> = folder.records().into_iter().filter_map(|record| record.approver).collect();
    assert_eq!(approvers, ["ada", "bob"]);
    let reasons: Vec<_> = folder.records().into_iter().filter_map(|record| record.approved_because).collect();
    assert_eq!(reasons, ["OPS-7"]);
}

#[tokio::test]
async fn an_unanswered_ask_denies_and_only_the_identical_retry_asks_under_its_key() {
    let (_folder, operator, runtime) = pod(&ASK.replace("rules", "approvalTimeout: 1s, rules"), &[]).await;
    assert!(refusal(&call(&runtime, "write", json!({"path": "/a"})).await).contains("agent-1 stays open"));
    operator.state.approval.send_replace(Some(json!({"outcome": "Approved", "approver": "ada"})));
    assert_eq!(call(&runtime, "write", json!({"path": "/a"})).await.forward.len(), 1);
    assert!(call(&runtime, "write", json!({"path": "/a"})).await.forward.is_empty());
    assert!(call(&runtime, "write", json!({"path": "/b"})).await.forward.is_empty());
    let posts = operator.state.posts.lock();
    let keys: Vec<_> = posts.iter().filter(|post| post.0 == route::APPROVALS).map(|post| &post.2["key"]).collect();
    assert!(keys.len() == 4 && keys[0] == keys[1] && keys[1] == keys[2] && keys[2] != keys[3], "{keys:?}");
}

#[tokio::test]
async fn pending_calls_are_limited_and_one_that_is_given_up_withdraws_its_request() {
    let (_folder, operator, runtime) = pod(ASK, &["--max-pending-approvals=1"]).await;
    let mut held = Box::pin(call(&runtime, "write", json!({"path": "/a"})));
    assert!(outrider_runtime::unless_awaiting_approval(held.as_mut()).await.is_none());
    tokio::select! {
        _ = &mut held => panic!("nobody has answered"),
        () = eventually("the request", || operator.approvals_open() == 1) => {}
    }
    assert!(runtime.metrics().contains("outrider_approvals_pending 1"));
    assert!(refusal(&call(&runtime, "write", json!({"path": "/b"})).await).contains("OUTRIDER_MAX_PENDING_APPROVALS"));
    drop(held);
    eventually("the withdrawal", || operator.approvals_open() == 0).await;
    assert!(runtime.metrics().contains("outrider_approvals_pending 0"));
}

#[tokio::test]
async fn with_the_operator_away_ask_denies_and_says_why() {
    let (_folder, operator, runtime) = pod(ASK, &[]).await;
    operator.state.event.send_replace(Value::Null);
    assert!(refusal(&call(&runtime, "write", json!({})).await).contains("nobody could be asked"));
}

#[tokio::test]
async fn pins_hold_while_the_operator_is_away_and_follow_it_when_it_is_back() {
    let (_folder, operator, runtime) = pod(PINNED, &[]).await;
    operator.state.event.send_replace(Value::Null);
    eventually("the watch ends", || runtime.metrics().contains("outrider_operator_connected 0")).await;
    assert!(is_listed(&runtime, "Reads a file.").await && !is_listed(&runtime, "Reads two files.").await);

    operator.state.event.send_replace(json!({}));
    let first = operator.posted(route::PINS, |_| true).await["sightings"][0].take();
    let pin = async |pin: &Value, marker: &str| {
        let marked = bundle(&policy(&PINNED.replace("pins", marker)), "");
        let event = json!({"pins": [pin], "bundle": {"digest": marked.digest, "bundle": marked}});
        operator.state.event.send_replace(event);
        eventually("the pins", || digest(&runtime) == marked.digest).await;
    };
    pin(&first, "first").await;
    assert!(is_listed(&runtime, "Reads a file.").await && !is_listed(&runtime, "Reads two files.").await);
    let shows_the_change = |sent: &Value| sent["sightings"][0]["definition"].to_string().contains("Reads two files.");
    let mut changed = operator.posted(route::PINS, shows_the_change).await;
    pin(&changed["sightings"][0].take(), "accepted").await;
    assert!(is_listed(&runtime, "Reads two files.").await && !is_listed(&runtime, "Reads a file.").await);
}

#[tokio::test]
async fn denials_are_summed_and_the_last_checkpoint_reaches_the_operator() {
    let (folder, operator, runtime) = pod(DENY_TOOLS, &[]).await;
    for _ in 0..50 {
        call(&runtime, "read", json!({})).await;
    }
    let denials = operator.posted(route::DENIALS, |_| true).await["denials"].take();
    assert_eq!(
        (denials.as_array().unwrap().len(), &denials[0]["repeats"], &denials[0]["tool"]),
        (1, &json!(49), &json!("read"))
    );
    stop(runtime).await;

    let kept = operator.posted(route::CHECKPOINTS, |checkpoint| checkpoint["sequence"] == 50).await;
    let checkpoints = Checkpoint::parse_all(kept["line"].as_str().unwrap()).unwrap();
    let mut verifier = Verifier::new(&checkpoints, Options::default()).unwrap();
    verifier.read("log", &std::fs::read(folder.path("state/audit.jsonl")).unwrap()[..]).unwrap();
    assert_eq!(verifier.finish().unwrap().unsigned, 0);
    assert_eq!(folder.records()[0].pod.as_deref(), Some("team/agent"));
}

#[tokio::test]
async fn a_pods_secret_is_guarded_before_and_after_the_kubelet_rotates_it() {
    let (folder, operator) = (Folder::new(), MockOperator::start().await);
    let project = |version: u32| {
        folder.write(&format!("secrets/db/..{version}/password"), secret(version));
        std::os::unix::fs::symlink(format!("..{version}"), folder.path("secrets/db/..next")).unwrap();
        std::fs::rename(folder.path("secrets/db/..next"), folder.path("secrets/db/..data")).unwrap();
    };
    project(1);
    std::os::unix::fs::symlink("..data/password", folder.path("secrets/db/password")).unwrap();
    folder.write("secrets/not-the-pods/key", secret(3));
    let spec = "{guards: [{name: own, secrets: {fromPod: true, secretRefs: [{name: later}]}, action: Block}]}";
    operator.deliver(&bundle(&policy(spec), ""));
    let runtime = folder.sidecar(&operator, &["--pod-secrets=db"]).await;
    operator
        .posted(route::REPORT, |report| report["warnings"][0].as_str().is_some_and(|text| text.contains("later")))
        .await;

    let mut changes = runtime.changes();
    project(2);
    changes.changed().await.unwrap();
    for (number, expected) in [(1, Verdict::Block), (2, Verdict::Block), (3, Verdict::Allow)] {
        assert_eq!(verdict(&runtime, secret(number).as_bytes()).await, expected);
    }
}
