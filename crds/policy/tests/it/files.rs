//! Policy files as people write them, and what they are told when one is wrong.

use outrider_policy::{Loaded, MAX_POLICY_BYTES, Policy, Scope, Target, line_of, load};

use crate::{baseline, object, team};

const CLEAN: &str = "\
apiVersion: outrider.dev/v1alpha1
kind: GuardPolicy
metadata: {name: team}
spec:
  egress:
    rules:
      - name: a
        hosts: [a.example.com]
        action: Allow
      - name: b
        hosts: [a.example.com]
        action: Deny
";

fn read(content: impl AsRef<[u8]>) -> Result<Loaded, String> {
    load("p.yaml", content.as_ref(), Target::Cluster).map_err(|errors| errors.to_string())
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_policy() {
    let indented: String = CLEAN.lines().map(|line| format!("  {line}\n")).collect();
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16), read(CLEAN));
    for variant in [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        format!("# a comment\n---\n{}---\n# the end\n", CLEAN.replace("spec:", "spec: # here")),
        CLEAN
            .replacen("[a.example.com]", "&shared [a.example.com]", 1)
            .replace("hosts: [a.example.com]", "hosts: *shared"),
        CLEAN
            .replace("- name: a", "- &a\n        name: a")
            .replace("b\n        hosts: [a.example.com]", "b\n        <<: *a"),
        format!("apiVersion: v1\nkind: ConfigMap\ndata: {{1: yes, most: .inf}}\n---\n{CLEAN}"),
        "apiVersion: v1\nkind: ConfigMap\n---\n".repeat(1500) + CLEAN,
        object("GuardReport", "a", "") + &object("AuditCheckpoint", "b", "") + "---\n" + CLEAN,
        format!("{CLEAN}status: {{first: &one x, more: [{}]}}\n", "*one, ".repeat(300)),
        format!("apiVersion: v1\nkind: List\nitems:\n-\n{indented}metadata: {{resourceVersion: ''}}\n"),
        CLEAN.replace("{name: team}", "{name: team, uid: x, generation: 3}") + "status: {conditions: []}\n",
    ] {
        assert_eq!(read(&variant), Ok(read(CLEAN).unwrap()), "{variant}");
    }
}

#[test]
fn a_mistake_is_told_with_its_line_field_and_fix() {
    for (right, wrong, message) in [
        (
            "action: Deny",
            "action: deny",
            r#"p.yaml:12: spec.egress.rules[1].action: unknown value "deny"; did you mean "Deny"?"#,
        ),
        ("action: Deny", "action: Block", r#"did you mean "Deny"?"#),
        ("  egress:", "  Egres:", r#"p.yaml:5: spec.Egres: unknown field "Egres"; did you mean "egress"?"#),
        ("    rules:", "\trules:", "p.yaml:6: is indented with a tab"),
        (
            "[a.example.com]",
            "[https://a.example.com]",
            "p.yaml:8: spec.egress.rules[0].hosts[0]: \"https://a.example.com\" is not a host",
        ),
        ("[a.example.com]", "a.example.com", "expected a list"),
        ("name: b", "name: no", "put the value in quotes"),
        ("name: b", "name: a", "p.yaml:10: spec.egress.rules[1].name: \"a\" is already"),
        (
            "kind: GuardPolicy",
            "kind: guardpolicy",
            r#"p.yaml:2: kind: unknown kind "guardpolicy"; did you mean "GuardPolicy"?"#,
        ),
        ("spec:", "Spec:", r#"p.yaml:4: Spec: unknown field "Spec"; did you mean "spec"?"#),
        ("v1alpha1", "v1", "p.yaml:1: apiVersion"),
        ("{name: team}", "{Name: team}", r#"p.yaml:3: metadata.Name: unknown field "Name"; did you mean "name"?"#),
        ("{name: team}", "{name: team, Namespace: a}", r#"did you mean "namespace"?"#),
        ("{name: team}", "{name: team-}", "p.yaml:3: metadata.name: \"team-\" is not a name"),
        ("{name: team}", "{name: 7}", "p.yaml:3: metadata.name: put the name in quotes"),
        ("[a.example.com]", "[*.example.com]", "p.yaml:8: has a * that names no anchor; put a wildcard in quotes"),
        ("[a.example.com]", "# none yet", "give it a value, or remove the line"),
        ("hosts: [a.example.com]", "ports: ['443']", "expected a port up to 65535; write it without quotes"),
        ("action: Deny\n", "action: Deny\n  egress: {}\n", r#"p.yaml:13: repeats the key "egress""#),
        ("action: Deny\n", "action: Deny\napiVersion: v1\n", "p.yaml:13: starts a second object"),
        ("spec:", "spec:\n  podSelector:\n    matchLabels:\n      example.com/version: 1", "p.yaml:7: "),
    ] {
        let error = read(CLEAN.replace(right, wrong)).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    let second = read(format!("---\n# nothing\n---\n{CLEAN}---\n{}", CLEAN.replace("Deny", "Denny"))).unwrap_err();
    assert!(second.starts_with("p.yaml:28: "), "{second}");
    assert!(read("apiVersion: v1\nkind: Pod\n").unwrap_err().contains("holds no policy"));
}

#[test]
fn what_could_not_be_enforced_is_refused() {
    let guard = |fields: &str| team(&format!("guards: [{{name: g, {fields}}}]"));
    for (yaml, field) in [
        (guard("pii: {}"), "spec.guards[0]: missing field `action`"),
        (guard("action: Block"), "spec.guards[0]: a guard has exactly one"),
        (guard("pii: {}, credentials: {}, action: Block"), "exactly one"),
        (guard("pii: {minScore: 3}, action: Mask"), "pii.minScore"),
        (guard("pii: {patterns: [{name: p, regex: '('}]}, action: Mask"), "pii.patterns[0].regex"),
        (guard("pii: {}, action: Tokenize, phases: [Response]"), "guards[0].phases"),
        (guard("pii: {}, action: Mask, restoreInTools: [a]"), "restoreInTools"),
        (guard("pii: {}, action: Mask, exceptions: [{hosts: [a]}]"), "is too wide"),
        (guard("promptInjection: {}, action: Tokenize"), "guards[0].action"),
        (guard("secrets: {}, action: Block"), "secrets.secretRefs"),
        (guard("secrets: {secretRefs: [{name: ../x}]}, action: Block"), "secretRefs[0].name"),
        (guard("wasm: {module: 'file://a.wasm'}, action: Block"), "wasm.module"),
        (guard("wasm: {module: 'builtin://a', timeout: soon}, action: Block"), "wasm.timeout"),
        (team("tools: {rules: [{name: t, paths: ['/a/[b'], action: Deny}]}"), "paths[0]: \"/a/[b\" is not a glob"),
        (team("egress: {rules: [{name: e, hosts: [a], inspect: HostOnly, methods: [GET], action: Allow}]}"), "inspect"),
        (team("namespaceSelector: {}"), "spec.namespaceSelector"),
        (team("audit: {failureMode: Open}"), "spec.audit"),
        (team("brokeredCredentials: [{env: A, secretKeyRef: {name: a, key: b}, hosts: ['*']}]"), "[0].hosts"),
        (
            baseline("brokeredCredentials: [{env: A, secretKeyRef: {name: a, key: b}, hosts: [a]}]"),
            "can't name Secrets",
        ),
    ] {
        let error = read(&yaml).unwrap_err();
        assert!(error.contains(field), "{field}: {error}");
    }
}

#[test]
fn what_pasting_does_to_a_file_is_named() {
    let clean = "apiVersion: outrider.dev/v1alpha1\nkind: GuardPolicy\nmetadata: {name: p}\nspec: {}\n";
    for (yaml, start) in [
        (format!("```yaml\n{clean}```\n"), "p.yaml:1: is a Markdown fence"),
        (clean.replacen(": ", ":\u{a0}", 1), "p.yaml:1: has a non-breaking space"),
        (clean.replace("kind: GuardPolicy\n", ""), "p.yaml:1: kind: is missing"),
    ] {
        let refusal = load("p.yaml", yaml.as_bytes(), Target::Cluster).unwrap_err().to_string();
        assert!(refusal.starts_with(start), "{refusal}");
    }
}

#[test]
fn a_list_in_the_wrong_case_does_not_lose_its_policies_in_silence() {
    for (list, message) in [
        ("kind: list\nitems: []", r#"p.yaml:2: kind: unknown kind "list"; did you mean "List"?"#),
        ("kind: List\nItems: []", r#"p.yaml:3: Items: unknown field "Items"; did you mean "items"?"#),
    ] {
        assert_eq!(read(format!("apiVersion: v1\n{list}\n---\n{CLEAN}")).unwrap_err(), message);
    }
}

#[test]
fn a_tab_in_a_block_of_text_is_not_blamed_for_a_later_mistake() {
    let makefile = "apiVersion: v1\nkind: ConfigMap\ndata:\n  Makefile: |\n    all:\n    \tcc\n---\n";
    let error = read(format!("{makefile}{}", CLEAN.replace("action: Deny", "action: a: b"))).unwrap_err();
    assert!(error.starts_with("p.yaml:19: is not valid YAML"), "{error}");
}

#[test]
fn a_fields_line_is_found_inside_a_list_and_behind_a_namesake() {
    let indented: String = CLEAN.lines().map(|line| format!("  {line}\n")).collect();
    let list = format!("kind: List\nitems:\n- {{kind: ConfigMap, metadata: {{name: team}}}}\n-\n{indented}");
    assert_eq!(line_of(list.as_bytes(), "team", "spec.egress.rules[1].action"), 16);
}

#[test]
fn a_spec_may_fill_the_size_limit_and_not_pass_it() {
    let parse = |bytes: usize| {
        let spec = |value: String| serde_json::json!({"podSelector": {"matchLabels": {"a": value}}});
        let padding = bytes - spec(String::new()).to_string().len();
        Policy::parse(Scope::Namespaced, None, "p", &spec("x".repeat(padding)), Target::Cluster).map(drop)
    };
    assert_eq!(parse(MAX_POLICY_BYTES), Ok(()));
    let refusal = parse(MAX_POLICY_BYTES + 1).unwrap_err().to_string();
    assert_eq!(refusal, "spec: has 524289 bytes, over the limit of 524288; split it into several policies");
}

#[test]
fn a_file_that_nests_or_expands_without_end_is_refused_with_the_limits() {
    let deep = format!("a: {}{}", "[".repeat(100), "]".repeat(100));
    let repeated = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(1000));
    for yaml in [deep, repeated] {
        let error = read(yaml).unwrap_err();
        assert!(error.contains("250000 keys and values, 64 levels and 64 MiB of text"), "{error}");
    }
}

#[test]
fn one_mistake_made_again_and_again_is_told_a_hundred_times() {
    let error = read(CLEAN.replace("[a.example.com]", &format!("[{}]", "a/b, ".repeat(1000)))).unwrap_err();
    assert_eq!(error.lines().count(), 100);
}
