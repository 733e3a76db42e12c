//! Names from users' policies can neither multiply series nor forge them.

use outrider_telemetry::Metrics;

#[test]
fn findings_past_the_bound_on_series_are_still_counted() {
    let metrics = Metrics::default();
    (0..1000).for_each(|rule| metrics.finding("p", "g", &format!("rule-{rule}"), "Block", true));
    metrics.finding("p", "g", "rule-0", "Block", true);
    let text = metrics.render();
    assert_eq!(text.lines().filter(|line| line.starts_with("outrider_findings_total")).count(), 257);
    assert!(text.contains(r#"rule="other",verdict="Block",enforced="true"} 744"#));
    assert!(text.contains(r#"rule="rule-0",verdict="Block",enforced="true"} 2"#));
}

#[test]
fn a_name_from_a_policy_cannot_break_out_of_its_label() {
    let metrics = Metrics::default();
    metrics.finding("p", "a\"} 1\nforged\\", "r", "Warn", false);
    assert!(metrics.render().contains(r#"guard="a_} 1_forged_""#));
}

#[test]
fn only_the_policy_in_force_has_a_series() {
    let metrics = Metrics::default();
    metrics.policy_applied("sha256:old");
    metrics.policy_applied("sha256:new");
    let text = metrics.render();
    assert!(text.contains(r#"outrider_policy_info{digest="sha256:new"} 1"#) && !text.contains("sha256:old"));
}
