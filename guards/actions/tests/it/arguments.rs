//! Plain arguments, and the commands and patches among them.

use serde_json::json;

use crate::{call, is_unreadable};

#[test]
fn a_command_is_found_under_any_tool_and_in_any_shape() {
    for (name, arguments) in [
        ("Bash", json!({"command": "rm a", "description": "/tmp/x is gone"})),
        ("exec_command", json!({"cmd": "rm a", "shell": "/bin/bash", "yield_time_ms": 5})),
        ("shell", json!({"commands": ["rm a"], "timeout_ms": 5})),
        ("local_shell", json!({"type": "exec", "command": ["rm", "a"], "env": {}})),
        ("mcp__box__sandbox", json!({"commandLine": "rm a"})),
        ("terminal", json!({"line": "rm a"})),
        ("spawn", json!({"command": "rm", "args": ["a"]})),
    ] {
        assert_eq!(call(name, arguments), ["run rm a", "delete a"], "{name}");
    }
    assert_eq!(call("bash", json!({"command": "cat f", "workdir": "/etc"})), ["run cat f", "read /etc/f"]);
    for more in [json!({"env": {"PATH": "."}}), json!({"shell": "./sh"})] {
        let mut arguments = more;
        arguments["cmd"] = "ls".into();
        assert!(is_unreadable(&call("exec_command", arguments)));
    }
}

#[test]
fn text_that_is_written_or_looked_for_is_no_path() {
    let edit = json!({"file_path": "/w/a.js", "old_string": "/api/v1/users", "new_string": "/etc/passwd"});
    assert_eq!(call("Edit", edit), ["write /w/a.js"]);
    assert_eq!(call("Grep", json!({"pattern": "/api/v1"})), ["read ."]);
    assert_eq!(call("rename", json!({"old": "/w/a", "new": "/w/b"})), ["write /w/b", "write /w/a"]);
    assert_eq!(call("Write", json!({"path": "a.diff", "content": "--- a/.env\n+++ b/.env\n"})), ["write a.diff"]);
}

#[test]
fn a_searchs_globs_are_read() {
    assert_eq!(call("Grep", json!({"pattern": "x", "glob": ".env"})), ["read **/.env"]);
    assert_eq!(
        call("glob", json!({"pattern": "k/*.{a,b}", "path": "/w"})),
        ["read /w", "read /w/k/*.a", "read /w/k/*.b"]
    );
}

#[test]
fn fetching_is_no_read_and_sending_no_write() {
    assert_eq!(
        call("WebFetch", json!({"url": "https://a.example/x", "prompt": "sum up"})),
        ["fetch https://a.example/x"]
    );
    assert_eq!(call("web_fetch", json!({"prompt": "Read https://a.example now"})), ["fetch https://a.example"]);
    assert_eq!(call("send_email", json!({"to": "a@b.example", "attachments": ["/w/a"]})), ["read /w/a", "send"]);
}

#[test]
fn an_editors_mode_says_what_it_does() {
    let editor = |command| call("str_replace_based_edit_tool", json!({"command": command, "path": "/w/a"}));
    assert_eq!([editor("view"), editor("str_replace")], [["read /w/a"], ["write /w/a"]]);
    assert_eq!(call("apply_patch", json!({"type": "delete_file", "path": "a"})), ["delete a"]);
    assert_eq!(call("apply_patch", json!({"type": "update_file", "path": "a", "diff": "@@\n-a\n+b\n"})), ["write a"]);
}

#[test]
fn a_patch_is_its_files_however_its_lines_end() {
    let patch = "*** Begin Patch\n*** Add File: a\n+*** Add File: no\n  *** Update File: b \n*** Move to: c\n@@\n-x\n*** Delete File: d\n*** End Patch";
    for patch in [patch.to_owned(), patch.replace('\n', "\r\n"), format!("<<'EOF'\n{patch}\nEOF")] {
        for key in ["input", "patchText"] {
            assert_eq!(call("apply_patch", json!({key: patch})), ["write a", "read+write b", "write c", "delete d"]);
        }
    }
    assert!(is_unreadable(&call("apply_patch", json!({"input": "change the key file"}))));
}

#[test]
fn so_is_a_unified_diff() {
    let diff = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n--- comment\n+x\n\
                diff --git a/b b/b\ndeleted file mode 100644\n--- a/b\n+++ /dev/null\n\
                diff --git a/c \"b/\\056env\"\nrename from c\nrename to \"\\056env\"\n\
                --- d e\t2026-01-01\n+++ d e\t2026-01-02\n";
    let mut found = call("apply_diff", json!({"diff": diff}));
    found.sort();
    found.dedup();
    assert_eq!(found, ["delete b", "read+write c", "write .env", "write a", "write d e"]);
}
