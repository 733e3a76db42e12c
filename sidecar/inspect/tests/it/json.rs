//! The tokeniser and the splicer, against serde_json.

use outrider_inspect::body::{Body, Leaf, LeafKind};
use outrider_inspect::edit::{Edit, splice};
use outrider_inspect::json::{Document, canonical, remove_items};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::rig::parse;

fn values() -> impl Strategy<Value = Value> {
    let text = "[ab\"\\\\\n\u{1}\u{e9}\u{1f600} ]{0,40}";
    let leaf = prop_oneof![Just(Value::Null), any::<i32>().prop_map(Value::from), text.prop_map(Value::from)];
    leaf.prop_recursive(4, 30, 5, |inner| {
        let object = prop::collection::btree_map("[c-e\"]{0,3}", inner.clone(), 0..5).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..5).prop_map(Value::from), object]
    })
}

/// As Python writes it: every character beyond ASCII escaped.
fn ascii(value: &Value) -> String {
    let escape = |unit: u16| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    format!("{value:#}").encode_utf16().map(escape).collect()
}

fn replaced(value: &Value) -> Value {
    match value {
        Value::String(text) => text.replace('a', "\"\n").into(),
        Value::Array(items) => items.iter().map(replaced).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| (key.clone(), replaced(value))).collect(),
        other => other.clone(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_document_reads_as_serde_json_reads_it(value in values()) {
        let (source, mut spelled) = (ascii(&value), Vec::new());
        canonical(Document::parse(source.as_bytes(), 64).unwrap().root(), &mut spelled);
        prop_assert_eq!(parse(spelled), value);
    }

    #[test]
    fn edits_of_decoded_text_land_on_the_right_bytes(value in values()) {
        let source = ascii(&value);
        let document = Document::parse(source.as_bytes(), 64).unwrap();
        let mut edits = Body::Json(document).walk(&mut |leaf: Leaf<'_>, edits: &mut Vec<Edit>| {
            let places = (0..leaf.text.len()).filter(|&at| leaf.text[at] == b'a' && leaf.kind == LeafKind::Value);
            edits.extend(places.map(|at| Edit::structural(at..at + 1, b"\"\n")));
        });
        prop_assert_eq!(parse(splice(source.as_bytes(), &mut edits)), replaced(&value));
    }

    #[test]
    fn removing_elements_leaves_the_others(gone in prop::collection::vec(any::<bool>(), 0..6)) {
        let (source, mut edits) = (format!("{:#}", Value::from(gone.clone())), Vec::new());
        remove_items(Document::parse(source.as_bytes(), 64).unwrap().root(), |item| item.raw() == b"true", &mut edits);
        prop_assert_eq!(parse(splice(source.as_bytes(), &mut edits)), gone.into_iter().filter(|gone| !gone).collect::<Value>());
    }

    #[test]
    fn whatever_serde_json_accepts_is_accepted(source in "[\\[\\]{}\",:1a\\\\ ]{0,12}") {
        let ours = Document::parse(source.as_bytes(), 64);
        prop_assert!(ours.is_ok() || serde_json::from_str::<Value>(&source).is_err());
    }
}

#[test]
fn a_document_follows_edits_inside_its_strings_and_no_others() {
    let source = br#"{"a": ["one", "", 12], "b": {"c": "two"}}"#;
    let follows = |edits: &[(usize, usize, &str)]| {
        let mut edits = edits.iter().map(|&(start, end, text)| Edit::structural(start..end, text.as_bytes())).collect();
        let edited = splice(source, &mut edits);
        let document = Document::parse(source, 8).unwrap().with_strings_edited(&edits, edited.clone().into());
        let nodes = |document: Document<'_>| format!("{:?}", document.nodes);
        document.map(|document| assert_eq!(nodes(document), nodes(Document::parse(&edited, 8).unwrap()))).is_some()
    };
    assert!(follows(&[(8, 11, "1"), (15, 15, "a\\nb"), (35, 36, ""), (38, 38, "\\\"")]));
    for edit in [(2, 3, "key"), (18, 20, "3"), (7, 12, "null"), (8, 11, "x\", \"y"), (8, 11, "x\\")] {
        assert!(!follows(&[edit]), "{edit:?}");
    }
}
