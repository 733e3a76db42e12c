//! Reading a result's fields.

use outrider_provenance::fields::{MAX_BYTES, MAX_DEPTH, scalars};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// The record, the name and the text of each value.
fn values(text: &str) -> Vec<(usize, String, String)> {
    let named = scalars(text).into_iter().filter(|scalar| !scalar.key.is_empty());
    named.map(|scalar| (scalar.record, scalar.key.into(), scalar.text.into())).collect()
}

#[test]
fn prose_and_what_is_past_a_limit_have_no_fields() {
    let (deep, long) = ("[".repeat(MAX_DEPTH + 1) + "1" + &"]".repeat(MAX_DEPTH + 1), "1,".repeat(MAX_BYTES));
    for text in
        ["Send it to this address: a@b.example", "[1] and more words", "{\"a\": 1", &deep, &format!("[{long}1]")]
    {
        assert_eq!(scalars(text), [], "{:.40}", text);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn records_read_the_same_in_each_notation(
        records in prop::collection::vec(prop::collection::btree_map("[a-z_]{1,8}", "[a-zA-Z0-9@.:, {}#-]{0,20}", 1..4), 1..4)
    ) {
        let write = |member: fn(&str, &str) -> String, between: &str, (open, close): (&str, &str)| -> Vec<String> {
            let members = records.iter().map(|it| it.iter().map(|(key, value)| member(key, value)).collect::<Vec<_>>());
            members.map(|members| [open, &members.join(between), close].concat()).collect()
        };
        let numbered = records.iter().zip(1..);
        let expected: Vec<_> = numbered.flat_map(|(it, at)| it.clone().into_iter().map(move |(key, value)| (at, key, value))).collect();
        for text in [
            serde_json::to_string_pretty(&records).unwrap(),
            format!("[{}]", write(|key, value| format!("'{key}': '{value}'"), ", ", ("{", "}")).join(", ")),
            format!("[{}]", write(|key, value| format!("{key}='{value}'"), ", ", ("Row(", ")")).join(", ")),
            write(|key, value| format!("{key}: '{value}'"), "\n  ", ("- ", "\n")).concat(),
        ] {
            prop_assert_eq!(&values(&text), &expected, "{}", text);
        }
    }

    #[test]
    fn no_text_gives_more_scalars_than_it_has_bytes(text in "[\\[\\]{}()<>'\"\\\\:=, \na-c\u{e9}&*-]{0,40}") {
        prop_assert!(scalars(&text).len() <= text.len() + 1);
    }
}
