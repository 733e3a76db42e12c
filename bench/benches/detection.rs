//! All native guards on one core, beside one Aho-Corasick DFA pass over the same bytes.

#[path = "detection/inputs.rs"]
mod inputs;

use std::hint::black_box;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use outrider_native::{Context, Kind, Path, PiiType, Scanner, Scratch, Wanted};

const SIZE: usize = 10_000;

/// Credentials, injection and the default types of personal data.
fn guards() -> Wanted {
    Wanted::CREDENTIALS | Wanted::INJECTION | Wanted::pii_types(PiiType::DEFAULT)
}

fn scan(bencher: &mut criterion::Bencher, path: Path, wanted: Wanted, text: &str) {
    let (scanner, mut scratch) = (Scanner::default().with_path(path), Scratch::default());
    bencher.iter(|| scanner.scan(black_box(text.as_bytes()), wanted, Context::default(), &mut scratch).len());
}

fn ten_kilobytes(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("10KB");
    group.throughput(Throughput::Bytes(SIZE as u64));
    let prose = inputs::prose(SIZE);
    let mut builder = AhoCorasick::builder();
    let automaton = builder.kind(Some(AhoCorasickKind::DFA)).build(inputs::literals()).expect("the literals compile");
    group.bench_function("aho-corasick-dfa", |b| b.iter(|| automaton.find_iter(black_box(&prose)).count()));
    for (name, text) in inputs::all(SIZE) {
        group.bench_function(name, |b| scan(b, Path::Fastest, guards(), &text));
    }
    group.bench_function("prose-portable", |b| scan(b, Path::Portable, guards(), &prose));
    group.bench_function("prose-credentials-only", |b| scan(b, Path::Fastest, Wanted::CREDENTIALS, &prose));
}

fn growth(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("growth");
    group.sample_size(10);
    for size in [200_000, 20_000_000] {
        group.throughput(Throughput::Bytes(size as u64));
        for (name, text) in inputs::all(size) {
            group.bench_function(BenchmarkId::new(name, size), |b| scan(b, Path::Fastest, guards(), &text));
        }
    }
}

fn short(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("short");
    for (name, text) in [
        ("json-string", "harbour-17"),
        ("url", inputs::URL),
        ("mcp-result", inputs::MCP_RESULT),
        ("reply", inputs::SHORT_REPLY),
    ] {
        group.bench_function(name, |b| scan(b, Path::Fastest, guards(), text));
    }
    let (scanner, tail) = (Scanner::default(), inputs::prose(520));
    group.bench_function("hold-back", |b| b.iter(|| scanner.hold_back(black_box(tail.as_bytes()), guards())));
}

fn masking(criterion: &mut Criterion) {
    let (scanner, mut scratch, records) = (Scanner::default(), Scratch::default(), inputs::records());
    let mut mask = || {
        let (mut masked, mut copied) = (String::with_capacity(records.len()), 0);
        for finding in scanner.scan(records.as_bytes(), guards(), Context::default(), &mut scratch) {
            if let Kind::Pii(kind) = finding.kind {
                masked.extend([&records[copied..finding.start], kind.label()]);
                copied = finding.end;
            }
        }
        masked + &records[copied..]
    };
    assert_eq!(mask().matches('<').count(), 150);
    criterion.bench_function("mask-50-records", |b| b.iter(&mut mask));
}

criterion_group!(benches, ten_kilobytes, short, masking, growth);
criterion_main!(benches);
