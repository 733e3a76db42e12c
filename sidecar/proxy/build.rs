//! Links the release program with `hot-code.ld`, which keeps the code of a request on few pages.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=hot-code.ld");
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    // lld and GNU ld take the script. Another linker may not.
    let usual_linker = !flags.contains("fuse-ld") && !flags.contains("ld-path") && var("RUSTC_LINKER").is_err();
    if var("PROFILE").is_ok_and(|profile| profile == "release")
        && flags.contains("symbol-mangling-version=v0")
        && usual_linker
        && let Ok(folder) = var("CARGO_MANIFEST_DIR")
    {
        println!("cargo::rustc-link-arg-bin=outrider=-T{folder}/hot-code.ld");
    }
}
