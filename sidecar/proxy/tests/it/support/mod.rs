//! What the tests share: the program under test, an upstream, and clients.

mod client;
mod memory;
mod program;
mod upstream;

use std::io::Write;
use std::time::Duration;

pub use client::*;
pub use program::*;
pub use upstream::*;

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Allows the test hosts, which all resolve to loopback, and leaves the default guards on.
pub const OPEN: &str = "egress: {rules: [{name: test, hosts: [api.test, other.test], action: Allow}]}";

/// Blocks credentials in both directions, and masks email addresses.
pub const GUARDED: &str = "egress: {rules: [{name: test, hosts: [api.test, other.test], action: Allow}]},
    guards: [{name: keys, credentials: {}, action: Block, phases: [Request, Response]},
             {name: mail, pii: {types: [Email]}, action: Mask, phases: [Request, Response]}]";

pub const HOST_ONLY: &str = "egress: {rules: [{name: test, hosts: [api.test], action: Allow, inspect: HostOnly}]}";

/// Put together here, so that no file holds something that looks like a token.
pub fn token() -> String {
    ["gh", "p_", "r8Kq2Lx7Vb4Nz", "9Tc1Wd6Hf3Jm5", "Py0Sg8Ua2E"].concat()
}

pub fn prose(bytes: usize) -> String {
    let sentence = "The river runs past the mill and on towards the sea. ";
    sentence.repeat(bytes / sentence.len() + 1)[..bytes].to_owned()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.expect("it did not happen in time")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    })
    .await;
}

/// Says that a test cannot run here, which is a failure in CI.
pub fn skip(why: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "this test must run in CI, but {why}");
    // Straight to the descriptor, since the harness hides what a passing test prints.
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn encode(coding: &str, plain: &[u8]) -> Vec<u8> {
    let level = flate2::Compression::fast();
    let mut encoded = Vec::new();
    match coding {
        "gzip" => flate2::write::GzEncoder::new(&mut encoded, level).write_all(plain),
        "deflate" => flate2::write::ZlibEncoder::new(&mut encoded, level).write_all(plain),
        "raw" => flate2::write::DeflateEncoder::new(&mut encoded, level).write_all(plain),
        "br" => brotli::CompressorWriter::new(&mut encoded, 4096, 1, 22).write_all(plain),
        "zstd" => zstd::stream::copy_encode(plain, &mut encoded, 1),
        other => panic!("no coding {other}"),
    }
    .unwrap();
    encoded
}
