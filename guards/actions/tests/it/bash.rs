//! Generated command lines run in real bash, among programs that only log their arguments. Whatever runs, and whatever
//! is written, must have been reported, unless the line was called unreadable.

use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use outrider_actions::{Action, Operations, shell};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const PROGRAMS: [&str; 4] = ["alpha", "beta", "gamma", "delta"];
/// These are the real ones, since what they run and write is the point.
const REAL: [&str; 9] = ["bash", "sh", "env", "timeout", "nice", "xargs", "tee", "touch", "sed"];

fn one_of(choices: &'static [&'static str]) -> impl Strategy<Value = String> {
    select(choices).prop_map(str::to_owned)
}

/// The same word, spelt in some way.
fn spelt(word: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (word, 0..16u8).prop_map(|(word, how)| {
        let (head, tail) = word.split_at(1);
        match how {
            0 => format!("'{word}'"),
            1 => format!("\"{head}\"{tail}"),
            2 => format!("\\{word}"),
            3 => format!("{head}\\\n{tail}"),
            4 => format!("$'\\x{:x}'{tail}", head.as_bytes()[0]),
            5 => format!("{head}''{tail}"),
            _ => word,
        }
    })
}

fn simple() -> impl Strategy<Value = String> {
    let before = prop_oneof![
        6 => Just(String::new()),
        3 => one_of(&["A=1 ", "env ", "env -u X B=2 ", "timeout -s KILL 9 ", "nice -n 1 ", "command ", "time ", "! ", "2>/dev/null ", ">first ", "eval "]),
    ];
    let argument = prop_oneof![
        8 => spelt(one_of(&["a", "-rf", "b.txt", "--x=1", "sub/c"])),
        6 => one_of(&["{a,b}", "{a},b}", "{}", "x{1..3}", "'a; beta'", "\"a | gamma\"", "a\\;beta", "a#b", "\"it's\"", "''", "\\$a", "'$(delta)'", "\"\\\"; beta\"", "é", "a=b", "]]", "}", "{a,'b,c'}"]),
        1 => one_of(&["$(delta)", "`delta`", "$A", "<(delta)", "${B:-$(delta)}"]),
    ];
    let file = || spelt(one_of(&["out", "sub/out", "log.txt", "./x"]));
    let after = prop_oneof![
        6 => Just(String::new()),
        4 => (one_of(&[" > ", ">", " >> ", " 2> ", " &> ", " >| ", " <> ", " >& ", " 3>"]), file()).prop_map(|(sign, file)| sign + &file),
        2 => one_of(&[" 2>&1", " >/dev/null", " <<< 'beta'", " <<'E'\nbeta $(gamma)\nE\n:", " <<-E\n\tdon't\n\tE\n:", " # ; beta\n:"]),
    ];
    let logged = (before, spelt(one_of(&PROGRAMS)), proptest::collection::vec(argument, 0..3), after)
        .prop_map(|(before, program, arguments, after)| format!("{before}{program} {}{after}", arguments.join(" ")));
    let writing = (one_of(&["touch ", "touch -d now ", "tee -a ", "sed -i s/a/b/ old ", "sed -n 'w new' "]), file());
    prop_oneof![
        12 => logged,
        2 => writing.prop_map(|(program, file)| program + &file),
        1 => one_of(&["cd sub", "cd nowhere", "cd sub && cd ..", "echo a | xargs beta", "sh <<< 'gamma a'"]),
    ]
}

fn line() -> impl Strategy<Value = String> {
    let nested = simple().prop_recursive(3, 8, 2, |inner| {
        let between = one_of(&["; ", " && ", " || ", " | ", "\n", " & ", "|&", " &&\n"]);
        let around = [
            ("( ", " )"),
            ("{ ", "; }"),
            ("{ ", "; } > all"),
            ("if ", "; then beta; else gamma; fi"),
            ("for i in 1 2; do ", "; done"),
            ("case a in (b) ;; a) ", ";; esac"),
        ];
        prop_oneof![
            5 => (inner.clone(), between, inner.clone()).prop_map(|(left, between, right)| left + &between + &right),
            2 => (select(around.to_vec()), inner.clone()).prop_map(|((open, close), inner)| format!("{open}{inner}{close}")),
            1 => (one_of(&["bash -c", "sh -ec", "eval"]), inner)
                .prop_map(|(shell, inner)| format!("{shell} '{}'", inner.replace('\'', r"'\''"))),
        ]
    });
    // A stray sign finds where the two parsers part.
    let stray = one_of(&[
        "'", "\"", "\\", "\n", "\\\n", "#", ";", "(", ")", "{", "}", "$", "<<", "&", " ", "=", "[", ">", "`", "\r",
    ]);
    (nested, proptest::option::weighted(0.3, (any::<proptest::sample::Index>(), stray))).prop_map(
        |(mut line, stray)| {
            if let Some((at, sign)) = stray {
                line.insert_str(line.floor_char_boundary(at.index(line.len())), &sign);
            }
            line
        },
    )
}

struct Sandbox {
    root: tempfile::TempDir,
}

impl Sandbox {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let bin = root.path().join("bin");
        std::fs::create_dir(&bin).unwrap();
        for name in PROGRAMS {
            let words = "for word; do line=\"$line\x01$word\"; done";
            let script = format!("#!/bin/sh\nline={name}\n{words}\nprintf '%s\\002' \"$line\" >> \"$LOG\"\n");
            std::fs::write(bin.join(name), script).unwrap();
            std::fs::set_permissions(bin.join(name), PermissionsExt::from_mode(0o755)).unwrap();
        }
        for name in REAL {
            let real =
                ["/usr/bin", "/bin"].map(|folder| Path::new(folder).join(name)).into_iter().find(|it| it.exists());
            symlink(real.unwrap_or_else(|| panic!("this test needs {name}")), bin.join(name)).unwrap();
        }
        Self { root }
    }

    /// Each program that ran, with its arguments, and each file that was made.
    fn run(&self, line: &str) -> (Vec<Vec<String>>, Vec<PathBuf>) {
        // What an earlier line left running in the background must not write here.
        let top = tempfile::tempdir_in(self.root.path()).unwrap();
        let (work, log) = (top.path().join("a/b/work"), top.path().join("log"));
        std::fs::create_dir_all(work.join("sub")).unwrap();
        std::fs::write(&log, "").unwrap();
        let bin = self.root.path().join("bin");
        // The outputs are pipes, so this also waits for what runs in the background.
        let mut bash = Command::new(bin.join("bash"));
        bash.args(["-c", "--", line])
            .env_clear()
            .env("PATH", &bin)
            .env("LOG", &log)
            .current_dir(&work)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&std::fs::read(log).unwrap()).into_owned();
        let ran = log.split_terminator('\x02').map(|run| run.split('\x01').map(str::to_owned).collect());
        let entries =
            [work.clone(), work.join("sub")].into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
        let made = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        (ran.collect(), made.map(|path| path.strip_prefix(&work).unwrap().to_owned()).collect())
    }
}

fn tidy(path: &str) -> PathBuf {
    Path::new(path).components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            Component::CurDir => {}
            part => tidy.push(part),
        }
        tidy
    })
}

#[test]
fn bash_runs_and_writes_nothing_that_was_not_reported() {
    let number = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (sandbox, cases) = (Sandbox::new(), number("OUTRIDER_BASH_CASES", 1500));
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(number("OUTRIDER_BASH_SEED", 1)), ..Config::default() });
    let (mut compared, mut missed, strategy) = (0, Vec::new(), line());
    for _ in 0..cases {
        let line = strategy.new_tree(&mut runner).unwrap().current();
        let actions = shell::read(&line);
        // A stray sign can make a path absolute, and that must not be run.
        let leaves = [" /", ">/", "\n/", "'/", "\"/"].iter().any(|start| line.replace("/dev/null", "").contains(start));
        if leaves
            || (line.contains("/dev") && !line.contains("/dev/null"))
            || actions.iter().any(|it| matches!(it, Action::Unreadable(_)))
        {
            continue;
        }
        let files =
            || actions.iter().flat_map(Action::files).filter(|file| file.operations.contains(Operations::WRITE));
        if files().any(|file| file.path.starts_with('/')) {
            continue;
        }
        let commands =
            actions.iter().filter_map(|it| if let Action::Run(it) = it { it.words.get(it.program..) } else { None });
        let reported: BTreeSet<Vec<_>> =
            commands.map(|words| words.iter().map(|it| it.text.clone()).collect()).collect();
        let written: BTreeSet<_> = files().map(|file| tidy(&file.path)).collect();
        let (ran, made) = sandbox.run(&line);
        compared += ran.len() + made.len();
        missed.extend(ran.iter().filter(|run| !reported.contains(*run)).map(|run| format!("{line:?} ran {run:?}")));
        missed
            .extend(made.iter().filter(|path| !written.contains(*path)).map(|path| format!("{line:?} wrote {path:?}")));
    }
    missed.sort_by_key(String::len);
    assert!(missed.is_empty(), "{}", missed[..missed.len().min(20)].join("\n"));
    assert!(compared as u64 > cases, "only {compared} runs and files were compared, so too much is called unreadable");
}
