//! What a record costs: on the request's thread, and in all (chained, hashed and written), and to verify.

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use outrider_audit::{Config, Log, Options, Record, verify_files};

/// Few enough that the queue never turns one away.
const BURST: u64 = 2000;

fn record() -> Record<&'static str> {
    Record {
        id: "5f0c1e7a9b3d2c48",
        time: jiff::Timestamp::now(),
        pod: Some("agents/support-agent-7d9f8c6b5-x2x4k"),
        host: Some("api.anthropic.com"),
        port: Some(443),
        protocol: Some("anthropic"),
        method: Some("POST"),
        path: Some("/v1/messages"),
        status: Some(200),
        policy_digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef",
        ..Record::default()
    }
}

fn cpu_time(clock: rustix::time::ClockId) -> Duration {
    let time = rustix::time::clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Writes `count` records in bursts, and gives the CPU time that `clock` counted.
fn write(file: &Path, count: u64, clock: rustix::time::ClockId) -> Duration {
    let log = Log::open(Config { file: Some(file.to_owned()), ..Config::default() }).unwrap();
    let started = cpu_time(clock);
    for number in 1..=count {
        log.record(black_box(&record()));
        if number % BURST == 0 {
            std::thread::sleep(Duration::from_millis(5));
            while !log.healthy() {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }
    log.close();
    assert_eq!(log.lost(), 0);
    cpu_time(clock) - started
}

fn audit(criterion: &mut Criterion) {
    use rustix::time::ClockId::{ProcessCPUTime, ThreadCPUTime};
    const RECORDS: u64 = 20_000;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("audit.jsonl");
    let mut group = criterion.benchmark_group("audit");
    group.throughput(Throughput::Elements(RECORDS)).sample_size(10);
    group.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    for (name, clock) in [("cpu of the caller", ThreadCPUTime), ("cpu of all threads", ProcessCPUTime)] {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| write(&file, RECORDS, clock)).sum());
        });
    }
    let short = [folder.path().join("short.jsonl")];
    write(&short[0], RECORDS, ThreadCPUTime);
    group.bench_function("verify", |bencher| {
        bencher.iter(|| assert_eq!(verify_files(&short, &[], Options::default()).unwrap().records, RECORDS));
    });
}

criterion_group!(benches, audit);
criterion_main!(benches);
