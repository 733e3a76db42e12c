//! A module that can't be used is refused with its cause.

use std::path::Path;

use outrider_wasm::{GuardSpec, Module};
use serde_json::{Value, json};

use crate::{HOST, guards_dir, misbehaving_with, module, settings, spec};

const LIMIT: usize = 1 << 20;

fn refusal(bytes: &[u8]) -> String {
    Module::new(bytes, LIMIT).unwrap_err().to_string()
}

/// A real guard, with a name changed wherever it occurs.
fn renamed(from: &str, to: &str) -> Vec<u8> {
    let mut bytes = module("replace-text").bytes().to_vec();
    while let Some(at) = bytes.windows(from.len()).position(|window| window == from.as_bytes()) {
        bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
    }
    bytes
}

#[test]
fn a_corrupt_module_is_refused() {
    let good = module("replace-text");
    for bytes in [&b""[..], b"<html>Not found</html>", b"\0asm", &good.bytes()[..good.bytes().len() / 2]] {
        assert!(refusal(bytes).starts_with("not a valid WebAssembly component: "), "{}", refusal(bytes));
    }
}

#[test]
fn a_wrong_interface_is_refused_with_what_is_wrong() {
    for (bytes, cause) in [
        (b"\0asm\x01\0\0\0".to_vec(), "this is a core module"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "exports nothing"),
        (renamed("judge@1.0.0", "judge@2.0.0"), "exports outrider:guard/judge@2.0.0"),
        (renamed("outrider:guard/log@1.0.0", "wasi:sockets/netwk@0.2.0"), "imports wasi:sockets/netwk@0.2.0"),
        (renamed("replacement", "substituted"), "`inspect` is missing from outrider:guard/judge@1.0.0, or has other"),
        (renamed("write", "print"), "`write` is missing"),
    ] {
        let refusal = refusal(&bytes);
        assert!(refusal.starts_with("wrong interface: ") && refusal.contains(cause), "{cause}: {refusal}");
    }
}

/// A real guard that also holds a core module of one section, and instantiates it `instances` times.
fn with_core_module(section: &[u8], instances: u8) -> Vec<u8> {
    let guard = module("replace-text");
    let index = guard.bytes().windows(8).filter(|window| *window == b"\0asm\x01\0\0\0").count() as u8;
    let core = [b"\0asm\x01\0\0\0", section].concat();
    let instantiations = [0, index, 0].repeat(instances.into());
    let sections = [&[1, core.len() as u8][..], &core, &[2, 1 + 3 * instances, instances], &instantiations];
    [guard.bytes(), &sections.concat()[..]].concat()
}

#[test]
fn a_module_that_would_not_fit_the_pool_is_refused_without_being_compiled() {
    let (memory, table) = ([5, 3, 1, 0, 1], [4, 4, 1, 0x70, 0, 1]);
    let table_of_32768 = [4, 6, 1, 0x70, 0, 0x80, 0x80, 2];
    assert!(Module::new(&with_core_module(&table, 1), LIMIT).is_ok());
    for (bytes, cause) in [
        (with_core_module(&memory, 1), "2 memories, and a guard may have 1"),
        (with_core_module(&table, 5), "tables, and a guard may have 4"),
        (with_core_module(&table_of_32768, 1), "32768 elements in a table"),
        (with_core_module(&[], 17), "core instances, and a guard may have 16"),
    ] {
        assert!(refusal(&bytes).contains(cause), "{}", refusal(&bytes));
    }
}

#[test]
fn a_wrong_digest_is_refused_with_both_digests() {
    let (one, other) = (module("replace-text"), module("prompt-injection"));
    assert!(Module::with_digest(one.bytes(), one.digest(), LIMIT).is_ok());
    let refusal = Module::with_digest(one.bytes(), other.digest(), LIMIT).unwrap_err().to_string();
    assert!(refusal.contains(one.digest()) && refusal.contains(other.digest()), "{refusal}");
}

#[test]
fn a_huge_module_is_refused_without_being_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(64 << 30).unwrap();
    let refusal = Module::from_file(file.path(), LIMIT).unwrap_err().to_string();
    assert!(refusal.contains("1048576 bytes (OUTRIDER_MAX_MODULE_BYTES)"), "{refusal}");
}

#[test]
fn a_config_that_does_not_fit_names_the_field() {
    let config = json!({"replace": [{"find": "a", "with": 7}]});
    let refusal = HOST.load(&module("replace-text"), &spec(&config)).err().unwrap().to_string();
    assert!(refusal.contains("config.replace[0].with: want string"), "{refusal}");
}

#[test]
fn too_little_memory_to_start_is_found_at_load() {
    let refusal = misbehaving_with(GuardSpec { memory: 4096, ..spec(&Value::Null) }).err().unwrap().to_string();
    assert!(refusal.contains("wasm.memory"), "{refusal}");
}

#[test]
fn code_is_shared_while_a_guard_lives_and_freed_with_the_last() {
    let (module, config) = (module("replace-text"), json!({"replace": [{"find": "a", "with": "b"}]}));
    let guard = HOST.load(&module, &spec(&config)).unwrap();
    assert!(HOST.load_cached(module.digest(), &spec(&config)).unwrap().is_ok());
    assert!(HOST.load_cached(module.digest(), &spec(&Value::Null)).unwrap().is_err(), "the config is still checked");
    drop(guard);
    assert!(HOST.load_cached(module.digest(), &spec(&config)).is_none());
}

#[test]
fn a_builtin_is_found_by_name_and_never_by_path() {
    let find = |reference: &str| settings().local_module(reference, Path::new("")).map_err(|error| error.to_string());
    assert_eq!(find("builtin://replace-text").unwrap().digest(), module("replace-text").digest());
    assert!(guards_dir().join("test/misbehaving.wasm").exists());
    assert!(find("builtin://test/misbehaving").unwrap_err().ends_with("it has prompt-injection, replace-text"));
    assert!(find("oci://registry.example/guard:1").unwrap_err().contains("only the operator can fetch"));
}
