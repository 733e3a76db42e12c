//! Credentials: keys with a known prefix, values with a telling name or label, passwords in URLs, and private keys.

pub(crate) mod assigned;
pub(crate) mod checks;
mod columns;
pub(crate) mod connections;
pub(crate) mod examples;
pub(crate) mod foreign;
pub(crate) mod labelled;
pub(crate) mod logins;
pub(crate) mod names;
mod options;
mod password;
pub(crate) mod pem;
pub(crate) mod phrase;
mod prefixed;
pub(crate) mod rules;
mod url;
pub(crate) mod wallet;

use std::ops::Range;

pub(crate) use prefixed::Prefixed;

use crate::bytes::before;
use crate::classify::{Block, Classes, Path, ahead, behind, bits};
use crate::{Finding, Kind};

/// The name of every built-in credential rule.
pub fn credential_rule_names() -> impl Iterator<Item = &'static str> {
    rules::RULES.all.iter().map(|rule| rule.name)
}

/// Whether this is what a secret is called, such as `DB_PASSWORD`, `--api-key` or `/prod/db/password`.
pub fn is_secrets_name(name: &[u8]) -> bool {
    names::of_key(name).is_some_and(|(_, role)| role != names::Role::Vague)
}

fn generic(rule: &'static str, span: Range<usize>, score: f32) -> Finding {
    Finding { generic: true, ..Finding::new(Kind::Credential, rule, span, score) }
}

/// Finds the credentials that punctuation leads to. Those with a prefix are found from runs, by [`Prefixed`].
#[inline(always)]
pub(crate) fn by_syntax(text: &[u8], classes: &Classes, path: Path, out: &mut Vec<Finding>) {
    let mut done = 0;
    let mut confirm = |position: usize| {
        let found = match text[position..] {
            _ if position < done => None,
            [b':', b'/', b'/', ..] => url::at_scheme(text, position),
            [b':', b':', ..] | [b'=', b'=', ..] => None,
            [b':' | b'=', ..] => assigned::at_separator(text, position)
                .or_else(|| pem::putty(text, position))
                .or_else(|| connections::after_port(text, position)),
            [b'-', b'-', b'-', ..] => pem::at_dashes(text, position),
            [b'-', ..] if before(text, position, 1) == b' ' => options::at_dash(text, position),
            _ => None,
        };
        if let Some(finding) = found {
            done = finding.end;
            out.push(finding);
        }
    };
    if path == Path::Reference {
        return (0..text.len()).for_each(confirm);
    }
    let mut previous = &Block::default();
    for (offset, block, next) in classes.pairs() {
        let armour = block.dash & ahead(block.dash, next.dash, 1) & behind(block.alpha, previous.alpha, 1);
        let opens_word = block.dash & behind(block.gap, previous.gap, 1);
        let option = opens_word & ahead(block.alpha | block.dash, next.alpha | next.dash, 1);
        previous = block;
        let slashes = ahead(block.symbol, next.symbol, 1) & ahead(block.symbol, next.symbol, 2);
        let mut candidates = armour | option | block.separator & slashes;
        for bit in bits(block.separator) {
            candidates |= u64::from(assigned::may_follow_name(text, offset + bit)) << bit;
        }
        bits(candidates).for_each(|bit| confirm(offset + bit));
    }
}
