//! Whatever is done to a log, verification names the first bad record.

use proptest::prelude::*;

use super::*;

#[test]
fn each_kind_of_tampering_names_the_first_bad_record() {
    type Tamper = fn(&mut Vec<String>);
    let cases: [(Tamper, &str); 12] = [
        (|lines| lines[2] = lines[2].replace("Allow", "Block"), ":3: record 3 was edited"),
        (|lines| lines[0] = lines[0].replace("api.", "www."), ":1: record 1 was edited"),
        (|lines| lines[2] = lines[2].replace("\":", "\": "), ":3: record 3 was edited"),
        (|lines| lines[2] = rehash(&lines[2].replace("Allow", "Block"), None), ":3: record 3 was replaced"),
        (|lines| drop(lines.remove(2)), ":3: record 3 is missing"),
        (|lines| drop(lines.remove(0)), ":1: record 1 is missing"),
        (|lines| lines.swap(1, 2), ":2: record 2 is missing or out of order"),
        (|lines| lines.insert(3, lines[1].clone()), ":4: record 2 is repeated"),
        (|lines| lines.insert(2, lines[1].clone()), ":3: record 2 is repeated"),
        (|lines| lines.push(r#"{"id":"1","verdict":"Allow","policyDigest":""}"#.into()), ":6: record 6 was edited"),
        (|lines| lines[3].truncate(90), ":4: record 4 is truncated"),
        (|lines| lines.truncate(3), "record 4 is missing: the log was truncated"),
    ];
    let folder = Folder::with_records(5);
    let original = folder.lines();
    assert_eq!(folder.verify().unwrap().records, 5);
    for (tamper, expected) in cases {
        let mut lines = original.clone();
        tamper(&mut lines);
        folder.rewrite(&lines);
        assert!(folder.complaint().contains(expected), "{:?} lacks {expected:?}", folder.complaint());
    }
}

#[test]
fn a_log_cut_at_any_byte_fails() {
    let folder = Folder::with_records(2);
    let (text, mut signed) = (std::fs::read(&folder.log).unwrap(), checkpoints(&folder));
    signed.drain(..signed.len() - 1);
    for length in 0..text.len() - 1 {
        assert!(verify_text(&text[..length], &signed, Options::default()).is_err(), "cut at {length}");
    }
}

#[test]
fn a_chain_recomputed_after_an_edit_differs_from_its_checkpoint() {
    let folder = Folder::with_records(4);
    let mut lines = folder.lines();
    lines[1] = lines[1].replace("api.", "www.");
    for at in 1..4 {
        lines[at] = rehash(&lines[at], Some(&lines[at - 1]));
    }
    folder.rewrite(&lines);
    assert!(folder.complaint().contains("differs from its checkpoint"));
}

#[test]
fn a_checkpoint_moved_back_to_fit_a_cut_log_is_forged() {
    let folder = Folder::with_records(4);
    let mut signed = checkpoints(&folder).pop().unwrap();
    let third = &folder.lines()[2];
    signed.seq = 3;
    signed.hash = third[third.len() - 66..third.len() - 2].to_owned();
    assert!(matches!(Verifier::new(&[signed], Options::default()), Err(VerifyError::Forged { seq: 3, .. })));
}

#[test]
fn a_log_with_its_checkpoints_removed_fails_unless_that_is_accepted() {
    let folder = Folder::with_records(3);
    std::fs::remove_file(checkpoints_of(&folder.log)).unwrap();
    assert!(folder.complaint().contains("--no-checkpoints"));
    let summary = verify_files(&[folder.log], &[], Options { unsigned: true, ..Options::default() }).unwrap();
    assert_eq!((summary.records, summary.unsigned), (3, 3));
}

#[test]
fn another_chain_cannot_stand_in_for_a_log() {
    let (folder, other) = (Folder::with_records(3), Folder::with_records(3));
    folder.rewrite(&other.lines());
    assert!(folder.verify().is_err());
}

#[test]
fn a_copy_under_another_name_is_checked_against_the_checkpoints_beside_it() {
    let folder = Folder::with_records(3);
    let copy = folder.log.with_file_name("copy.jsonl");
    std::fs::write(&copy, folder.lines().join("\n")).unwrap();
    assert_eq!(verify(&copy).unwrap().records, 3);
    std::fs::write(&copy, folder.lines()[..2].join("\n")).unwrap();
    assert!(matches!(verify(&copy), Err(VerifyError::TailCut { seq: 3, signed: 3 })));
}

#[test]
fn pod_logs_verify_with_prefixes_and_other_lines_mixed_in() {
    let folder = Folder::with_records(4);
    let logs = |lines: &[String]| -> String {
        let noise = r#"{"level":"WARN","message":"saw {\"audit\":1"}"#;
        lines
            .iter()
            .map(|line| format!("INFO ready\n{noise}\n[pod/a/outrider] 2030-01-01T00:00:00Z {line}\r\n"))
            .collect()
    };
    let (lines, signed, partial) =
        (folder.lines(), checkpoints(&folder), Options { partial: true, ..Options::default() });
    let summary = verify_text(logs(&lines).as_bytes(), &signed, Options::default()).unwrap();
    assert_eq!((summary.records, summary.other_lines, summary.unsigned), (4, 8, 0));
    assert_eq!(logs(&lines).lines().filter_map(Record::from_line).collect::<Vec<_>>(), [1, 2, 3, 4].map(record));

    let later = logs(&lines[2..]);
    assert!(matches!(verify_text(later.as_bytes(), &signed, Options::default()), Err(VerifyError::HeadCut { .. })));
    assert_eq!(verify_text(later.as_bytes(), &signed, partial).unwrap().records, 2);
    assert!(matches!(verify_text(logs(&lines[1..3]).as_bytes(), &signed, partial), Err(VerifyError::TailCut { .. })));
}

#[test]
fn lines_that_a_collector_wrapped_verify_and_an_input_with_no_record_is_not_called_truncated() {
    let folder = Folder::with_records(3);
    let wrap = |line: &String| format!("{}\n", serde_json::json!({"log": format!("{line}\n"), "stream": "stdout"}));
    let wrapped: String = folder.lines().iter().map(wrap).collect();
    let verify = |text: &str| verify_text(text.as_bytes(), &checkpoints(&folder), Options::default());
    assert_eq!(verify(&wrapped).unwrap().records, 3);
    assert!(matches!(verify(&wrapped.replacen("api.", "www.", 1)), Err(VerifyError::Edited { seq: 1, .. })));
    for other in ["", "INFO the agent's own log\n"] {
        assert!(matches!(verify(other), Err(VerifyError::NoRecords { signed: 3 })));
    }
}

#[test]
fn a_later_format_is_named_as_such() {
    let folder = Folder::with_records(1);
    folder.rewrite(&[folder.lines()[0].replace(r#""audit":1"#, r#""audit":2"#)]);
    assert!(folder.complaint().contains("audit format 2 is newer"));
}

#[test]
fn any_changed_byte_fails() {
    let folder = Folder::with_records(3);
    let (text, signed) = (std::fs::read(&folder.log).unwrap(), checkpoints(&folder));
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(at in 0..text.len() - 1, flip in 1..=255u8)| {
        let mut changed = text.clone();
        changed[at] ^= flip;
        prop_assert!(verify_text(&changed, &signed, Options::default()).is_err());
    });
}
