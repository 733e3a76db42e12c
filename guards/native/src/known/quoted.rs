//! How file formats write a value in which a character must be doubled or quoted. No escape character marks these
//! spellings, so they are listed as needles and cost a search nothing.

/// Each character's other spellings: in SQL and YAML, a shell, CSV, Compose and Make, and INI and systemd files.
const SPELLINGS: [(u8, &[&str]); 4] =
    [(b'\'', &["''", "'\"'\"'", "'\\''"]), (b'"', &["\"\""]), (b'$', &["$$"]), (b'%', &["%%"])];

/// Every other spelling of `value`. Formats nest, as Compose's does in YAML, so the characters vary independently.
pub(super) fn spellings(value: &[u8]) -> Vec<Vec<u8>> {
    let mut all = vec![value.to_vec()];
    // The shell's spelling adds double quotes, which must stay single.
    for (character, others) in SPELLINGS.iter().rev().filter(|(character, _)| value.contains(character)) {
        for index in 0..all.len() {
            for other in *others {
                let parts: Vec<_> = all[index].split(|byte| byte == character).collect();
                all.push(parts.join(other.as_bytes()));
            }
        }
    }
    all.split_off(1)
}
