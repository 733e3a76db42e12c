//! Pods in, pods or refusals out. The cluster tests put the same kinds of case to a real API server.

use outrider_control::pod::{CAPTURE_LABEL, env, path};
use outrider_policy::brokered_placeholder;

use super::*;

const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

struct Site {
    sidecar: SidecarSettings,
    variables: SidecarVariables,
    key: hmac::Key,
    namespace: Labels,
    limits: NamespaceLimits,
    handler: &'static str,
    needs: Needs,
    host_paths: Vec<String>,
}

impl Site {
    fn new() -> Self {
        let size = json!({"resources": {"limits": {"cpu": "1"}}});
        let variables = json!({"small": {"OUTRIDER_THREADS": "1", "OUTRIDER_LOG": "warn", "OUTRIDER_CAPTURE": "x"}});
        let sidecar = json!({
            "image": "outrider:1", "pullPolicy": "Never", "imagePullSecrets": [{"name": "pull"}], "size": "small",
            "sizes": {"small": size},
        });
        let spec = json!({"brokeredCredentials": [
            {"env": "API_KEY", "secretKeyRef": {"name": "model", "key": "key"}, "hosts": ["model.example"]},
        ]});
        Self {
            sidecar: serde_json::from_value(sidecar).unwrap(),
            variables: serde_json::from_value(variables).unwrap(),
            key: hmac::Key::new(hmac::HMAC_SHA256, b"test"),
            namespace: Labels::new(),
            limits: NamespaceLimits::default(),
            handler: "",
            needs: Needs::of([&serde_json::from_value(spec).unwrap()]),
            host_paths: vec!["/models".into()],
        }
    }

    fn labelled(labels: &[(&str, &str)]) -> Self {
        Self { namespace: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(), ..Self::new() }
    }

    fn proxy_mode() -> Self {
        Self::labelled(&[(POD_SECURITY, "restricted"), (CAPTURE_LABEL, "proxy")])
    }

    fn context(&self) -> Context<'_> {
        Context {
            sidecar: &self.sidecar,
            sidecar_variables: &self.variables,
            allowed_host_paths: &self.host_paths,
            operator_url: "https://operator",
            operator_ca: "root",
            seal_key: &self.key,
            namespace_labels: &self.namespace,
            namespace_limits: &self.limits,
            runtime_handler: self.handler,
            autopilot: false,
            has_upstream_ca: false,
            needs: &self.needs,
        }
    }

    /// Both phases of admission.
    fn admit(&self, pod: &Value) -> Result<Injected, Refusal> {
        let injected = inject(pod, &self.context())?;
        check_new(&injected.pod, &self.context()).map(|()| injected)
    }
}

/// A pod with more fields in its spec and in its one container.
fn pod(spec: Value, container: Value) -> Value {
    let mut agent = json!({"name": "agent", "image": "agent"});
    json_patch::merge(&mut agent, &container);
    let metadata = json!({"namespace": "agents", "labels": {INJECT_LABEL: "true"}});
    let mut pod = json!({"metadata": metadata, "spec": {"serviceAccountName": "agent", "containers": [agent]}});
    json_patch::merge(&mut pod["spec"], &spec);
    pod
}

fn plain() -> Value {
    pod(json!({}), json!({}))
}

fn variable<'a>(container: &'a Value, name: &str) -> &'a str {
    named(&container["env"], name).map_or("unset", |variable| text(&variable["value"]))
}

fn mount_paths(container: &Value) -> Vec<&str> {
    list(&container["volumeMounts"]).iter().map(|mount| text(&mount["mountPath"])).collect()
}

#[test]
fn the_sidecar_starts_before_the_pods_own_init_containers_which_trust_it_too() {
    let pod = Site::new().admit(&pod(json!({"initContainers": [{"name": "setup"}]}), json!({}))).unwrap().pod;
    let [sidecar, setup] = list(&pod["spec"]["initContainers"]) else { panic!("{pod}") };
    assert_eq!((text(&sidecar["name"]), text(&sidecar["restartPolicy"])), (CONTAINER, "Always"));
    assert_eq!((variable(sidecar, "OUTRIDER_LOG"), variable(sidecar, env::CAPTURE)), ("warn", "transparent"));
    assert_eq!(variable(sidecar, "OUTRIDER_THREADS"), "1");
    for container in [setup, &pod["spec"]["containers"][0]] {
        assert_eq!(variable(container, "SSL_CERT_FILE"), path::CA_BUNDLE);
        assert!(mount_paths(container).contains(&"/etc/ssl/certs/ca-certificates.crt"));
        assert_eq!(container["securityContext"]["capabilities"]["drop"], json!(["NET_RAW"]));
    }
}

#[test]
fn injecting_twice_equals_injecting_once() {
    let java = json!({"env": [{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx1g"}]});
    for site in [Site::new(), Site::proxy_mode()] {
        for pod in [plain(), pod(json!({"initContainers": [{"name": "setup"}]}), java.clone())] {
            let once = site.admit(&pod).unwrap();
            let twice = site.admit(&once.pod).unwrap();
            assert_eq!((twice.pod, twice.warnings), (once.pod, once.warnings));
        }
    }
}

#[test]
fn a_container_that_a_later_webhook_puts_first_is_refused_until_it_is_covered() {
    let site = Site::new();
    let mut pod = site.admit(&plain()).unwrap().pod;
    list_mut(&mut pod["spec"], "initContainers").insert(0, json!({"name": "vault"}));
    assert!(check_new(&pod, &site.context()).is_err());
    let vault = &site.admit(&pod).unwrap().pod["spec"]["initContainers"][1];
    assert_eq!((text(&vault["name"]), variable(vault, "SSL_CERT_FILE")), ("vault", path::CA_BUNDLE));
}

#[test]
fn fields_from_a_newer_kubernetes_survive() {
    let novel = json!({"novel": {"depth": [1]}});
    let pod = Site::new().admit(&pod(novel.clone(), novel.clone())).unwrap().pod;
    assert_eq!([&pod["spec"]["novel"], &pod["spec"]["containers"][0]["novel"]], [&novel["novel"]; 2]);
}

#[test]
fn a_pod_that_an_older_replica_injected_passes_a_newer_one() {
    let (old, mut new) = (Site::new(), Site::new());
    new.sidecar.image = "outrider:2".into();
    let pod = old.admit(&plain()).unwrap().pod;
    assert_eq!(check_new(&pod, &new.context()), Ok(()));
    assert_eq!(new.admit(&pod).unwrap().pod["spec"]["initContainers"][0]["image"], "outrider:2");
}

#[test]
fn a_users_own_trust_settings_survive_with_a_warning() {
    let own = json!({
        "env": [{"name": "SSL_CERT_FILE", "value": "/own.pem"}, {"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx1g"}],
        "volumeMounts": [{"name": "roots", "mountPath": "/etc/ssl/certs/"}],
    });
    let Injected { pod, warnings } = Site::new().admit(&pod(json!({}), own)).unwrap();
    let agent = &pod["spec"]["containers"][0];
    assert_eq!(variable(agent, "SSL_CERT_FILE"), "/own.pem");
    assert_eq!(variable(agent, "JAVA_TOOL_OPTIONS"), format!("-Xmx1g -Djavax.net.ssl.trustStore={}", path::TRUSTSTORE));
    assert!(!mount_paths(agent).contains(&"/etc/ssl/certs/ca-certificates.crt"));
    assert!(matches!(&warnings[..], [a, b] if a.contains("/etc/ssl/certs/") && b.contains("SSL_CERT_FILE")));
}

#[test]
fn java_options_that_admission_cannot_see_are_not_shadowed() {
    let admit = |container| Site::new().admit(&pod(json!({}), container)).unwrap().pod["spec"]["containers"][0].take();
    let from_image = admit(json!({}));
    assert_eq!(variable(&from_image, "JAVA_TOOL_OPTIONS"), "unset");
    assert!(variable(&from_image, "_JAVA_OPTIONS").ends_with(path::TRUSTSTORE));
    assert_eq!(variable(&admit(json!({"args": ["-Djavax.net.ssl.trustStore=/own"]})), "_JAVA_OPTIONS"), "unset");
}

#[test]
fn only_the_sidecar_gets_a_brokered_secret_and_it_gets_the_pods_own_too() {
    let from = |name, secret| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": "key"}}});
    let own = json!({"env": [from("API_KEY", "model"), from("DB", "db")], "envFrom": [{"secretRef": {"name": "all"}}]});
    let pod = Site::new().admit(&pod(json!({}), own)).unwrap().pod;
    let (sidecar, agent) = (&pod["spec"]["initContainers"][0], &pod["spec"]["containers"][0]);
    assert_eq!(variable(agent, "API_KEY"), brokered_placeholder("API_KEY"));
    assert_eq!(variable(sidecar, env::POD_SECRETS), "all,db");
    let mounted: Vec<_> = mount_paths(sidecar).into_iter().filter_map(|at| at.strip_prefix(path::SECRETS)).collect();
    assert_eq!(mounted, ["/all", "/db", "/model"]);
}

#[test]
fn a_setting_that_can_hold_a_credential_is_kept_for_the_watch() {
    let mut site = Site::new();
    let sidecar = |site: &Site| site.admit(&plain()).unwrap().pod["spec"]["initContainers"][0].take();
    assert_eq!(variable(&sidecar(&site), env::SECRET_SETTINGS), "unset");
    let otel = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_RESOURCE_ATTRIBUTES"];
    for name in [env::AUDIT_WEBHOOK, env::AUDIT_WEBHOOK_AUTHORIZATION, env::UPSTREAM_PROXY].into_iter().chain(otel) {
        site.variables = serde_json::from_value(json!({"small": {name: "sesame", "OUTRIDER_LOG": "warn"}})).unwrap();
        assert!(!site.admit(&plain()).unwrap().pod.to_string().contains("sesame"), "{name}");
        assert_eq!(variable(&sidecar(&site), env::SECRET_SETTINGS), "small");
        assert_eq!(json!(site.variables.secret()), json!({"small": {name: "sesame"}}));
    }
}

#[test]
fn a_pod_that_cannot_be_captured_is_refused_with_both_remedies() {
    let mut asking = plain();
    asking["metadata"]["labels"][CAPTURE_LABEL] = json!("proxy");
    asking["metadata"]["labels"][GUARDED_LABEL] = json!("proxy");
    let copied = Site::proxy_mode().admit(&plain()).unwrap().pod;
    for level in ["baseline", "restricted"] {
        for pod in [&plain(), &asking, &copied] {
            let Refusal(message) = Site::labelled(&[(POD_SECURITY, level)]).admit(pod).unwrap_err();
            let remedies = ["nodeCapture.enabled=true", "enforce=privileged", "capture=proxy"];
            assert!(remedies.iter().all(|remedy| message.contains(remedy)), "{message}");
        }
    }
}

fn with_node_agent(labels: &[(&str, &str)]) -> Site {
    let mut site = Site::labelled(labels);
    site.sidecar.node_capture = true;
    site
}

#[test]
fn the_node_agent_captures_where_pod_security_or_the_namespace_asks() {
    for label in [(POD_SECURITY, "baseline"), (POD_SECURITY, "restricted"), (CAPTURE_LABEL, "node")] {
        let site = with_node_agent(&[label]);
        let Injected { pod: admitted, warnings } = site.admit(&plain()).unwrap();
        let (sidecar, agent) = (&admitted["spec"]["initContainers"][0], &admitted["spec"]["containers"][0]);
        assert_eq!((capture_of(&admitted), variable(sidecar, env::CAPTURE)), (Some(Capture::Node), "node"));
        assert_eq!(sidecar["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
        assert_eq!(agent["securityContext"]["capabilities"]["drop"], json!(["NET_RAW"]));
        assert_eq!((variable(agent, "HTTPS_PROXY"), warnings.len()), ("unset", 0));

        let sysctls = json!({"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_fwmark_accept"}]}});
        assert!(site.admit(&pod(sysctls, json!({}))).unwrap_err().0.contains("the mark"));
        assert!(Site::labelled(&[label]).admit(&plain()).unwrap_err().0.contains("nodeCapture.enabled=true"));
    }
    assert_eq!(capture_of(&with_node_agent(&[]).admit(&plain()).unwrap().pod), Some(Capture::Transparent));
}

#[test]
fn no_debug_container_starts_while_the_pod_waits_for_the_node_agent() {
    let site = with_node_agent(&[(POD_SECURITY, "baseline")]);
    let mut old = site.admit(&plain()).unwrap().pod;
    let mut debugged = old.clone();
    debugged["spec"]["ephemeralContainers"] = json!([{"name": "debugger"}]);
    let debugged = inject_ephemeral(&debugged, &old, &site.needs).pod;
    assert!(check_update(&debugged, &old, "alice", &site.context()).unwrap_err().0.contains("must wait"));
    old["status"] = json!({"initContainerStatuses": [{"name": CONTAINER, "started": true}]});
    assert!(check_update(&debugged, &old, "alice", &site.context()).is_err());
    old["status"]["containerStatuses"] = json!([{"name": "agent", "containerID": "containerd://1"}]);
    assert_eq!(check_update(&debugged, &old, "alice", &site.context()), Ok(()));
}

#[test]
fn only_the_namespaces_label_yields_a_pod_in_proxy_variable_mode() {
    let bypassable = Site::proxy_mode().admit(&plain()).unwrap().pod;
    let exempt = Site::labelled(&[(POD_SECURITY, "baseline"), (CAPTURE_LABEL, "transparent")]);
    for site in [Site::new(), Site::labelled(&[(POD_SECURITY, "privileged")]), exempt] {
        assert!(check_new(&bypassable, &site.context()).unwrap_err().0.contains("capture=proxy"));
        assert_eq!(capture_of(&site.admit(&bypassable).unwrap().pod), Some(Capture::Transparent));
    }
}

#[test]
fn a_namespace_that_asks_gets_proxy_variables_and_an_unprivileged_sidecar() {
    let Injected { pod, warnings } = Site::proxy_mode().admit(&plain()).unwrap();
    assert_eq!(pod["spec"]["initContainers"][0]["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
    assert_eq!(variable(&pod["spec"]["containers"][0], "https_proxy"), "http://127.0.0.1:17080");
    assert!(capture_of(&pod) == Some(Capture::Proxy) && warnings[0].contains("bypasses"));
}

#[test]
fn what_would_defeat_the_sidecar_is_refused_with_its_cause() {
    let in_spec = |spec| pod(spec, json!({}));
    let security = |context| pod(json!({}), json!({"securityContext": context}));
    let mounting = |name| pod(json!({}), json!({"volumeMounts": [{"name": name, "mountPath": "/v"}]}));
    let volume = |mut source: Value| {
        source["name"] = json!("v");
        pod(json!({"volumes": [source]}), json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}))
    };
    let token = json!({"serviceAccountToken": {"audience": "outrider.dev/operator"}});
    for (pod, cause) in [
        (in_spec(json!({"hostNetwork": true})), Some("hostNetwork")),
        (in_spec(json!({"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_fwmark_accept"}]}})), Some("the mark")),
        (in_spec(json!({"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_syncookies"}]}})), None),
        (in_spec(json!({"hostPID": true})), Some("hostPID")),
        (in_spec(json!({"shareProcessNamespace": true})), Some("shareProcessNamespace")),
        (in_spec(json!({"initContainers": [{"name": "istio-init"}]})), Some("service mesh")),
        (in_spec(json!({"initContainers": [{"name": "outrider"}]})), Some("not as Outrider made them")),
        (in_spec(json!({"volumes": [{"name": "outrider-state"}]})), Some("not as Outrider made them")),
        (in_spec(json!({"volumes": [{"name": "outrider-notes"}]})), None),
        (security(json!({"privileged": true})), Some("privileged")),
        (security(json!({"capabilities": {"add": ["cap_net_admin"]}})), Some("cap_net_admin")),
        (security(json!({"capabilities": {"add": ["ALL"]}})), Some("capability ALL")),
        (security(json!({"capabilities": {"add": ["NET_RAW"]}})), Some("NET_RAW")),
        (security(json!({"capabilities": {"add": ["NET_BIND_SERVICE"]}})), None),
        (mounting("outrider-state"), Some("outrider-state")),
        (mounting("outrider-secret-0"), Some("outrider-secret-0")),
        (mounting("outrider-shared"), Some("outrider-shared")),
        (volume(json!({"projected": {"sources": [token]}})), Some("audience")),
        (volume(json!({"secret": {"secretName": "model"}})), Some("brokered")),
        (volume(json!({"projected": {"sources": [{"secret": {"name": "model"}}]}})), Some("brokered")),
        (volume(json!({"secret": {"secretName": "model", "items": [{"key": "region"}]}})), None),
        (pod(json!({}), json!({"envFrom": [{"secretRef": {"name": "model"}}]})), Some("brokered")),
        (volume(json!({"hostPath": {"path": "/models-2"}})), Some("allowedHostPaths")),
        (volume(json!({"hostPath": {"path": "/models/../var"}})), Some("allowedHostPaths")),
        (volume(json!({"hostPath": {"path": "/models/small"}})), None),
        (pod(json!({}), json!({"ports": [{"containerPort": 17020}]})), Some("port 17020")),
    ] {
        match (Site::new().admit(&pod), cause) {
            (Err(Refusal(message)), Some(cause)) => assert!(message.contains(cause), "{message}"),
            (outcome, _) => assert_eq!(outcome.is_err(), cause.is_some(), "{pod}"),
        }
    }
}

#[test]
fn a_sidecar_that_was_altered_after_injection_is_restored_or_refused() {
    let site = Site::new();
    let injected = site.admit(&plain()).unwrap().pod;
    for (pointer, value) in [
        ("/spec/initContainers/0/image", json!("other")),
        ("/spec/initContainers/0/args", json!(["proxy"])),
        ("/spec/initContainers/0/env/5/value", json!("proxy")),
        ("/spec/initContainers/0/lifecycle", Value::Null),
        ("/spec/initContainers/0/volumeMounts/1/name", json!("outrider-shared")),
        ("/spec/volumes/1", json!({"name": "outrider-state", "persistentVolumeClaim": {"claimName": "mine"}})),
        ("/metadata/labels/outrider.dev~1guarded", json!("proxy")),
    ] {
        let mut pod = injected.clone();
        *pod.pointer_mut(pointer).unwrap() = value;
        assert!(check_new(&pod, &site.context()).is_err(), "{pointer}");
        let restored = site.admit(&pod).ok().map(|again| again.pod);
        assert_eq!(restored.as_ref(), (!pointer.ends_with("image")).then_some(&injected), "{pointer}");
    }
}

#[test]
fn a_pods_own_account_cannot_change_its_labels_and_nobody_its_guarded_label() {
    let site = Site::new();
    let old = site.admit(&plain()).unwrap().pod;
    let allowed = |label: &str, user| {
        let mut pod = old.clone();
        pod["metadata"]["labels"][label] = json!("other");
        check_update(&pod, &old, user, &site.context()).is_ok()
    };
    assert!(allowed("app", "alice"));
    assert!(!allowed("app", "system:serviceaccount:agents:agent") && !allowed(GUARDED_LABEL, "alice"));
}

#[test]
fn a_new_ephemeral_container_loses_net_raw_and_gets_no_file_mounts() {
    let site = Site::new();
    let old = site.admit(&plain()).unwrap().pod;
    let mut new = old.clone();
    new["spec"]["ephemeralContainers"] = json!([{"name": "debug"}]);
    assert!(check_update(&new, &old, "alice", &site.context()).is_err());
    let new = inject_ephemeral(&new, &old, &site.needs).pod;
    assert_eq!(check_update(&new, &old, "alice", &site.context()), Ok(()));
    assert_eq!(mount_paths(&new["spec"]["ephemeralContainers"][0]), [path::SHARED]);
}

#[test]
fn a_volumes_secret_name_cannot_place_a_mount_in_the_sidecar() {
    for name in ["../../../../etc", "..", "x/../model", "a,b"] {
        let volumes = json!({"volumes": [{"name": "v", "secret": {"secretName": name, "optional": true}}]});
        let pod = pod(volumes, json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}));
        let pod = Site::new().admit(&pod).unwrap().pod;
        let mounts = mount_paths(&pod["spec"]["initContainers"][0]);
        assert_eq!(mounts.iter().filter_map(|at| at.strip_prefix(path::SECRETS)).collect::<Vec<_>>(), ["/model"]);
    }
}

#[test]
fn the_sidecar_reads_a_whole_secret_from_the_agents_own_volume_and_keeps_its_history_in_memory() {
    for (source, expected) in [
        (json!({"secretName": "db", "defaultMode": 0o644}), "v"),
        (json!({"secretName": "db", "defaultMode": 0o400}), "outrider-secret-0"),
        (json!({"secretName": "db", "items": [{"key": "password", "path": "p"}]}), "outrider-secret-0"),
    ] {
        let volumes = json!({"volumes": [{"name": "v", "secret": source}]});
        let pod = pod(volumes, json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}));
        let pod = Site::new().admit(&pod).unwrap().pod;
        let mounts = list(&pod["spec"]["initContainers"][0]["volumeMounts"]);
        let at = |path: &str| text(&mounts.iter().find(|mount| mount["mountPath"] == path).unwrap()["name"]);
        assert_eq!(at(&format!("{}/db", path::SECRETS)), expected);
        assert_eq!(named(&pod["spec"]["volumes"], at(path::SECRET_HISTORY)).unwrap()["emptyDir"]["medium"], "Memory");
    }
}

#[test]
fn no_container_can_start_before_the_sidecar_is_ready() {
    let site = Site::new();
    let own = json!({"volumeMounts": [{"name": "outrider-shared", "mountPath": "/c", "subPath": "ca.pem", "readOnly": true}]});
    let mut gated = site.admit(&pod(json!({"initContainers": [{"name": "setup"}]}), own)).unwrap().pod;
    for container in [&gated["spec"]["initContainers"][1], &gated["spec"]["containers"][0]] {
        assert_eq!(mount_paths(container)[0], path::START_GATE_MOUNT);
    }
    list_mut(&mut gated["spec"]["containers"][0], "volumeMounts").remove(0);
    assert!(check_new(&gated, &site.context()).unwrap_err().0.contains("wait for the sidecar"));

    let sandboxed = site.admit(&pod(json!({"runtimeClassName": "kata"}), json!({}))).unwrap().pod;
    assert_eq!(sandboxed["spec"]["initContainers"][0]["startupProbe"]["httpGet"]["path"], "/readyz");
}

#[test]
fn gvisor_is_refused_by_its_handler_whatever_the_namespace_asks_but_proxy_variables() {
    let sandboxed = pod(json!({"runtimeClassName": "sandbox"}), json!({}));
    let admit = |site| Site { handler: "runsc", ..site }.admit(&sandboxed);
    for site in [Site::new(), Site::labelled(&[(CAPTURE_LABEL, "transparent")])] {
        assert!(admit(site).unwrap_err().0.contains("another runtime class"));
    }
    assert!(admit(Site::proxy_mode()).is_ok());
}

#[test]
fn a_second_call_keeps_harmless_edits_of_the_sidecar_and_no_others() {
    let site = Site::new();
    let mut expected = site.admit(&plain()).unwrap().pod;
    let harmless = json!({
        "imagePullPolicy": "Always", "securityContext": {"runAsGroup": 7}, "resources": {"limits": {"ephemeral-storage": "1Gi"}},
    });
    json_patch::merge(&mut expected["spec"]["initContainers"][0], &harmless);
    let mut edited = expected.clone();
    let sidecar = &mut edited["spec"]["initContainers"][0];
    json_patch::merge(sidecar, &json!({"securityContext": {"readOnlyRootFilesystem": false}, "workingDir": "/x"}));
    list_mut(sidecar, "env").push(json!({"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://x.test"}));
    assert_eq!(site.admit(&edited).unwrap().pod["spec"], expected["spec"]);
}

#[test]
fn a_limit_range_on_the_pod_leaves_the_sidecar_what_its_busiest_moment_does_not_take() {
    let mut site = Site::new();
    site.limits.ranges = vec![json!({"type": "Pod", "max": {"cpu": "2"}})];
    let cpu = |limit| json!({"limits": {"cpu": limit}});
    let admit = |setup| {
        let inits = json!([{"name": "log", "restartPolicy": "Always", "resources": cpu("100m")}, {"name": "setup", "resources": cpu(setup)}]);
        site.admit(&pod(json!({"initContainers": inits}), json!({"resources": cpu("1200m")})))
    };
    for (setup, left) in [("1", "700m"), ("1500m", "400m")] {
        assert_eq!(admit(setup).unwrap().pod["spec"]["initContainers"][0]["resources"]["limits"]["cpu"], left);
    }
    assert!(admit("1900m").unwrap_err().0.contains("raise the range's max"));
}
