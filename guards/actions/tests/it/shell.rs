//! Command lines.

use outrider_actions::shell::{programs, read};
use outrider_actions::{Action, glob};

use crate::{is_unreadable, lines, on_small_stack};

#[test]
fn each_programs_examples_are_read_as_the_table_says() {
    let mut wrong = Vec::new();
    for program in programs::all() {
        assert!(!program.examples.is_empty(), "{:?} has no example", program.names);
        for (line, expected) in &program.examples {
            let (mut found, mut expected) = (lines(&read(line)), expected.clone());
            found.remove(found.iter().position(|line| line.starts_with("run ")).unwrap());
            found.sort();
            expected.sort();
            if found != expected {
                wrong.push(format!("{line}: {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn quotes_escapes_and_braces_hide_no_word() {
    for line in
        ["cat .env", "c\\at '.e'\"nv\"", "cat $'\\x2eenv'", "{cat,.env}", "ca\\\nt .en{v..v}", "{,} cat .env # x"]
    {
        assert_eq!(lines(&read(line)), ["run cat .env", "read .env"], "{line}");
    }
}

#[test]
fn every_command_of_a_line_counts_and_a_redirection_is_a_write() {
    let found = lines(&read("a | b && c || (d; e &) > out 2>&1\nif f; then g 2>/dev/null; else h >> log; fi"));
    let expected = ["run a", "run b", "run c", "write out", "run d", "run e", "run f", "run g", "write log", "run h"];
    assert_eq!(found, expected);
}

#[test]
fn text_is_no_command() {
    let found = lines(&read("cat > a.sh <<'EOF'\nrm -rf / $(x) `y` don't\nEOF\necho 'a; b' \"exit $?\""));
    assert_eq!(found, ["write a.sh", "run cat", "run echo 'a; b' 'exit $?'"]);
}

#[test]
fn what_only_running_would_tell_is_unreadable_and_what_shows_is_still_read() {
    for line in [
        "echo $(rm x)",
        "echo \"`rm x`\"",
        "echo ${a:-$(rm x)}",
        "cat <(rm x)",
        "cat <<E\n$(rm x)\nE",
        "rm x\n(",
        "f() { rm x; }",
        "echo rm x | sh",
        "echo x | xargs rm",
        "((a)); rm x",
        "cat <<E\nE\\\n\nrm x\nE",
    ] {
        let found = lines(&read(line));
        assert!(is_unreadable(&found) && found.iter().any(|line| line == "run rm x"), "{line}: {found:?}");
    }
    for line in ["$cmd", "r? x", "cat $f", "echo 'a", "ls &>/dev/null touch x", "echo \\$'a\\'; b; '", "a\0b"] {
        assert!(is_unreadable(&lines(&read(line))), "{line}");
    }
}

#[test]
fn a_commit_message_in_a_here_document_names_no_file_and_no_command() {
    let actions = read("git commit -m \"$(cat <<'EOF'\nDon't read .env (rm -rf is gone)\nEOF\n)\" && ls");
    let programs = actions.iter().filter_map(|it| if let Action::Run(it) = it { it.base_name() } else { None });
    assert_eq!(programs.collect::<Vec<_>>(), ["cat", "git", "ls"]);
    assert!(actions.iter().all(|action| action.files().is_empty()));
}

#[test]
fn a_path_starts_in_each_folder_that_the_shell_may_be_in() {
    let read_from = |line| lines(&read(line)).into_iter().filter(|it| it.starts_with("read")).collect::<Vec<_>>();
    assert_eq!(read_from("cd a && cd b && cat ../f"), ["read a/b/../f"]);
    assert_eq!(read_from("(cd a); cat f"), ["read f"]);
    assert_eq!(read_from("cd /a || cat f"), ["read f", "read /a/f"]);
    assert_eq!(read_from("cd /a && x || cat f"), ["read /a/f", "read f"]);
    assert_eq!(read_from("eval cd /a; cat f"), ["read f", "read /a/f"]);
}

#[test]
fn a_glob_fits_a_path_that_its_literal_text_aims_at() {
    for call in ["/w/.en*", "/w/.*", "/w/.e?v", "/w/.[e]n[a-z]", "/w/**/*env", "/w/*env*", "/w/.?*", "/*/.env"] {
        assert!(glob::fits(call, "**/.env"), "{call}");
    }
    for (call, rule) in [("/w/key.pe?", "**/*.pem"), ("~/.ss*/config", "**/.ssh/**"), ("/e*/passwd", "/etc/**")] {
        assert!(glob::fits(call, rule), "{call}");
    }
    let others = ["/w/**/*env*.py", "/w/src/*_*", "/w/docs/*e*.md"];
    for call in ["/w/*.env*.dev", "/w/*env*.local", "/w/.*.production"] {
        assert!(glob::fits(call, "**/.env.*"), "{call}");
    }
    for call in ["/w/*", "/w/*.*", "/w/main.*", "/w/**/*.py", "/w/src/*", "/w/test_*", "/w/**/.gitignore"]
        .into_iter()
        .chain(others)
    {
        let rules = ["**/id_rsa", "**/.env", "**/.env.*", "**/*.pem", "/w/**/*.pem", "**/.ssh/**"];
        assert!(!rules.iter().any(|rule| glob::fits(call, rule)), "{call}");
    }
}

#[test]
fn depth_and_size_have_limits() {
    on_small_stack(|| {
        let openers =
            ["(", "( ", "{ ", "$(", "\"a$(", "${a:-", "a=\"x$(", "if ", "! ", "case a in a) ", "[[ a =~ ( a ", "sudo "];
        for opener in openers.into_iter().chain([
            "[[ ( ",
            "<(",
            "eval ",
            "{a,b}",
            "a && ",
            "[[ a && ",
            "cat <<'' ",
            "99999999999>",
        ]) {
            for count in [3, 6, 47, 127, 5000, 100_000] {
                let actions = read(&format!("{}x", opener.repeat(count)));
                assert!(count < 100_000 || is_unreadable(&lines(&actions)), "{opener}");
            }
        }
        assert!(!is_unreadable(&lines(&read(&format!("{}x{}", "{ ".repeat(47), "; }".repeat(47))))));
    });
}
