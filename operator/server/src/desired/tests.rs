//! Observed objects in, bundles and statuses out.

use outrider_api::{GuardReport, GuardReportSpec, PodRef, PolicyStatus, latest_entries};
use outrider_control::Report;
use outrider_policy::Bundle;
use serde_json::{Value, from_value, json};

use super::status::{groups, policy_status, rollouts, whole_seconds};
use super::*;
use crate::observe::Lock;
use crate::sidecars::Sent;

fn now() -> Timestamp {
    "2030-01-01T00:00:00.5Z".parse().unwrap()
}

fn object(
    namespace: Option<&str>,
    name: &str,
    generation: i64,
    spec: Value,
    status: Value,
) -> kube::api::DynamicObject {
    let metadata = json!({"namespace": namespace, "name": name, "uid": name, "generation": generation});
    from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

fn policy(name: &str, generation: i64, spec: Value, status: Value) -> Arc<PolicyObject> {
    Arc::new(PolicyObject::read(object(Some("red"), name, generation, spec, status)))
}

fn lockdown() -> Arc<OverrideObject> {
    let spec = json!({"mode": "Lockdown", "expiresAt": "2030-01-01T01:00:00Z", "reason": "drill"});
    Arc::new(OverrideObject::read(object(Some("red"), "drill", 1, spec, Value::Null)))
}

/// The pods `running` and `new` in the namespace `red`, and `elsewhere` in `blue`.
fn observed(policies: Vec<Arc<PolicyObject>>) -> Observed {
    let pods = [("red", "running", true), ("red", "new", false), ("blue", "elsewhere", true)];
    let pods = pods.map(|(namespace, name, started)| {
        let id = PodRef { name: name.into(), uid: name.into(), ..Default::default() };
        let pod = GuardedPod { namespace: namespace.into(), id, started, ..Default::default() };
        ((namespace.to_owned(), name.to_owned()), Arc::new(pod))
    });
    let namespaces = ["red", "blue"].map(|name| ((String::new(), name.to_owned()), Arc::default()));
    Observed { pods: Arc::new(pods.into()), namespaces: Arc::new(namespaces.into()), policies, ..Default::default() }
}

fn afresh(observed: &Observed) -> Desired {
    reconcile(observed, &Desired::default(), now())
}

/// What the pod's watch carries, read as a sidecar reads it.
fn bundle(desired: &Desired, pod: &str) -> Option<Bundle> {
    let event: WatchEvent = serde_json::from_slice(&desired.pods[pod].assignment.line).unwrap();
    event.bundle.map(|delivery| Bundle::from_json(delivery.bundle.get()).unwrap())
}

fn status(desired: &Desired, name: &str) -> PolicyStatus {
    policy_status(&desired.policies[name], &Default::default(), now())
}

fn guards(desired: &Desired, pod: &str) -> Option<Vec<String>> {
    let policies = bundle(desired, pod)?.policies;
    Some(
        policies
            .into_iter()
            .flat_map(|policy| policy.spec.guards.clone().unwrap_or_default())
            .map(|guard| guard.name)
            .collect(),
    )
}

fn with_wasm(guard: &str, module: &str) -> Value {
    let native = json!({"name": "keys", "credentials": {}, "action": "Block"});
    json!({"guards": [native, {"name": guard, "wasm": {"module": module}, "action": "Block"}]})
}

/// The status of generation 1 of `with_wasm("house", "builtin://old")`, once its module was in force.
fn had_a_module() -> Value {
    let module = json!({"guard": "house", "module": "builtin://old", "digest": "sha256:old"});
    json!({"observedGeneration": 1, "digest": "sha256:1", "modules": [module]})
}

#[test]
fn a_namespaces_objects_reach_only_its_pods_and_a_clusters_reach_all() {
    let baseline = Arc::new(PolicyObject::read(object(None, "baseline", 1, json!({}), Value::Null)));
    let policies = vec![baseline, policy("team", 1, json!({}), Value::Null)];
    let desired = afresh(&Observed { overrides: vec![lockdown()], ..observed(policies) });
    let counts = |pod| bundle(&desired, pod).map(|bundle| (bundle.policies.len(), bundle.overrides.len()));
    assert_eq!([counts("running"), counts("elsewhere")], [Some((2, 1)), Some((1, 0))]);
}

#[test]
fn alike_pods_share_a_bundle_which_is_compiled_again_only_when_it_changes() {
    let first = afresh(&observed(vec![policy("p", 1, json!({}), Value::Null)]));
    let second = reconcile(&observed(vec![policy("p", 2, json!({"mode": "Audit"}), Value::Null)]), &first, now());
    let shared = |a: &Placement, b: &Placement| Arc::ptr_eq(&a.assignment, &b.assignment);
    assert!(shared(&first.pods["running"], &first.pods["new"]));
    assert!(shared(&first.pods["elsewhere"], &second.pods["elsewhere"]));
    assert_ne!(first.pods["running"].assignment.digest, second.pods["running"].assignment.digest);
}

#[test]
fn an_override_leaves_the_bundle_when_it_ends() {
    let observed = Observed { overrides: vec![lockdown()], ..observed(vec![]) };
    let during = afresh(&observed);
    let after = reconcile(&observed, &during, during.valid_until.unwrap());
    assert_eq!((bundle(&after, "running").unwrap().overrides.len(), after.valid_until), (0, None));
}

#[test]
fn until_its_first_module_arrives_new_pods_wait_and_running_ones_get_the_rest() {
    let desired = afresh(&observed(vec![policy("p", 1, with_wasm("house", "builtin://new"), Value::Null)]));
    assert_eq!((guards(&desired, "new"), guards(&desired, "running")), (None, Some(vec!["keys".into()])));
    assert_eq!(status(&desired, "p").conditions[0].reason, "ModulePending");
}

#[test]
fn a_lockdown_starts_no_pod_that_waits_for_a_module() {
    let waiting = observed(vec![policy("p", 1, with_wasm("house", "builtin://new"), Value::Null)]);
    let desired = afresh(&Observed { overrides: vec![lockdown()], ..waiting });
    assert!(bundle(&desired, "new").is_none());
    assert_eq!(bundle(&desired, "running").unwrap().overrides.len(), 1);
}

#[test]
fn a_restarted_operator_delivers_the_module_in_force_before_it_has_fetched_it_again() {
    let desired = afresh(&observed(vec![policy("p", 1, with_wasm("house", "builtin://old"), had_a_module())]));
    assert_eq!(bundle(&desired, "running").unwrap().policies[0].modules["house"], "sha256:old");
    assert!(matches!(desired.module("running", "sha256:old"), Some(None)));
    assert!(desired.module("elsewhere", "sha256:old").is_none());
}

#[test]
fn while_a_new_module_is_unusable_the_last_good_one_stays_even_across_a_restart() {
    let before = afresh(&observed(vec![policy("p", 1, with_wasm("house", "builtin://old"), had_a_module())]));
    for (guard, new_pods_start) in [("house", true), ("renamed", false)] {
        let edited = |status| observed(vec![policy("p", 2, with_wasm(guard, "builtin://new"), status)]);
        let after = reconcile(&edited(had_a_module()), &before, now());
        let restarted = afresh(&edited(json!(status(&after, "p"))));
        for desired in [after, restarted] {
            assert_eq!(bundle(&desired, "running").unwrap().policies[0].modules["house"], "sha256:old");
            assert_eq!(bundle(&desired, "new").is_some(), new_pods_start);
        }
    }
}

#[test]
fn a_policy_that_was_in_force_and_can_no_longer_be_read_holds_its_pods_but_not_a_lockdown() {
    let unreadable = |status| vec![policy("p", 1, json!({"fromTheFuture": 1}), status)];
    let desired = afresh(&observed(unreadable(json!({"observedGeneration": 1, "digest": "sha256:1"}))));
    assert!(bundle(&desired, "running").is_none() && bundle(&desired, "elsewhere").is_some());
    let written = json!(status(&desired, "p"));
    assert!(bundle(&afresh(&observed(unreadable(written.clone()))), "running").is_none());
    let locked = afresh(&Observed { overrides: vec![lockdown()], ..observed(unreadable(written)) });
    assert_eq!(bundle(&locked, "running").unwrap().policies[0].spec.mode, Mode::Lockdown);
}

#[test]
fn a_policy_that_never_was_in_force_holds_nobody() {
    let desired = afresh(&observed(vec![policy("p", 1, json!({"fromTheFuture": 1}), Value::Null)]));
    assert_eq!(bundle(&desired, "new").unwrap().policies, []);
}

#[test]
fn a_status_counts_reports_names_pods_that_lack_a_secret_and_reads_back_equal() {
    let spec = json!({"guards": [{"name": "s", "secrets": {"secretRefs": [{"name": "billing"}]}, "action": "Block"}]});
    let desired = afresh(&observed(vec![policy("p", 1, spec, Value::Null)]));
    let current = Report { digest: desired.pods["running"].assignment.digest.clone(), ..Default::default() };
    let reports = HashMap::from([("running".to_owned(), current), ("new".to_owned(), Report::default())]);
    let groups = groups(&desired, &reports, &[String::new()]).remove("red").unwrap();
    let report = GuardReport::new(
        "replica",
        GuardReportSpec { updated_at: whole_seconds(now()), groups, specs: [].into(), records_not_kept: None },
    );
    let status = policy_status(&desired.policies["p"], &rollouts(&desired, &latest_entries([&report]))["p"], now());
    assert_eq!((status.pods.selected, status.pods.current), (2, 1));
    assert_eq!(status.needs_restart, ["new", "running"]);
    assert_eq!(from_value::<PolicyStatus>(json!(status)).unwrap(), status);
}

#[test]
fn the_report_of_a_large_namespace_fits_in_an_object_even_if_every_sidecar_complains() {
    let pods = (0..3000).map(|number| {
        let id = PodRef { uid: format!("{number:036}"), ..Default::default() };
        (("red".to_owned(), id.uid.clone()), Arc::new(GuardedPod { namespace: "red".into(), id, ..Default::default() }))
    });
    let desired = afresh(&Observed { pods: Arc::new(pods.collect()), ..observed(vec![]) });
    let text = "x".repeat(300);
    let report = json!({"digest": "d".repeat(71), "refused": {"reason": text}, "warnings": [text, text, text, text]});
    let reports = desired.pods.keys().map(|uid| (uid.clone(), from_value(report.clone()).unwrap())).collect();
    let groups = groups(&desired, &reports, &[String::new()]).remove("red").unwrap();
    assert_eq!(groups[0].pods.iter().filter(|pod| pod.refused.is_some()).count(), 3000);
    assert!(json!(groups).to_string().len() < 1 << 20);
}

#[test]
fn policies_too_large_for_a_sidecar_lock_their_pods_down_and_say_so() {
    let spec = json!({"podSelector": {"matchExpressions": [{"key": "x".repeat(500_000), "operator": "DoesNotExist"}]}});
    let policies = (0..9).map(|number| policy(&format!("p{number}"), 1, spec.clone(), Value::Null));
    let desired = afresh(&observed(policies.collect()));
    let modes = |pod| bundle(&desired, pod).unwrap().policies.iter().map(|p| p.spec.mode).collect::<Vec<_>>();
    assert_eq!([modes("running"), modes("elsewhere")], [vec![Mode::Lockdown], vec![]]);
    let status = policy_status(&desired.policies["p0"], &rollouts(&desired, &HashMap::new())["p0"], now());
    let rolled_out = &status.conditions[1];
    assert!(rolled_out.reason == "Refused" && rolled_out.message.contains("over the limit"), "{rolled_out:?}");
}

#[test]
fn only_a_label_that_a_selector_of_the_pods_namespace_or_cluster_minds_tells_pods_apart() {
    let selecting = |key: &str| json!({"podSelector": {"matchLabels": {key: "yes"}}});
    let baseline = Arc::new(PolicyObject::read(object(None, "baseline", 1, selecting("tier"), Value::Null)));
    let mut spec = json!({"mode": "Audit", "expiresAt": "2030-01-01T01:00:00Z", "reason": "drill"});
    json_patch::merge(&mut spec, &selecting("relaxed"));
    let overrides = vec![Arc::new(OverrideObject::read(object(Some("red"), "drill", 1, spec, Value::Null)))];
    let policies = vec![baseline, policy("team", 1, selecting("app"), Value::Null)];
    let desired = afresh(&Observed { overrides, ..observed(policies) });
    for (namespace, label, expected) in [
        ("red", "app", Some("GuardPolicy/team")),
        ("red", "relaxed", Some("GuardOverride/drill")),
        ("blue", "tier", Some("ClusterGuardPolicy/baseline")),
        ("red", "completed", None),
        ("blue", "app", None),
    ] {
        let (without, with) = (Labels::new(), Labels::from([(label.into(), "yes".into())]));
        for (old, new) in [(&without, &with), (&with, &without)] {
            assert_eq!(desired.tells_apart(namespace, &Labels::new(), old, new).as_deref(), expected, "{label}");
        }
    }
}

fn drill(mode: &str, end: &str) -> kube::api::DynamicObject {
    object(Some("red"), "drill", 1, json!({"mode": mode, "expiresAt": end, "reason": "drill"}), Value::Null)
}

fn orders_of(locks: impl IntoIterator<Item = Option<Lock>>) -> lockdown::Orders {
    let (locks, observed): (Vec<_>, _) = (locks.into_iter().flatten().map(Arc::new).collect(), observed(vec![]));
    lockdown::orders(&locks, &observed.namespaces, &observed.pods, now())
}

#[test]
fn a_lockdown_is_ordered_from_the_mode_and_the_selectors_alone() {
    let unreadable = |spec| Lock::of_policy(object(Some("red"), "p", 1, spec, Value::Null));
    let elsewhere = json!({"mode": "Lockdown", "podSelector": {"matchLabels": {"app": "other"}}});
    for (lock, pods) in [
        (Lock::of_override(drill("Lockdown", "2030-01-01T01:00:00Z")), 2),
        (Lock::of_override(drill("Lockdown", "2029-01-01T01:00:00Z")), 0),
        (Lock::of_override(drill("Audit", "2030-01-01T01:00:00Z")), 0),
        (unreadable(json!({"mode": "Lockdown", "fromTheFuture": 1})), 2),
        (unreadable(json!({"fromTheFuture": 1})), 0),
        (unreadable(elsewhere), 0),
    ] {
        assert_eq!(orders_of([lock.clone()]).len(), pods, "{lock:?}");
    }
}

#[test]
fn a_stand_in_needs_no_feature_never_opens_and_starts_no_pod() {
    let orders = orders_of([Lock::of_override(drill("Lockdown", "2030-01-01T01:00:00Z"))]);
    let event = |pod: &str| serde_json::from_slice::<WatchEvent>(&orders[pod].line).unwrap();
    assert!(event("new").lockdown.is_some() && event("new").bundle.is_none());
    let stand_in = Bundle::from_json(event("running").bundle.unwrap().bundle.get()).unwrap();
    assert!(stand_in.features.is_empty());
    let ruling = |time: &str| stand_in.plan(time.parse::<Timestamp>().unwrap().into()).unwrap().lockdown.unwrap();
    assert_eq!(&*ruling("2030-01-01T00:30:00Z").origin.policy, "GuardOverride/red/drill");
    assert_eq!(&*ruling("2031-01-01T00:00:00Z").origin.rule, "lockdown");
}

#[test]
fn a_locked_pod_gets_only_a_bundle_that_keeps_it_locked_and_only_once_it_has_confirmed() {
    let before = afresh(&observed(vec![]));
    let after = afresh(&Observed { overrides: vec![lockdown()], ..observed(vec![]) });
    let (stale, fresh) = (&before.pods["running"], &after.pods["running"]);
    let orders = orders_of([Lock::of_override(drill("Lockdown", "2030-01-01T01:00:00Z"))]);
    let order = &*orders["running"];
    let stand_in = serde_json::from_slice::<WatchEvent>(&order.line).unwrap().bundle.unwrap();
    let (open, locked) = (Report::default(), Report { digest: Some(stand_in.digest), ..Default::default() });
    let mut sent = Sent::default();
    for (step, (placement, order, report, expected)) in [
        (stale, None, &open, vec![&stale.pins_line, &stale.assignment.line]),
        (stale, Some(order), &open, vec![&order.line]),
        (stale, Some(order), &locked, vec![]),
        (fresh, Some(order), &open, vec![]),
        (fresh, Some(order), &locked, vec![&fresh.assignment.line]),
        (fresh, Some(order), &open, vec![&order.line]),
        (stale, None, &locked, vec![&stale.assignment.line]),
    ]
    .into_iter()
    .enumerate()
    {
        let lines: Vec<_> = std::iter::from_fn(|| sent.next(placement, order, Some(report))).collect();
        assert_eq!(Vec::from_iter(&lines), expected, "step {step}");
    }
}

#[test]
fn a_lockdown_is_rolled_out_on_a_locked_pod_that_refuses_its_policy() {
    let desired =
        afresh(&Observed { overrides: vec![lockdown()], ..observed(vec![policy("p", 1, json!({}), Value::Null)]) });
    let report = json!({"digest": "lockdown:GuardOverride/red/drill", "refused": {"reason": "too new"}});
    let reports = HashMap::from([("running".to_owned(), from_value(report).unwrap())]);
    let groups = groups(&desired, &reports, &[String::new()]).remove("red").unwrap();
    assert_eq!(groups[0].pods[0].locked.as_deref(), Some("GuardOverride/red/drill"));
    let report = GuardReport::new(
        "replica",
        GuardReportSpec { updated_at: whole_seconds(now()), groups, specs: [].into(), records_not_kept: None },
    );
    let rollouts = rollouts(&desired, &latest_entries([&report]));
    assert_eq!([rollouts["drill"].counts.current, rollouts["p"].counts.current], [1, 0]);
}

#[test]
fn a_token_service_opens_only_for_a_pod_with_that_platforms_signs() {
    use outrider_policy::WorkloadIdentity::{Aks, Eks, Gke};
    let token =
        |audience| json!([{"name": "t", "projected": {"sources": [{"serviceAccountToken": {"audience": audience}}]}}]);
    let claims_gke = json!({"iam.gke.io/gke-metadata-server-enabled": "true"});
    let bound = json!({"aadpodidbinding": "reader"});
    for (node, labels, volumes, expected) in [
        ("plain", json!({}), token("pods.eks.amazonaws.com"), vec![Eks]),
        ("gke", json!({}), json!([]), vec![Gke]),
        ("aks", bound.clone(), json!([]), vec![Aks]),
        ("plain", json!({}), token("sts.amazonaws.com"), vec![]),
        ("plain", claims_gke.clone(), json!([]), vec![]),
        ("plain", bound, json!([]), vec![]),
        ("aks", json!({"azure.workload.identity/use": "true"}), json!([]), vec![]),
    ] {
        let spec = json!({"nodeName": node, "volumes": volumes, "initContainers": [{"name": "outrider"}]});
        let mut pod = object(Some("red"), "agent", 1, spec, Value::Null);
        pod.metadata.labels = from_value(labels).unwrap();
        pod.metadata.labels.get_or_insert_default().insert("outrider.dev/guarded".into(), "transparent".into());
        let gke = NodeFacts::read(from_value(json!({"metadata": {"labels": claims_gke}})).unwrap()).unwrap();
        let observed = Observed {
            pods: Arc::new([(("red".into(), "agent".into()), Arc::new(GuardedPod::read(pod).unwrap()))].into()),
            nodes: Arc::new([((String::new(), "gke".into()), Arc::new(gke))].into()),
            nmi_nodes: ["aks".into()].into(),
            ..observed(vec![])
        };
        assert_eq!(bundle(&afresh(&observed), "agent").unwrap().cluster.unwrap().workload_identities, expected);
    }
}
