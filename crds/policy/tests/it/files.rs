//! Policy files as people write them, and what they are told when one is wrong.

use outrider_policy::{Loaded, Target, load};

use crate::{baseline, team};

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
        format!("apiVersion: v1\nkind: ConfigMap\ndata: {{1: yes}}\n---\n{CLEAN}"),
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
        (
            team(&format!(
                "egress: {{rules: [{{name: e, action: Deny, hosts: [{}]}}]}}",
                "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa, ".repeat(20_000)
            )),
            "over the limit",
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
