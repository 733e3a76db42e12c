//! Tests of the scanner through its public interface.

mod credentials;
mod custom;
mod files;
mod injection;
mod noise;
mod pii;
mod printed;
mod properties;
mod streams;

use outrider_native::{Context, Finding, Scanner, Scratch, Wanted};

fn scan(text: impl AsRef<[u8]>, wanted: Wanted) -> Vec<Finding> {
    scan_under("", text, wanted)
}

fn scan_under(key: &str, text: impl AsRef<[u8]>, wanted: Wanted) -> Vec<Finding> {
    Scanner::default().scan(text.as_ref(), wanted, Context::key(key.as_bytes()), &mut Scratch::default()).to_vec()
}

/// The cases of a data file: one a line, with `\n` for a line break.
fn cases(file: &'static str) -> impl Iterator<Item = String> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with("# ")).map(|line| line.replace("\\n", "\n"))
}

/// Bytes that look random, the same for the same seed.
fn noise(mut seed: u64, length: usize) -> Vec<u8> {
    let next = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 56) as u8
    };
    std::iter::repeat_with(next).take(length).collect()
}
