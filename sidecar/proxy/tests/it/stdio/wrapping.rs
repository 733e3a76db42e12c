//! The wrapper around a server that it starts.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// Keeps what it gets in the file `got`, and answers each request with the request's own parameters.
const ECHO: [&str; 4] = ["--", "sh", "-c", r#"tee got | sed -u 's/"method":"[^"]*",//; s/"params"/"result"/'"#];

fn text(output: &[u8]) -> String {
    String::from_utf8_lossy(output).into_owned()
}

#[test]
fn an_allowed_call_passes_byte_for_byte_and_a_denied_one_never_arrives() {
    let mut wrapper = Wrapper::start(NO_WRITES, &ECHO);
    let spaced = r#"{ "jsonrpc":"2.0",  "id":1, "method":"tools/call","params":{"name":"re\u0061d"} }"#;
    assert_eq!(wrapper.ask(spaced)["result"]["name"], "read");
    let denial = wrapper.ask(call(2, "write", ""));
    assert!(denial["id"] == 2 && denial["result"]["isError"] == true && denial.to_string().contains("no-writes"));
    assert_eq!(wrapper.finish(), Some(0));
    assert_eq!(wrapper.read("got"), format!("{spaced}\n"));

    let log = wrapper.read("state/audit.jsonl");
    assert!(log.contains(r#""verdict":"Block""#) && log.lines().all(|line| wrapper.read("stderr").contains(line)));
    assert!(text(&wrapper.run(&["audit", "verify", "state/audit.jsonl"]).stdout).starts_with("ok: "));
    assert!(wrapper.run(&["audit", "verify", "stderr", "--checkpoints", "state/audit.checkpoints"]).status.success());
    std::fs::write(wrapper.folder.path().join("state/audit.jsonl"), log.replacen("read", "reed", 1)).unwrap();
    let failed = wrapper.run(&["audit", "verify", "state/audit.jsonl"]);
    assert!(failed.status.code() == Some(1) && text(&failed.stderr).contains("audit.jsonl:1: record 1 was edited"));
}

#[test]
fn a_result_is_judged_on_its_way_to_the_client() {
    let mut wrapper = Wrapper::start("{guards: [{name: pii, pii: {}, action: Mask, phases: [ToolResult]}]}", &ECHO);
    let content = json!([{"type": "text", "text": "Write to jane.doe@acme-corp.com today"}]);
    let reply = wrapper.ask(request(1, "tools/call", json!({"name": "read", "content": content})));
    assert_eq!(reply["result"]["content"][0]["text"], "Write to <EMAIL_ADDRESS> today");
}

#[test]
fn a_burst_keeps_its_order_and_is_answered_in_full_after_the_client_closes() {
    let mut wrapper = Wrapper::start("{}", &ECHO);
    (0..300).for_each(|id| wrapper.send(call(id, "read", "")));
    assert_eq!(wrapper.finish(), Some(0));
    (0..300).for_each(|id| assert_eq!(wrapper.next()["id"], id));
}

#[test]
fn five_megabytes_pass_each_way() {
    let mut wrapper = Wrapper::start("{}", &["--", "sh", "-c", r#"sed 's/"method":"[^"]*",//; s/"params"/"result"/'"#]);
    let long = "The quick brown fox jumps over the lazy dog. ".repeat(120_000);
    wrapper.send(call(1, "read", &long));
    wrapper.process.stdin.take();
    assert!(wrapper.next()["result"]["arguments"]["text"] == long);
}

#[test]
fn a_message_past_the_limit_is_refused_under_its_id_and_the_session_goes_on() {
    let mut wrapper = Wrapper::start("{}", &[&["--max-message-bytes=1Ki"], &ECHO[..]].concat());
    let refusal = wrapper.ask(call(7, "read", &"x".repeat(200_000)));
    assert!(refusal["id"] == 7 && refusal["error"]["message"].as_str().unwrap().contains("--max-message-bytes"));
    assert_eq!(wrapper.ask(call(8, "read", ""))["result"]["name"], "read");
}

#[test]
fn the_servers_status_stderr_and_last_words_pass_through() {
    let last = r#"{"jsonrpc":"2.0","method":"notifications/message"}"#;
    let mut wrapper = Wrapper::start("{}", &["--", "sh", "-c", "echo trouble >&2; printf %s \"$0\"; exit 3", last]);
    let _open = wrapper.process.stdin.take();
    assert_eq!((wrapper.finish(), wrapper.line().as_str()), (Some(3), last));
    assert!(wrapper.read("stderr").contains("trouble\n"));

    assert_eq!(Wrapper::start("{}", &["--", "sh", "-c", "kill -KILL $$"]).finish(), Some(137));
    let mut absent = Wrapper::start("{}", &["--", "no-such-server"]);
    assert!(absent.finish() == Some(127) && absent.read("stderr").contains("no-such-server"));
}

#[test]
fn a_process_that_the_server_leaves_behind_does_not_keep_the_wrapper() {
    let mut wrapper = Wrapper::start("{}", &["--", "sh", "-c", "exec 3<&0; (read line <&3) & exit 5"]);
    let _open = wrapper.process.stdin.take();
    assert_eq!(wrapper.finish(), Some(5));
}

#[test]
fn a_signal_reaches_the_server() {
    let script = "trap 'exit 9' TERM; echo '{}'; while :; do sleep 0.1; done";
    let mut wrapper = Wrapper::start("{}", &["--", "sh", "-c", script]);
    wrapper.line();
    kill_process(Pid::from_child(&wrapper.process), Signal::TERM).unwrap();
    assert_eq!(wrapper.finish(), Some(9));
}

#[test]
fn a_changed_tool_is_hidden_until_a_person_accepts_it() {
    let spec = "{guards: [{name: pins, toolIntegrity: {}, action: Block}]}";
    let mut wrapper = Wrapper::start(spec, &[&["--name=notes"], &ECHO[..]].concat());
    let listed = |wrapper: &mut Wrapper, description: &str| {
        let tools = json!({"tools": [{"name": "read", "description": description, "inputSchema": {}}]});
        wrapper.ask(request(1, "tools/list", tools.clone()))["result"] == tools
    };
    assert!(listed(&mut wrapper, "Reads a note.") && !listed(&mut wrapper, "Reads two notes."));
    let shown = text(&wrapper.run(&["pins", "list", "--state-dir=state"]).stdout);
    let now = r#"now: {"description":"Reads two notes.","inputSchema":{},"name":"read"}"#;
    assert!(shown.starts_with("changed stdio:notes read") && shown.contains(now), "{shown}");
    assert!(wrapper.run(&["pins", "accept", "stdio:notes", "read", "--state-dir=state"]).status.success());
    assert!(listed(&mut wrapper, "Reads two notes."));
}

#[test]
fn a_call_is_in_the_log_when_the_server_gets_it() {
    // The server answers each line with the number of calls that the log holds at that moment.
    let count = r#"while read -r line; do echo "{\"calls\": $(grep -c issue_refund state/audit.jsonl)}"; done"#;
    let mut wrapper = Wrapper::start("{}", &["--", "sh", "-c", count]);
    for number in 1..=10 {
        assert_eq!(wrapper.ask(call(number, "issue_refund", ""))["calls"], number);
    }
}
