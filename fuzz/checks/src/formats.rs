//! Folding and decoding, policy files, and audit logs.

use std::sync::LazyLock;

use outrider_audit::{Checkpoint, Options, Record, Verifier};
use outrider_native::known::KnownSecrets;
use outrider_native::{Context, Path, Scanner, Scratch, Wanted};
use outrider_policy::{Bundle, Target, compile, load};

use crate::sidecar::SECRET;

/// The SIMD and portable scans agree, and every span lies within the text.
pub fn text(data: &[u8]) {
    static KNOWN: LazyLock<KnownSecrets> = LazyLock::new(|| KnownSecrets::new([SECRET, "aaaaaaaa"]));
    let scan = |path| {
        Scanner::default().with_path(path).scan(data, Wanted::ALL, Context::default(), &mut Scratch::default()).to_vec()
    };
    let findings = scan(Path::Fastest);
    assert_eq!(findings, scan(Path::Portable));
    let mut known = Vec::new();
    KNOWN.find(data, &mut known);
    let mut spans = findings.iter().map(|found| found.start..found.end).chain(known.iter().map(|it| it.start..it.end));
    assert!(spans.all(|span| !span.is_empty() && span.end <= data.len()));
    assert!(KNOWN.hold_back(data) <= data.len());
}

/// A file that loads also compiles, and its bundle reaches a sidecar unchanged.
pub fn policy(data: &[u8]) {
    let Ok(loaded) = load("fuzz.yaml", data, Target::Standalone) else { return };
    let bundle = compile(loaded.policies, loaded.overrides, None).unwrap();
    assert_eq!(Bundle::from_json(&serde_json::to_string(&bundle).unwrap()).unwrap().digest, bundle.digest);
}

/// Only a log that holds the signed records, unchanged and in order, verifies.
pub fn audit(data: &[u8]) {
    const SIGNED: &str = include_str!("../../cases/audit/log");
    let checkpoints = Checkpoint::parse_all(include_str!("../../cases/audit/checkpoints")).unwrap();
    let mut verifier = Verifier::new(&checkpoints, Options::default()).unwrap();
    let verified = verifier.read("fuzz", data).is_ok() && verifier.finish().is_ok();
    let records = |log: &str| log.lines().filter_map(Record::from_line).collect::<Vec<_>>();
    let (signed, given) = (records(SIGNED), records(&String::from_utf8_lossy(data)));
    assert!(verified || data != SIGNED.as_bytes());
    let mut given = given.iter();
    assert!(!verified || signed.iter().all(|record| given.any(|other| other == record)));
}
