//! Writes the cl100k vocabulary as a flat table, which costs the sidecar no memory until token ids are read.

use std::{env, error::Error, fs, path::PathBuf};

/// The ids below this are ordinary tokens.
const TOKENS: u32 = 100_256;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let (vocabulary, folder) = (tiktoken_rs::cl100k_base()?, PathBuf::from(env::var("OUT_DIR")?));
    let (mut text, mut offsets) = (Vec::new(), 0_u32.to_le_bytes().to_vec());
    for id in 0..TOKENS {
        text.extend(vocabulary.decode_bytes(&[id])?);
        offsets.extend(u32::try_from(text.len())?.to_le_bytes());
    }
    fs::write(folder.join("cl100k.text"), text)?;
    Ok(fs::write(folder.join("cl100k.offsets"), offsets)?)
}
