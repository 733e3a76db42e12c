//! What is still there after a flush, a rotation and an upgrade, and what verification says of it.

use std::fs;
use std::task::{Context, Waker};

use outrider_audit::{Finding, Rotation, Tail, Verdict, findings_of, rotated_set};

use super::*;

fn flush(log: &Log) {
    let mut flushed = std::pin::pin!(log.flush());
    eventually("the flush ends", || flushed.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

fn finding(number: u64, verdict: Verdict) -> Record {
    Record { verdict, findings: vec![Finding { verdict, ..Finding::default() }], ..record(number) }
}

fn ids(log: &Path) -> Vec<u64> {
    let text: String = rotated_set(log).iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    text.lines().map(|line| u64::from_str_radix(&Record::from_line(line).unwrap().id, 16).unwrap()).collect()
}

fn small_log(folder: &Folder) -> Log {
    Log::open(Config { rotation: Rotation { max_bytes: 4000, keep: 1 }, ..folder.config() }).unwrap()
}

fn flood(log: &Log) {
    for number in 100..200 {
        log.record(&record(number));
        flush(log);
    }
}

#[test]
fn a_record_is_in_the_file_when_a_flush_ends() {
    let folder = Folder::new();
    let log = Log::open(folder.config()).unwrap();
    for number in 1..=50 {
        log.record(&record(number));
        flush(&log);
        assert_eq!(folder.lines().len() as u64, number);
    }
}

#[test]
fn findings_and_approvals_outlast_routine_records_over_restarts() {
    let folder = Folder::new();
    let approved = Record { approver: Some("ana".into()), ..record(3) };
    let closing = Record { verdict: Verdict::Warn, continues: true, ..record(2) };
    for records in [[finding(1, Verdict::Block), finding(2, Verdict::Warn)], [closing, approved]] {
        let log = small_log(&folder);
        records.iter().for_each(|record| log.record(record));
        flood(&log);
    }
    assert!(ids(&folder.log).iter().all(|&id| id >= 100));
    let findings = findings_of(&folder.log);
    assert_eq!(ids(&findings), [1, 2, 3]);
    let summary = verify(&findings).unwrap();
    assert_eq!((summary.records, summary.unsigned), (3, 0));

    let text = fs::read_to_string(&findings).unwrap();
    assert!(text.contains(&format!(r#""copyOf":"{}:104""#, folder.verify().unwrap().chains[0].chain)));
    fs::write(&findings, text.split_once('\n').unwrap().1).unwrap();
    assert!(verify(&findings).unwrap_err().to_string().contains("record 1 is missing"));
}

#[test]
fn a_summary_says_which_part_of_the_chain_it_was_given() {
    let part =
        |summary: Result<Summary, _>| summary.unwrap().chains[0].to_string().split_once(": ").unwrap().1.to_owned();
    let folder = Folder::with_records(5);
    assert_eq!(part(folder.verify()), "records 1 to 5, from its start");
    let (tail, partial) = (folder.lines()[2..].join("\n"), Options { partial: true, ..Options::default() });
    let later = verify_text(tail.as_bytes(), &checkpoints(&folder), partial);
    assert_eq!(part(later), "records 3 to 5 only; records 1 to 2 were not given");

    flood(&small_log(&folder));
    let gone = 105 - ids(&folder.log).len();
    let expected = format!("records {} to 105 only; records 1 to {gone} were rotated away", gone + 1);
    assert_eq!(part(folder.verify()), expected);
}

#[test]
fn a_log_of_the_first_release_verifies_and_reads_whole() {
    let log = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1/audit.jsonl");
    let summary = verify(&log).unwrap();
    assert_eq!((summary.chains[0].records.clone(), summary.unsigned), (1..=7, 0));
    for line in fs::read_to_string(log).unwrap().lines() {
        let fields = serde_json::to_string(&Record::from_line(line).unwrap()).unwrap();
        assert!(line.contains(&fields[1..fields.len() - 1]), "{line}");
    }
}

#[test]
fn a_state_folder_with_no_findings_log_continues_its_chain() {
    let folder = Folder::with_records(3);
    for extension in ["jsonl", "key", "checkpoints"] {
        fs::remove_file(findings_of(&folder.log).with_extension(extension)).unwrap();
    }
    Log::open(folder.config()).unwrap().record(&finding(4, Verdict::Block));
    let [part] = &folder.verify().unwrap().chains[..] else { panic!("expected one chain") };
    assert_eq!((part.records.clone(), ids(&findings_of(&folder.log))), (1..=4, vec![4]));
}

#[test]
fn a_tail_gives_each_record_once_across_rotations_and_shows_what_was_deleted() {
    let folder = Folder::new();
    let log = small_log(&folder);
    let write = |number| {
        log.record(&record(number));
        flush(&log);
    };
    write(1);
    let chain = outrider_audit::Envelope::of(folder.lines()[0].as_bytes()).unwrap().chain.to_owned();
    let mut tail = Tail::new(folder.log.clone(), &chain, 0);
    let mut read = |until| {
        let mut numbers = Vec::new();
        while let Some(range) = tail.read(until, 600, &mut Vec::new()).unwrap() {
            numbers.extend(range);
        }
        numbers
    };
    let mut seen = Vec::new();
    for number in 2..=60 {
        write(number);
        seen.extend(read(number - 1));
    }
    assert_eq!(seen, Vec::from_iter(1..60));

    flood(&log);
    let late = read(160);
    assert!(late.is_sorted() && late.len() < 100 && late.last() == Some(&160), "{late:?}");
}
