//! A Secret's new value is guarded from the moment that it can be read, and its old ones stay guarded.

use super::*;

const BY_POD: &str = "{guards: [{name: own, secrets: {fromPod: true}, action: Block}]}";
const BY_KEY: &str = "{guards: [{name: own, secrets: {secretRefs: [{name: db, keys: [password]}]}, action: Block}]}";

async fn is_guarded(runtime: &Runtime, value: &str) -> bool {
    verdict(runtime, value.as_bytes()).await == Verdict::Block
}

/// As the kubelet does it.
fn project(folder: &Folder, version: u32) {
    folder.write(&format!("secrets/db/..{version}/password"), secret(version));
    std::os::unix::fs::symlink(format!("..{version}"), folder.path("secrets/db/..next")).unwrap();
    std::fs::rename(folder.path("secrets/db/..next"), folder.path("secrets/db/..data")).unwrap();
}

#[tokio::test]
async fn with_no_cluster_each_value_is_guarded_at_once_and_after_later_rotations_and_removal() {
    for spec in [BY_POD, BY_KEY] {
        let folder = Folder::new();
        let runtime = folder.proxy(spec, &[]).await;
        for version in 1..=20 {
            folder.write("secrets/db/password", secret(version));
            assert!(is_guarded(&runtime, &secret(version)).await, "{version} under {spec}");
        }
        std::fs::remove_dir_all(folder.path("secrets/db")).unwrap();
        for version in 1..=21 {
            assert_eq!(is_guarded(&runtime, &secret(version)).await, version <= 20, "{version} under {spec}");
        }
    }
}

#[tokio::test]
async fn a_value_behind_a_link_is_guarded_at_once() {
    let folder = Folder::new();
    folder.write("elsewhere", secret(1));
    std::fs::create_dir_all(folder.path("secrets/db")).unwrap();
    std::os::unix::fs::symlink(folder.path("elsewhere"), folder.path("secrets/db/password")).unwrap();
    let runtime = folder.proxy(BY_KEY, &[]).await;
    for version in 2..=3 {
        folder.write("next", secret(version));
        std::fs::rename(folder.path("next"), folder.path("elsewhere")).unwrap();
        assert!(is_guarded(&runtime, &secret(version)).await, "{version}");
    }
}

#[tokio::test]
async fn a_pods_values_stay_guarded_with_no_request_between_rotations_and_across_a_restart() {
    let (folder, operator) = (Folder::new(), MockOperator::start().await);
    std::fs::create_dir(folder.path("history")).unwrap();
    let history = format!("--secret-history-dir={}", folder.path("history").display());
    project(&folder, 1);
    operator.deliver(&bundle(&policy(BY_POD), ""));
    let runtime = folder.sidecar(&operator, &["--pod-secrets=db", &history]).await;
    let mut changes = runtime.changes();
    for version in 2..=4 {
        project(&folder, version);
        changes.changed().await.unwrap();
    }
    project(&folder, 5);
    assert!(is_guarded(&runtime, &secret(5)).await);
    stop(runtime).await;

    project(&folder, 6);
    let runtime = folder.sidecar(&operator, &["--pod-secrets=db", &history]).await;
    for version in 1..=7 {
        assert_eq!(is_guarded(&runtime, &secret(version)).await, version <= 6, "{version}");
    }
}

#[tokio::test]
async fn past_the_bound_the_busiest_key_loses_its_oldest_values_but_never_its_first() {
    let (folder, large) = (Folder::new(), |version| secret(version).repeat(2000));
    folder.write("secrets/db/password", large(1));
    folder.write("secrets/db/token", secret(101));
    let runtime = folder.proxy(BY_POD, &[]).await;
    for version in 102..=103 {
        folder.write("secrets/db/token", secret(version));
        runtime.engine();
    }
    // Each has some 64 KiB, so four fit.
    for version in 2..=8 {
        folder.write("secrets/db/password", large(version));
        runtime.engine();
    }
    for (version, expected) in [(1, true), (2, false), (6, true), (7, true), (8, true)] {
        assert_eq!(is_guarded(&runtime, &large(version)).await, expected, "{version}");
    }
    assert!(is_guarded(&runtime, &secret(102)).await);
}
