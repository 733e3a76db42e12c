//! The archive on a real folder, with records from a real log.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use outrider_archive::segment::{Segment, pack, segments, unpack};
use outrider_archive::{Archive, Owner, Retention, Store};
use outrider_audit::{Config, Log, Record, Verdict, checkpoints_of};
use outrider_control::archive::{Event, Query, Summary};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::{TempDir, tempdir};

const DAY: Duration = Duration::from_secs(86_400);
const AMPLE: Retention = Retention { records: DAY, findings: DAY, max_bytes: u64::MAX };

/// One pod's log in signed batches of ten. The fifth record of each is a block of the tool `push`.
fn batches(count: usize) -> Vec<String> {
    let folder = tempdir().unwrap();
    let file = folder.path().join("audit.jsonl");
    let batch = |batch: usize| {
        let log = Log::open(Config { file: Some(file.clone()), ..Config::default() }).unwrap();
        for number in batch * 10 + 1..=batch * 10 + 10 {
            let (verdict, tool) = if number % 10 == 5 { (Verdict::Block, "push") } else { (Verdict::Allow, "read") };
            let (id, time) = (number.to_string(), jiff::Timestamp::now());
            log.record(&Record { id, time, verdict, tool: Some(tool.into()), ..Record::default() });
        }
        drop(log);
        let [records, signed] = [file.clone(), checkpoints_of(&file)].map(|it| std::fs::read_to_string(it).unwrap());
        let lines = signed.lines().last().into_iter().chain(records.lines().skip(batch * 10));
        lines.flat_map(|line| [line, "\n"]).collect()
    };
    (0..count).map(batch).collect()
}

fn owner(namespace: &str) -> Owner {
    Owner { namespace: namespace.into(), pod: "agent-1".into(), uid: namespace.into(), ..Owner::default() }
}

struct Running(Arc<Archive>, tokio::task::JoinHandle<()>);

impl Drop for Running {
    fn drop(&mut self) {
        self.1.abort();
    }
}

async fn open(folder: &TempDir, retention: Retention) -> Running {
    let store = Store::connect(&format!("file://{}", folder.path().display()), []).unwrap();
    let archive = Archive::open(store, retention).await.unwrap();
    Running(archive.clone(), tokio::spawn(async move { archive.run().await }))
}

impl Running {
    async fn take(&self, namespace: &str, batches: impl IntoIterator<Item = &String>) {
        for batch in batches {
            self.0.append(owner(namespace), batch.as_bytes(), true).await.unwrap();
        }
    }

    /// The ids of what matches.
    async fn search(&self, namespace: Option<&str>, query: Query) -> (Vec<u64>, Summary) {
        let (reply, mut chunks) = tokio::sync::mpsc::channel(1000);
        self.0.search(namespace.map(Into::into), query, reply).await;
        let text: Vec<u8> = std::iter::from_fn(|| chunks.try_recv().ok()).flatten().collect();
        let text = String::from_utf8(text).unwrap();
        let Ok(Event::Done(summary)) = serde_json::from_str(text.lines().last().unwrap()) else { panic!("{text}") };
        let records = text.lines().filter(|line| serde_json::from_str::<Event>(line).is_err());
        (records.map(|line| Record::from_line(line).unwrap().id.parse().unwrap()).collect(), summary)
    }

    async fn all(&self) -> (Vec<u64>, Summary) {
        self.search(None, Query::default()).await
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[tokio::test]
async fn each_record_is_found_once_whatever_is_resent_sealed_or_restarted() {
    let (folder, batches) = (tempdir().unwrap(), batches(3));
    let archive = open(&folder, AMPLE).await;
    archive.take("a", [&batches[0], &batches[1]]).await;
    archive.0.seal().await.unwrap();
    archive.take("a", [&batches[1], &batches[2], &batches[2]]).await;
    drop(archive);
    let archive = open(&folder, AMPLE).await;
    for _ in 0..2 {
        let (ids, summary) = archive.all().await;
        assert_eq!((ids, summary.verified, summary.problems), (Vec::from_iter(1..=30), 30, vec![]));
        archive.0.seal().await.unwrap();
    }
}

#[tokio::test]
async fn a_search_keeps_to_its_namespace_and_its_filters() {
    let folder = tempdir().unwrap();
    let archive = open(&folder, AMPLE).await;
    archive.take("a", &batches(2)).await;
    archive.take("b", &batches(1)).await;
    for _ in 0..2 {
        for (namespace, query, ids) in [
            ("b", Query { verdicts: vec!["Block".into()], ..Query::default() }, vec![5]),
            ("a", Query { tool: Some("push".into()), pod: Some("agent-*".into()), ..Query::default() }, vec![5, 15]),
            ("a", Query { limit: Some(2), ..Query::default() }, vec![19, 20]),
            ("a", Query { decision: Some("7".into()), ..Query::default() }, vec![7]),
            ("a", Query { pod: Some("agent".into()), ..Query::default() }, vec![]),
            ("a", Query { until: Some(1000), ..Query::default() }, vec![]),
            ("c", Query::default(), vec![]),
        ] {
            assert_eq!(archive.search(Some(namespace), query.clone()).await.0, ids, "{query:?}");
        }
        archive.0.seal().await.unwrap();
    }
}

#[tokio::test]
async fn an_edit_a_removed_object_and_a_cut_end_are_each_reported() {
    let edit = |file: &Path, change: fn(String) -> String| {
        let text = String::from_utf8(zstd::decode_all(&std::fs::read(file).unwrap()[..]).unwrap()).unwrap();
        std::fs::write(file, pack(change(text).as_bytes()).unwrap()).unwrap();
    };
    let cut = |text: String| text[..=text.trim_end().rfind('\n').unwrap()].to_owned();
    for problem in ["record 15 was edited", "records 11 to 20 are missing", "covered by no valid checkpoint"] {
        let folder = tempdir().unwrap();
        let archive = open(&folder, AMPLE).await;
        for batch in batches(3) {
            archive.take("a", [&batch]).await;
            archive.0.seal().await.unwrap();
        }
        let objects = files(&folder.path().join("records/a"));
        match problem.split(' ').next() {
            Some("record") => edit(&objects[1], |text| text.replace("Block", "Allow")),
            Some("records") => std::fs::remove_file(&objects[1]).unwrap(),
            _ => edit(&objects[2], cut),
        }
        let problems = archive.all().await.1.problems;
        assert!(problems.iter().any(|it| it.contains(problem)), "{problems:?}");
    }
}

#[tokio::test]
async fn findings_go_last_by_age_and_for_room() {
    let folder = tempdir().unwrap();
    let archive = open(&folder, AMPLE).await;
    archive.take("a", &batches(2)).await;
    archive.0.seal().await.unwrap();
    drop(archive);
    let findings = std::fs::metadata(&files(&folder.path().join("findings/a"))[0]).unwrap().len();
    tokio::time::sleep(Duration::from_millis(20)).await;
    for (retention, ids) in [
        (Retention { max_bytes: findings, ..AMPLE }, vec![5, 15]),
        (Retention { records: Duration::ZERO, ..AMPLE }, vec![5, 15]),
        (Retention { records: Duration::ZERO, findings: Duration::ZERO, ..AMPLE }, vec![]),
    ] {
        let archive = open(&folder, retention).await;
        archive.0.expire().await.unwrap();
        let (found, summary) = archive.all().await;
        assert_eq!((summary.findings_alone, found, summary.problems), (ids.len() as u64, ids, vec![]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_change_to_a_batchs_records_is_taken(at: prop::sample::Index, flip in 1..=255u8) {
        static BATCH: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| batches(1).remove(0));
        let (mut batch, start) = (BATCH.clone().into_bytes(), BATCH.find('\n').unwrap() + 1);
        prop_assert!(Segment::from_batch(owner("a"), &batch).is_ok());
        batch[start + at.index(BATCH.len() - start)] ^= flip;
        prop_assert!(Segment::from_batch(owner("a"), &batch).is_err());
    }

    #[test]
    fn an_object_gives_back_each_segments_lines(runs in prop::collection::vec("(\\[[ -~]{0,30}\n){0,4}", 0..4)) {
        let header = "{\"segment\":1,\"namespace\":\"a\",\"pod\":\"p\",\"uid\":\"u\",\"labels\":{}}\n";
        let text: String = runs.iter().flat_map(|run| [header, run]).collect();
        let read = unpack(&pack(text.as_bytes()).unwrap()).unwrap();
        prop_assert!(read.iter().map(|it| &it.records[..]).eq(runs.iter().map(String::as_bytes)));
        prop_assert_eq!(segments(text.replace("\"segment\":1", "\"segment\":2").into()).is_err(), !runs.is_empty());
    }
}
