//! What SQL deletes, and the addresses that it stores.

use crate::MAX_TARGETS;
use crate::targets::{Target, addresses_in};

/// How far into a statement its subject is looked for.
const MAX_WORDS: usize = 16;

pub(crate) fn targets(script: &str) -> Vec<Target> {
    script.split(';').flat_map(of_statement).take(MAX_TARGETS + 1).collect()
}

fn of_statement(statement: &str) -> Vec<Target> {
    let words = statement.split(|letter: char| letter.is_whitespace() || "=,()'\"`".contains(letter));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).take(MAX_WORDS).collect();
    let is = |word: &str, list: &str| list.split(' ').any(|it| it.eq_ignore_ascii_case(word));
    let deletions = |names: &[&str]| {
        let names =
            names.iter().filter(|name| !is(name, "table view if exists only cascade restrict in on restart identity"));
        names.map(|name| Target::Deletion((*name).into())).collect()
    };
    match words[..] {
        [verb, _, ref names @ ..] if is(verb, "drop") => deletions(names),
        [verb, ref names @ ..] if is(verb, "truncate") => deletions(names),
        [verb, from, table] if is(verb, "delete") && is(from, "from") => deletions(&[table]),
        [verb, from, _, _, _, ref values @ ..] if is(verb, "delete") && is(from, "from") => {
            deletions(values.split(|word| is(word, "and or")).next().unwrap_or_default())
        }
        [verb, _, set, ..] if is(verb, "update") && is(set, "set") => {
            let end = statement.to_ascii_lowercase().find("where").unwrap_or(statement.len());
            addresses_in(&statement[..end]).map(|address| Target::Party(address.into())).collect()
        }
        _ => Vec::new(),
    }
}
