//! The chain stays whole across threads, restarts, rotation, crashes and a full disk.

use std::fs;
use std::io::Write;
use std::sync::mpsc::{Sender, channel};

use outrider_audit::{Kind, Observer, OpenError, Rotation, Verdict, rotated_set};

use super::*;

/// Waits for each record, so that each is a batch of its own.
fn write_singly(folder: &Folder, log: &Log, numbers: std::ops::RangeInclusive<u64>) {
    for number in numbers {
        let record = Record { verdict: Verdict::Block, ..record(number) };
        log.record(&record);
        eventually("the record is written", || {
            fs::read_to_string(&folder.log).is_ok_and(|text| text.contains(&record.id))
        });
    }
}

#[test]
fn whatever_a_field_holds_stays_one_line_and_reads_back() {
    let folder = Folder::new();
    let odd = Record { path: Some("/a\n{\"audit\":1,\"hash\":\"\"}\r\u{2028}é".into()), ..record(1) };
    Log::open(folder.config()).unwrap().record(&odd);
    assert_eq!(folder.lines().iter().map(|line| Record::from_line(line).unwrap()).collect::<Vec<_>>(), [odd]);
    assert_eq!(folder.verify().unwrap().records, 1);
}

#[test]
fn records_from_many_threads_and_runs_form_one_chain() {
    let folder = Folder::with_records(10);
    let log = Log::open(folder.config()).unwrap();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| (0..500).for_each(|n| log.record(&record(n))))))
    });
    log.close();
    let summary = folder.verify().unwrap();
    assert_eq!((summary.records, summary.unsigned, summary.chains.len()), (2010, 0, 1));
}

#[test]
fn rotation_keeps_a_set_that_verifies_and_misses_no_file() {
    let folder = Folder::new();
    for run in [1..=10, 11..=20] {
        let log = Log::open(Config { rotation: Rotation { max_bytes: 1200, keep: 2 }, ..folder.config() }).unwrap();
        write_singly(&folder, &log, run);
    }
    let files = rotated_set(&folder.log);
    assert_eq!(files.len(), 3);
    assert!(files.iter().all(|file| file.metadata().unwrap().len() <= 1200));
    assert_eq!(folder.verify().unwrap().records, 8);
    for file in &files {
        let content = fs::read(file).unwrap();
        fs::remove_file(file).unwrap();
        assert!(folder.complaint().contains("is missing"));
        fs::write(file, content).unwrap();
    }
}

#[test]
fn a_crash_in_mid_write_verifies_and_the_next_run_carries_on() {
    let folder = Folder::with_records(3);
    let signed = fs::read(checkpoints_of(&folder.log)).unwrap();
    folder.append(2);
    fs::write(checkpoints_of(&folder.log), [&signed[..], br#"{"checkpoint":1,"cha"#].concat()).unwrap();
    let file = fs::OpenOptions::new().append(true).open(&folder.log).unwrap();
    file.set_len(file.metadata().unwrap().len() - 100).unwrap();
    let summary = folder.verify().unwrap();
    assert_eq!((summary.records, summary.torn, summary.unsigned), (4, 1, 1));

    folder.append(2);
    let summary = folder.verify().unwrap();
    assert_eq!((summary.records, summary.torn, summary.unsigned), (6, 0, 0));
}

#[test]
fn a_crash_after_or_within_a_record_of_megabytes_does_not_fork_the_chain() {
    for (cut, expected) in [(0, 4), (100, 3)] {
        let folder = Folder::with_records(2);
        let signed = fs::read(checkpoints_of(&folder.log)).unwrap();
        Log::open(folder.config()).unwrap().record(&Record { message: Some("x".repeat(3 << 20)), ..record(3) });
        fs::write(checkpoints_of(&folder.log), signed).unwrap();
        let file = fs::OpenOptions::new().append(true).open(&folder.log).unwrap();
        file.set_len(file.metadata().unwrap().len() - cut).unwrap();
        folder.append(1);
        assert_eq!(folder.verify().unwrap().records, expected);
    }
}

#[test]
fn a_crash_in_mid_rotation_loses_nothing() {
    let folder = Folder::with_records(3);
    fs::rename(&folder.log, folder.log.with_added_extension("1")).unwrap();
    assert_eq!(folder.verify().unwrap().records, 3);
    folder.append(2);
    assert_eq!(folder.verify().unwrap().records, 5);
}

#[test]
fn the_zeros_that_a_power_cut_leaves_are_removed() {
    let folder = Folder::with_records(2);
    fs::OpenOptions::new().append(true).open(&folder.log).unwrap().write_all(&[0; 5000]).unwrap();
    folder.append(1);
    assert_eq!((folder.lines().len(), folder.verify().unwrap().records), (3, 3));
    assert!(folder.lines()[2].starts_with('{'));
}

#[test]
fn a_restart_does_not_hide_a_cut_tail() {
    let folder = Folder::with_records(5);
    folder.rewrite(&folder.lines()[..3]);
    folder.append(3);
    assert!(folder.complaint().contains("record 4 is missing"));
}

#[test]
fn a_second_writer_is_refused() {
    let folder = Folder::new();
    let _first = Log::open(folder.config()).unwrap();
    assert!(matches!(Log::open(folder.config()), Err(OpenError::InUse(_))));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_unhealthy_until_there_is_room_and_the_chain_says_what_was_lost() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("/dev/full", &folder.log).unwrap();
    let log = Log::open(folder.config()).unwrap();
    log.record(&record(0));
    eventually("the log is unhealthy", || !log.healthy());
    let big = Record { message: Some("x".repeat(4000)), ..record(1) };
    (0..2000).for_each(|_| log.record(&big));
    assert!(log.lost() > 0 && !log.healthy());

    fs::remove_file(&folder.log).unwrap();
    eventually("the log is healthy", || log.healthy());
    log.close();
    let (losses, kept): (Vec<_>, Vec<_>) = folder
        .lines()
        .iter()
        .map(|line| Record::from_line(line).unwrap())
        .partition(|record| record.kind == Kind::Lost);
    let told =
        losses.iter().map(|loss| loss.message.as_ref().unwrap().split(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!((told.sum::<u64>(), kept.len() as u64 + log.lost()), (log.lost(), 2001));
    assert_eq!(kept[0], record(0));
    folder.verify().unwrap();
}

#[test]
fn an_observer_gets_findings_and_a_checkpoint_without_the_log_closing() {
    struct Tell(Sender<String>);
    impl Observer for Tell {
        fn finding(&self, line: &[u8]) {
            let _ = self.0.send(Record::from_line(str::from_utf8(line).unwrap()).unwrap().id);
        }
        fn checkpoint(&self, checkpoint: &Checkpoint) {
            if checkpoint.seq == 2 && checkpoint.is_authentic() {
                let _ = self.0.send("signed".into());
            }
        }
    }
    let (folder, (tell, told)) = (Folder::new(), channel());
    let checkpoint_interval = Duration::from_millis(100);
    let log =
        Log::open(Config { observer: Some(Box::new(Tell(tell))), checkpoint_interval, ..folder.config() }).unwrap();
    log.record(&record(1));
    log.record(&Record { verdict: Verdict::Warn, ..record(2) });
    assert_eq!([(); 2].map(|()| told.recv_timeout(Duration::from_secs(60)).unwrap()), [record(2).id, "signed".into()]);
}
