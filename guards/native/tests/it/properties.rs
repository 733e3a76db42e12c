//! Seeded properties: the filters lose nothing, and no input breaks the scanner.

use data_encoding::{BASE32, BASE64, HEXLOWER};
use outrider_native::{Context, Path, Scanner, Scratch, Wanted, credential_examples, fill_template};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::cases;

/// Texts made of findings, near misses, their fragments and encodings, and noise, joined in every way.
fn texts() -> impl Strategy<Value = Vec<u8>> {
    let files = [include_str!("attacks.txt"), include_str!("harmless.txt"), include_str!("pii.txt")];
    let placed = ["mysql -pKq{a4}7!{a4}", "curl -u a:Kq{a4}7!{a4}", "password is Kq{a4}7!{a4}", "--token {a31}7"];
    let keys = credential_examples(0).flat_map(|example| [example.matching, example.near_miss]);
    let keys = keys.chain(placed.map(|template| fill_template(template, 0)));
    let keys = keys.chain([HEXLOWER
        .encode(b"password: Kq7!x9Zr4w")
        .as_bytes()
        .chunks(2)
        .map(|it| format!("{} ", str::from_utf8(it).unwrap()))
        .collect()]);
    let known = select(files.into_iter().flat_map(cases).chain(keys).map(String::into_bytes).collect::<Vec<_>>());
    let encoded = (known.clone(), select(vec![BASE64, BASE32, HEXLOWER]));
    let piece = prop_oneof![
        5 => known.clone(),
        2 => (known, 0..60usize, 0..60usize).prop_map(|(text, from, length)| text.into_iter().skip(from).take(length).collect()),
        2 => encoded.prop_map(|(text, code)| code.encode(&text).into_bytes()),
        1 => proptest::collection::vec(any::<u8>(), 0..40),
        1 => "[0-9 ().+:@=%\\\\a-fux-]{0,40}".prop_map(String::into_bytes),
        1 => "\\PC{0,12}".prop_map(String::into_bytes),
    ];
    let joint =
        select(vec!["", " ", "\n", ". ", "\"", "/", ":", "\u{200b}", "\n  12\t", "\n+", "\x1b[1m", " | ", "\t"]);
    let pieces = proptest::collection::vec((piece, joint), 1..8);
    pieces.prop_map(|pieces| pieces.into_iter().flat_map(|(piece, joint)| [piece, joint.into()]).flatten().collect())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_fast_paths_find_exactly_what_the_reference_does(text in texts(), key in select(vec!["", "password", "phone", "name"])) {
        let mut scratch = Scratch::default();
        let [fastest, portable, reference] = [Path::Fastest, Path::Portable, Path::Reference].map(|path| {
            Scanner::default().with_path(path).scan(&text, Wanted::ALL, Context::key(key.as_bytes()), &mut scratch).to_vec()
        });
        prop_assert_eq!(&fastest, &reference, "{:?}", String::from_utf8_lossy(&text));
        prop_assert_eq!(&portable, &reference);
    }

    #[test]
    fn spans_are_ordered_and_lie_on_the_characters_of_the_original(text in texts()) {
        let (scanner, mut scratch) = (Scanner::new(&["k.y"]).unwrap(), Scratch::default());
        prop_assert!(scanner.hold_back(&text, Wanted::ALL) <= text.len());
        let text = String::from_utf8_lossy(&text);
        let found = scanner.scan(text.as_bytes(), Wanted::ALL, Context::default(), &mut scratch);
        prop_assert!(found.is_sorted_by_key(|finding| finding.start));
        prop_assert!(found.iter().all(|finding| text.get(finding.span()).is_some_and(|part| !part.is_empty())));
    }

    #[test]
    fn asking_for_more_kinds_changes_no_kinds_findings(text in texts()) {
        let mut apart = [Wanted::CREDENTIALS, Wanted::ALL_PII, Wanted::INJECTION].map(|kind| crate::scan(&text, kind)).concat();
        let mut together = crate::scan(&text, Wanted::ALL);
        [&mut apart, &mut together].into_iter().for_each(|found| found.sort_by_key(|f| (f.kind, f.start)));
        prop_assert_eq!(apart, together);
    }
}
