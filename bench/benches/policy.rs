//! What tool and egress rules cost for each call, as the number of rules grows.

use std::hint::black_box;
use std::time::SystemTime;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use outrider_policy::{Destination, Host, Meters, Plan, Policy, RequestLine, Scope, Target, ToolCall, compile, load};
use serde_json::{Value, json};

fn plan(spec: &Value) -> Plan {
    let policy = Policy::parse(Scope::Namespaced, None, "bench", spec, Target::Standalone).unwrap();
    compile(vec![policy], Vec::new(), None).unwrap().plan(SystemTime::now()).unwrap()
}

/// `count` rules, of which only the last matches, so that all of them are looked at.
fn rules(count: usize, other: impl Fn(usize) -> Value, last: Value) -> Value {
    json!({"defaultAction": "Deny", "rules": (1..count).map(other).chain([last]).collect::<Vec<_>>()})
}

fn tool_rules(criterion: &mut Criterion) {
    let other = |at: usize| match at % 3 {
        0 => json!({"name": format!("r{at}"), "tools": [format!("tool_{at}_*")], "action": "Ask"}),
        1 => json!({"name": format!("r{at}"), "paths": [format!("**/*.secret{at}")], "action": "Deny"}),
        _ => {
            json!({"name": format!("r{at}"), "tools": ["read_*"], "paths": [format!("/area{at}/**")], "action": "Allow"})
        }
    };
    let last = json!({"name": "read", "tools": ["read_file"], "paths": ["/workspace/**"], "action": "Allow"});
    let arguments = json!({"path": "/workspace/src/main.rs", "head": 40});
    let call = ToolCall { server: Some("files"), method: "tools/call", name: "read_file", arguments: &arguments };
    for count in [1, 4, 50] {
        let plan = plan(&json!({"tools": rules(count, other, last.clone())}));
        assert!(plan.tools.decide(&call.read(), None).rulings.is_empty());
        criterion.bench_function(&format!("tool rules/{count}"), |b| {
            b.iter(|| plan.tools.decide(&black_box(call).read(), None))
        });
    }
}

/// From a call's arguments to the verdict, under the shipped example.
fn coding_agent(criterion: &mut Criterion) {
    let example = load("example", include_bytes!("../../examples/coding-agent.yaml"), Target::Cluster).unwrap();
    let plan =
        compile(example.policies, Vec::new(), Some(Default::default())).unwrap().plan(SystemTime::now()).unwrap();
    let shell = |line: &str| ("Bash", json!({"command": line, "description": "Look around"}));
    let script = r#"text(await tools.exec_command({"cmd": "git status --short | head -5"}));"#;
    for (label, (name, arguments)) in [
        ("one command", shell("npm test")),
        ("pipeline", shell("git status --short | head -5")),
        ("four commands", shell("cd src && grep -rn 'fn main' --include='*.rs' . 2>/dev/null | sort | head -20")),
        ("script", ("exec", json!({"input": script}))),
    ] {
        let call = ToolCall { server: None, method: "tools/call", name, arguments: &arguments };
        assert!(plan.tools.decide(&call.read(), None).rulings.is_empty());
        let judge = || plan.tools.decide(&black_box(call).read(), None);
        criterion.bench_function(&format!("coding agent/{label}"), |b| b.iter(judge));
    }
}

fn egress_rules(criterion: &mut Criterion) {
    let other = |at| json!({"name": format!("r{at}"), "hosts": [format!("*.site{at}.example")], "action": "Allow"});
    let last = json!({"name": "api", "hosts": ["api.example.com"], "action": "Allow"});
    let to = Destination { host: Host::parse("api.example.com").unwrap(), port: 443 };
    let line = RequestLine { scheme: "https", method: "GET", target: "/v1/repos/outrider/issues?state=open&page=2" };
    let (meters, now) = (Meters::default(), SystemTime::now());
    let mut group = criterion.benchmark_group("egress rules");
    for count in [1, 50] {
        let plan = plan(&json!({"egress": rules(count, other, last.clone())}));
        assert!(plan.egress.request(&to, line, &meters, now).rulings.is_empty());
        group.bench_function(BenchmarkId::from_parameter(count), |b| {
            b.iter(|| plan.egress.request(&to, black_box(line), &meters, now))
        });
    }
}

criterion_group!(benches, tool_rules, coding_agent, egress_rules);
criterion_main!(benches);
