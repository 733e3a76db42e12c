//! The printed copy verifies across a kill, and what lets it do so lets nothing else through.

use std::fs;
use std::process::{Command, Stdio};

use outrider_audit::{Rotation, Stream, Verdict, rotated_set};

use super::*;

const LOG: &str = "OUTRIDER_TEST_LOG";
const RECORDS: &str = "OUTRIDER_TEST_RECORDS";
/// These are several times what a pipe holds.
const MANY: u64 = 1000;

/// The other tests run this in a process of its own, whose stdout they read. It stops cleanly when its stdin ends.
#[test]
#[ignore = "a part of other tests"]
fn printer() {
    let (Some(file), Ok(count)) = (std::env::var_os(LOG), std::env::var(RECORDS)) else { return };
    let file = PathBuf::from(file);
    let config = Config {
        file: Some(file.clone()),
        rotation: Rotation { max_bytes: 64 << 10, keep: 100 },
        print: Some(Stream::Stdout),
        print_required: true,
        ..Config::default()
    };
    let log = Log::open(config).unwrap();
    for number in 1..=count.parse().unwrap() {
        log.record(&Record { verdict: Verdict::Block, ..record(number) });
        // Small batches, so that the file rotates.
        std::thread::sleep(Duration::from_micros(200));
    }
    std::io::read_to_string(std::io::stdin()).unwrap();
    log.close();
    // Closing waits only a second for stdout, which a busy machine may not give it.
    let written = verify(&file).unwrap().records;
    let bookmark = || fs::read_to_string(file.with_extension("printed")).unwrap();
    eventually("all is printed", || bookmark().trim().parse() == Ok(written));
}

fn printer_of(folder: &Folder, count: u64) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "printing::printer", "--ignored"]).env(LOG, &folder.log).env(RECORDS, count.to_string());
    command
}

/// The records and notices that one clean run prints.
fn run(folder: &Folder, count: u64) -> Vec<String> {
    let output = printer_of(folder, count).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}");
    printed.lines().filter_map(|line| Some(line[line.find("{\"")?..].to_owned())).collect()
}

/// A run after a kill that came when only records up to `printed` were known to be out.
fn run_after_kill(folder: &Folder, printed: u64, count: u64) -> Vec<String> {
    fs::write(folder.log.with_extension("printed"), printed.to_string()).unwrap();
    run(folder, count)
}

fn verify_parts(folder: &Folder, parts: &[&[String]], options: Options) -> Result<u64, String> {
    let verified = verify_text(parts.concat().join("\n").as_bytes(), &checkpoints(folder), options);
    verified.map(|summary| summary.records).map_err(|error| error.to_string())
}

#[test]
fn what_a_killed_process_wrote_and_did_not_print_is_printed_by_the_next() {
    let folder = Folder::new();
    let mut child = printer_of(&folder, MANY).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    eventually("all is written", || folder.verify().is_ok_and(|summary| summary.records == MANY));
    child.kill().unwrap();
    child.wait().unwrap();
    let before = std::io::read_to_string(child.stdout.take().unwrap()).unwrap();
    assert!((before.lines().count() as u64) < MANY, "the pipe should have filled");

    let after = printer_of(&folder, 3).output().unwrap().stdout;
    let mut verifier = Verifier::new(&checkpoints(&folder), Options::default()).unwrap();
    verifier.read("before", before.as_bytes()).unwrap();
    verifier.read("after", &after[..]).unwrap();
    assert_eq!(verifier.finish().unwrap().records, MANY + 3);
    assert!(rotated_set(&folder.log).len() > 1);
}

#[test]
fn nothing_is_printed_again_after_a_clean_stop_or_a_run_that_printed_nothing() {
    let folder = Folder::new();
    assert_eq!([run(&folder, 2), run(&folder, 2)].concat(), folder.lines());
    folder.append(2);
    assert_eq!(run(&folder, 1), folder.lines()[6..]);
}

#[test]
fn the_printed_copy_verifies_wherever_one_kill_or_two_cut_it() {
    let folder = Folder::new();
    let first = run(&folder, 5);
    let second = run_after_kill(&folder, 2, 0);
    let third = run_after_kill(&folder, 2, 1);
    assert_eq!(second[1..], first[2..]);
    for printed in 2..=first.len() {
        for reprinted in 0..=second.len() {
            let parts = [&first[..printed], &second[..reprinted], &third[..]];
            assert_eq!(verify_parts(&folder, &parts, Options::default()), Ok(6), "{printed}, {reprinted}");
        }
    }
    let partial = Options { partial: true, ..Options::default() };
    assert_eq!(verify_parts(&folder, &[&third], partial), Ok(4));
    assert!(verify_parts(&folder, &[&first[4..], &third], partial).is_ok());
}

#[test]
fn a_notice_excuses_one_identical_repeat_and_nothing_else() {
    let folder = Folder::new();
    let first = run(&folder, 4);
    let second = run_after_kill(&folder, 2, 1);
    let (notice, again, fifth) = (&second[..1], &second[1..3], &second[3..]);
    let widened = [notice[0].replace(r#""first":3"#, r#""first":2"#)];
    let third = rehash(&first[2].replace("Block", "Allow"), None);
    let fourth = rehash(&first[3], Some(&third));
    let forged = [third, fourth];

    let cases: [(&[&[String]], &str); 9] = [
        (&[&first, again, fifth], "record 3 is repeated"),
        (&[&first, notice, again, notice, again, fifth], "record 3 is repeated"),
        (&[&first, fifth, notice, again, fifth], "record 3 is repeated"),
        (&[&first, notice, &first[1..], fifth], "record 2 is repeated"),
        (&[&first, &widened, &first[1..], fifth], "record 2 is repeated"),
        (&[&first[..2], &forged[..1], &second], "record 3 is repeated"),
        (&[&first, fifth, notice, &forged[..1]], "record 3 is repeated"),
        (&[&first, notice, &forged[..1]], "record 3 is repeated"),
        (&[&first[..1], &second], "record 2 is missing"),
    ];
    assert_eq!(verify_parts(&folder, &[&first, &second], Options::default()), Ok(5));
    for (parts, expected) in cases {
        let complaint = verify_parts(&folder, parts, Options::default()).unwrap_err();
        assert!(complaint.contains(expected), "{complaint:?} lacks {expected:?}");
    }
    assert!(verify_parts(&folder, &[&first, notice, &forged, fifth], Options::default()).is_err());
}
