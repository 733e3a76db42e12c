//! With no cluster: policies, secrets, modules and pins come from files, and follow their changes.

use std::time::Duration;

use outrider_audit::Kind;
use outrider_runtime::{PinFile, offline};

use super::*;

const TOKENIZE: &str = "{guards: [{name: own, secrets: {secretRefs: [{name: billing}]}, action: Tokenize}]}";

async fn rewritten(runtime: &Runtime, text: &str) -> Option<Vec<u8>> {
    runtime.engine().scan_text(None, text.as_bytes()).await.rewritten
}

#[tokio::test]
async fn an_edit_takes_effect_and_a_bad_one_keeps_the_running_policy() {
    let folder = Folder::new();
    let runtime = folder.proxy("{}", &[]).await;
    let mut changes = runtime.changes();
    assert_eq!(call(&runtime, "read", json!({})).await.report.verdict, Verdict::Allow);

    folder.write("policy.yaml", policy(DENY_TOOLS));
    changes.changed().await.unwrap();
    assert_eq!(call(&runtime, "read", json!({})).await.report.verdict, Verdict::Block);

    let running = digest(&runtime);
    folder.write("policy.yaml", policy("{tools: {defaultAction: Alow}}"));
    eventually("the refusal", || runtime.metrics().contains("outrider_policy_stale 1")).await;
    std::fs::remove_file(folder.path("policy.yaml")).unwrap();
    eventually("the second", || runtime.metrics().contains(r#"loads_total{result="refused"} 2"#)).await;
    assert_eq!(digest(&runtime), running);

    folder.write("policy.yaml", policy("{}"));
    eventually("the repair", || runtime.metrics().contains("outrider_policy_stale 0")).await;
    assert_ne!(digest(&runtime), running);
    stop(runtime).await;
    let told: Vec<_> =
        folder.records().into_iter().filter(|r| r.kind == Kind::Policy).filter_map(|r| r.message).collect();
    assert!(told.len() == 4 && told[1].contains("policy.yaml:4: spec.tools.defaultAction"), "{told:?}");
}

#[tokio::test]
async fn what_is_wrong_at_the_start_is_named() {
    let folder = Folder::new();
    folder.write("typo.yaml", policy("{mood: Audit}"));
    folder.write("module.yaml", policy("{guards: [{name: mine, wasm: {module: 'file://gone.wasm'}, action: Block}]}"));
    for (file, cause) in [("absent.yaml", "absent.yaml"), ("typo.yaml", "typo.yaml:4"), ("module.yaml", "gone.wasm")] {
        let started = folder.start(Role::Proxy, &[format!("--policy={}", folder.path(file).display())]).await;
        assert!(started.err().unwrap().to_string().contains(cause));
        assert!(offline::engine(&[folder.path(file)], None).err().unwrap().to_string().contains(cause));
    }
    assert!(offline::engine(&[], Some(&folder.path("nowhere"))).err().unwrap().to_string().contains("nowhere"));
}

#[tokio::test]
async fn a_rotated_secret_is_guarded_and_placeholders_outlast_a_restart() {
    let folder = Folder::new();
    folder.write("secrets/billing/key", secret(1) + "\n");
    let runtime = folder.proxy(TOKENIZE, &[]).await;
    assert!(rewritten(&runtime, &secret(1)).await.is_some() && rewritten(&runtime, &secret(2)).await.is_none());

    let mut changes = runtime.changes();
    folder.write("secrets/billing/key", secret(2));
    changes.changed().await.unwrap();
    let placeholder = rewritten(&runtime, &secret(2)).await.unwrap();
    stop(runtime).await;
    assert_eq!(rewritten(&folder.proxy(TOKENIZE, &[]).await, &secret(2)).await.unwrap(), placeholder);

    let other = Folder::new();
    other.write("secrets/billing/key", secret(2));
    assert_ne!(rewritten(&other.proxy(TOKENIZE, &[]).await, &secret(2)).await.unwrap(), placeholder);
}

#[tokio::test]
async fn an_override_ends_by_itself_and_both_ends_are_audited() {
    let folder = Folder::new();
    let runtime = folder.proxy("{}", &[]).await;
    let expiry = jiff::Timestamp::now() + Duration::from_secs(6);
    let spec = format!("{{mode: Lockdown, reason: drill, expiresAt: '{expiry}'}}");
    let locked = policy(&spec).replace("GuardPolicy", "GuardOverride");
    folder.write("policy.yaml", locked);
    let told = || folder.records().into_iter().filter_map(|record| record.message).collect::<Vec<_>>();
    eventually("the lockdown's end", || told().last().is_some_and(|last| last == "policy in force")).await;
    assert!(runtime.engine().plan().lockdown.is_none() && folder.records().last().unwrap().time >= expiry);
    assert!(told().iter().any(|message| message.starts_with("lockdown") && message.ends_with("drill")), "{:?}", told());
}

#[tokio::test]
async fn a_module_beside_the_policy_runs_and_a_corrupt_one_does_not_replace_it() {
    let folder = Folder::new();
    folder.write("guard.wasm", injection_module());
    let runtime = folder
        .proxy("{guards: [{name: mine, wasm: {module: 'file://guard.wasm', timeout: 10s}, action: Block}]}", &[])
        .await;
    folder.write("guard.wasm", "not a module");
    eventually("the refusal", || runtime.metrics().contains("outrider_policy_stale 1")).await;
    assert_eq!(
        (verdict(&runtime, INJECTION).await, verdict(&runtime, b"hello").await),
        (Verdict::Block, Verdict::Allow)
    );
}

#[tokio::test]
async fn with_no_operator_ask_denies_and_says_why() {
    let folder = Folder::new();
    assert!(refusal(&call(&folder.proxy(ASK, &[]).await, "write", json!({})).await).contains("no Outrider operator"));
}

#[tokio::test]
async fn a_pin_outlives_the_process_and_moves_only_when_a_person_accepts() {
    let folder = Folder::new();
    let first = folder.proxy(PINNED, &[]).await;
    assert!(is_listed(&first, "Reads a file.").await);
    stop(first).await;

    let (runtime, pins) = (folder.proxy(PINNED, &[]).await, PinFile::new(&folder.path("state")));
    assert!(pins.accept("stdio:files", "read").unwrap_err().to_string().contains("no change waiting"));
    for _ in 0..2 {
        assert!(!is_listed(&runtime, "Reads two files.").await && is_listed(&runtime, "Reads a file.").await);
    }
    let changed = pins.list().unwrap()["stdio:files"]["read"].changed.clone().unwrap();
    assert!(changed.definition.contains(r#""description":"Reads two files.""#));
    pins.accept("stdio:files", "read").unwrap();
    assert!(is_listed(&runtime, "Reads two files.").await && !is_listed(&runtime, "Reads a file.").await);

    folder.write("state/pins.json", "{ damaged");
    assert!(!is_listed(&runtime, "Reads three files.").await);
}
