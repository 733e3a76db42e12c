//! Known secrets in each of their forms, whole and at every split.

use data_encoding::{BASE32, BASE64, BASE64_MIME, BASE64URL, HEXLOWER, HEXUPPER};
use proptest::prelude::*;

use super::*;

const VALUE: &str = "orange/walrus+\"café\" 1987?>";

fn find(secrets: &KnownSecrets, text: impl AsRef<[u8]>) -> Vec<KnownMatch> {
    let mut found = Vec::new();
    secrets.find(text.as_ref(), &mut found);
    found
}

fn spellings() -> Vec<String> {
    let mut spellings = vec![
        VALUE.bytes().map(|byte| format!("%{byte:02X}")).collect(),
        VALUE.bytes().map(|byte| format!("%25{byte:02x}")).collect(),
        "orange%2Fwalrus%2B%22caf%C3%A9%22+1987%3F%3E".into(),
        r#"orange\/walrus+\"caf\u00e9\" 1987?\u003E"#.into(),
        HEXLOWER.encode(VALUE.as_bytes()),
        HEXUPPER.encode(VALUE.as_bytes()),
    ];
    for padding in 0..60 {
        let inside = format!("{}{VALUE} and more", "x".repeat(padding));
        spellings.extend([BASE64, BASE64URL, BASE64_MIME, BASE32].map(|encoding| encoding.encode(inside.as_bytes())));
    }
    spellings
}

#[test]
fn a_value_is_found_in_every_encoding_at_every_alignment() {
    let secrets = KnownSecrets::new(["something else", VALUE]);
    for spelling in spellings() {
        let found = find(&secrets, format!("see: {spelling} ."));
        assert!(matches!(found[..], [KnownMatch { index: 1, encoded: true, .. }]), "{spelling}: {found:?}");
    }
}

#[test]
fn an_escaped_value_is_spanned_in_the_original_bytes() {
    let secrets = KnownSecrets::new([VALUE]);
    for spelling in &spellings()[..6] {
        let found = find(&secrets, format!("50%25 {spelling}%20"));
        assert_eq!((found[0].start, found[0].end), (6, 6 + spelling.len()), "{spelling}");
    }
}

#[test]
fn a_plain_value_beside_an_escape_is_reported_once_as_plain() {
    let found = find(&KnownSecrets::new(["plain-value-1"]), "a%20b plain-value-1");
    assert_eq!(found, [KnownMatch { index: 0, start: 6, end: 19, encoded: false }]);
}

#[test]
fn a_last_newline_is_not_part_of_the_value() {
    assert_eq!(find(&KnownSecrets::new(["from-a-file\r\n"]), "x from-a-file y").len(), 1);
}

#[test]
fn short_values_are_skipped_and_reported() {
    let secrets = KnownSecrets::new(["admin", "long enough", "true\n\n\n\n\n"]);
    assert_eq!(secrets.skipped(), [0, 2]);
    assert_eq!(find(&secrets, "admin is true"), []);
}

#[test]
fn only_what_could_begin_a_secret_is_held_back() {
    let secrets = KnownSecrets::new([VALUE]);
    assert_eq!(secrets.hold_back(b"nothing to see here."), 20);
    assert_eq!(secrets.hold_back(b"an orange/wal"), 3);
    for spelling in &spellings()[..6] {
        for cut in (1..spelling.len()).filter(|cut| spelling.is_char_boundary(*cut)) {
            assert_eq!(secrets.hold_back(format!("so, {}", &spelling[..cut]).as_bytes()), 4, "{}", &spelling[..cut]);
        }
    }
}

proptest! {
    #[test]
    fn skipping_ahead_misses_nothing(
        values in prop::collection::vec("[a-c]{8,40}", 1..8),
        gaps in prop::collection::vec("[a-c ]{0,30}", 8),
    ) {
        let text: String = values.iter().zip(&gaps).flat_map(|(value, gap)| [gap.as_str(), value]).collect();
        let found = find(&KnownSecrets::new(&values), &text);
        for value in &values {
            for start in (0..text.len()).filter(|start| text[*start..].starts_with(value)) {
                prop_assert!(found.iter().any(|item| item.start <= start && start + value.len() <= item.end));
            }
        }
        prop_assert!(found.iter().all(|item| text[item.start..item.end] == values[item.index]));
    }
}

#[test]
fn a_secret_is_found_once_wherever_it_lies_between_two_windows() {
    let secret = "walrus and carpenter";
    let escaped: String = secret.bytes().map(|byte| format!("%25{byte:02x}")).collect();
    let known = KnownSecrets::new([secret]);
    for (form, before) in [(secret, 0), (secret, 1), (secret, 19), (secret, 20), (&escaped, 2), (&escaped, 51)] {
        let (start, mut found) = (super::WINDOW - before, Vec::new());
        known.find(format!("{}{form}...", ".".repeat(start)).as_bytes(), &mut found);
        assert_eq!(found.iter().map(|it| (it.start, it.end)).collect::<Vec<_>>(), [(start, start + form.len())]);
    }
}

#[test]
fn a_value_is_found_and_held_back_as_file_formats_write_it() {
    for (value, spellings) in [
        (
            "wal&rus<7\"z",
            &["wal&amp;rus&lt;7&quot;z", "wal&#38;rus&#x3C;7&#034;z", "wal&amp;amp;rus&amp;lt;7\\\"z"][..],
        ),
        ("wal&rus<7\"z", &["wal&rus<7\"\"z", "wal\\u0026amp;rus\\u0026lt;7\"z"]),
        ("it's a $walrus", &["it''s a $walrus", "it's a $$walrus", "it''s a $$walrus", "it\\'s\\ a\\ \\$walrus"]),
        ("it's a $walrus", &["it'\"'\"'s a $walrus", "it'\\''s a $walrus", "it'\\\"'\\\"'s a $walrus"]),
        ("wal%41rus&7", &["wal%41rus&amp;7", "wal%%41rus&7"]),
    ] {
        let secrets = KnownSecrets::new([value]);
        for spelling in spellings {
            let found = find(&secrets, format!("x = '{spelling}';"));
            assert_eq!(
                found,
                [KnownMatch { index: 0, start: 5, end: 5 + spelling.len(), encoded: true }],
                "{spelling}"
            );
            for cut in 1..spelling.len() {
                assert_eq!(
                    secrets.hold_back(format!("so, {}", &spelling[..cut]).as_bytes()),
                    4,
                    "{}",
                    &spelling[..cut]
                );
            }
        }
    }
}
