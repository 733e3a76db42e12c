//! Patterns are cheap to hold, and mean what the libraries' own automata make of them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn many(count: usize, rule: impl Fn(usize) -> String) -> String {
    (0..count).map(rule).collect::<Vec<_>>().join(",")
}

#[test]
fn thousands_of_path_rules_and_dozens_of_expressions_take_a_few_mebibytes() {
    let paths = many(4000, |n| format!("{{name: r{n}, action: Deny, paths: ['/v1/item{n}/*/x/**']}}"));
    assert!(plan(&team(&format!("egress: {{rules: [{paths}]}}"))).footprint < 8 << 20);
    let regex = |n| format!(r"^deploy{n}\s+\w+\s+--env=\w{{1,10}}$");
    let rules = many(45, |n| format!("{{name: r{n}, action: Deny, arguments: [{{name: a, regex: '{}'}}]}}", regex(n)));
    assert!((1 << 20..3 << 20).contains(&plan(&team(&format!("tools: {{rules: [{rules}]}}"))).footprint));
}

#[test]
fn the_limit_on_patterns_refuses_a_new_policy_and_spares_a_stored_one() {
    use outrider_policy::{MAX_NEW_AUTOMATA_BYTES, Policy, Scope, Target};
    let rule =
        |n| serde_json::json!({"name": format!("r{n}"), "action": "Deny", "arguments": [{"name": "a", "regex": "a+"}]});
    let spec = serde_json::json!({"tools": {"rules": (0..2100).map(rule).collect::<Vec<_>>()}});
    let parse = |most| Policy::parse_and_measure(Scope::Namespaced, None, "p", &spec, Target::Cluster, most);
    assert!(parse(Some(MAX_NEW_AUTOMATA_BYTES)).unwrap_err().to_string().contains("over 64 MiB"));
    let (stored, footprint) = parse(None).unwrap();
    assert!(footprint > MAX_NEW_AUTOMATA_BYTES);
    let bundle = outrider_policy::compile(vec![stored], Vec::new(), None).unwrap();
    assert!(is_denied(&bundle.plan(std::time::SystemTime::UNIX_EPOCH).unwrap(), serde_json::json!({"a": "aa"})));
}

fn is_denied(plan: &Plan, arguments: serde_json::Value) -> bool {
    crate::tools::call(plan, "t", arguments).starts_with("deny")
}

fn denying(condition: serde_json::Value) -> Plan {
    let mut rule = condition;
    (rule["name"], rule["action"]) = ("r".into(), "Deny".into());
    plan(&team(&format!("tools: {{defaultAction: Allow, rules: [{rule}]}}")))
}

fn joined(parts: &'static [&'static str], most: usize, between: &'static str) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(parts), 1..most).prop_map(move |parts| parts.join(between))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_glob_matches_what_globset_does(
        glob in joined(&["a", "b", "*", "**", "**", "a*", "*b", "a**b", "*a*"], 6, "/"),
        paths in prop::collection::vec(joined(&["a", "b", "ab", "ba", "aab"], 6, "/"), 16),
    ) {
        let glob = format!("/{glob}");
        let matchers = [Some(&*glob), glob.strip_suffix("/**")].into_iter().flatten().map(|glob| {
            globset::GlobBuilder::new(glob).literal_separator(true).build().unwrap().compile_matcher()
        });
        let (matchers, plan) = (matchers.collect::<Vec<_>>(), denying(serde_json::json!({"paths": [glob]})));
        for path in paths.iter().map(|path| format!("/{path}")) {
            let expected = matchers.iter().any(|matcher| matcher.is_match(&path));
            prop_assert_eq!(is_denied(&plan, serde_json::json!({"path": path})), expected, "{}", path);
        }
    }

    #[test]
    fn an_expression_matches_what_the_whole_automaton_does(
        regex in joined(&["^", "$", r"\w", r"\W+", r"\d", r"\s?", r"\b", ".", "[^a]", "(?i:k)", r"\p{Greek}", "é", "(a|ж)*"], 4, ""),
        texts in prop::collection::vec(joined(&["a", "K", "\u{212a}", "é", "ж", "λ", "٣", "1", " ", "\u{a0}", "-"], 5, ""), 8),
    ) {
        let whole = regex::Regex::new(&regex).unwrap();
        let plan = denying(serde_json::json!({"arguments": [{"name": "a", "regex": regex}]}));
        for text in texts {
            prop_assert_eq!(is_denied(&plan, serde_json::json!({"a": text})), whole.is_match(&text), "{}", text);
        }
    }
}
