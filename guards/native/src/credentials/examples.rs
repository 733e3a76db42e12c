//! Fills in the rules' example templates. Keys are made at run time, so that no file holds one that looks real.

use super::rules::{Piece, RULES, in_class, parse_shape};

/// A text that a credential rule must match, and one like it that no rule may.
#[derive(Clone, Debug)]
pub struct Example {
    pub rule: &'static str,
    pub matching: String,
    pub near_miss: String,
}

/// An example for every credential rule, with random characters drawn from `seed`.
pub fn credential_examples(seed: u64) -> impl Iterator<Item = Example> {
    RULES.all.iter().zip(seed << 16..).map(|(rule, seed)| Example {
        rule: rule.name,
        matching: fill_template(rule.example, seed),
        near_miss: fill_template(rule.near_miss, seed),
    })
}

/// Replaces each `{a36}` and the like, as `rules.txt` describes them, with random characters.
pub fn fill_template(template: &str, mut seed: u64) -> String {
    let mut template = template.replace("\\n", "\n");
    if template.contains("{basic}") {
        let pair = fill_template("deploy:{L8}7!{a6}", seed);
        template = template.replace("{basic}", &data_encoding::BASE64.encode(pair.as_bytes()));
    }
    if template.contains("{phrase}") {
        template = template.replace("{phrase}", &super::phrase::example(seed));
    }
    if template.contains("{wif}") {
        let base58 = fill_template("{a49}", seed).replace(['0', 'O', 'I', 'l'], "7");
        template = template.replace("{wif}", &base58);
    }
    let mut random = std::iter::repeat_with(move || {
        seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        ((seed ^ seed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 57) as u8
    });
    let mut text = Vec::new();
    for piece in parse_shape(&template) {
        match piece {
            Piece::Byte(byte) => text.push(byte),
            Piece::Run { class, min, .. } => {
                let hex = in_class(b'F', class) && !in_class(b'G', class);
                let fits = |byte: &u8| in_class(*byte, class) && !(hex && byte.is_ascii_uppercase());
                text.extend(random.by_ref().filter(fits).take(min));
            }
        }
    }
    String::from_utf8_lossy(&text).into_owned()
}
