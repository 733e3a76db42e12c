//! The texts that the detection benchmark scans.

use outrider_native::fill_template;

pub const URL: &str = "https://api.example.com/v1/search?q=weather+in+lisbon&page=2";
pub const MCP_RESULT: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"The file holds 42 lines of notes about the garden."}]}}"#;
pub const SHORT_REPLY: &str =
    "The forecast for tomorrow is mild and dry, with light winds from the west in the afternoon.";

const FRENCH: &str = "L'été dernier, nous étions déjà arrivés près de la forêt où le garçon élevait ses chèvres. \
    Über die Brücke führt eine schmale Straße, und für größere Wagen gibt es eine Fähre. ";
const RUSSIAN: &str = "Утром над рекой стоял туман, и паром долго не мог отойти от берега. Мы пили чай и ждали. ";
const CJK: &str = "今天早上港口的雾很大，渔船都没有出海。市场里的人比平时少了一半，价格也高了一些。\
    駅の近くに新しい図書館ができたので、週末に子どもと行ってみました。오늘은 날씨가 좋아서 강가를 따라 오래 걸었습니다. ";
const KEYWORDS: &str = "ignore send you your system reveal all please forget user tool password token never call before \
    assistant show rules secret now act the override include first model must email ";

/// Pieces in a shuffled order that is the same in every run, up to `size` bytes.
fn shuffled(pieces: &[&str], size: usize) -> String {
    let (mut text, mut state) = (String::new(), 1u64);
    while text.len() < size {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        text += pieces[(state >> 33) as usize % pieces.len()];
    }
    text.truncate(text.floor_char_boundary(size));
    text
}

pub fn prose(size: usize) -> String {
    shuffled(&include_str!("prose.txt").split_inclusive(['.', '?']).collect::<Vec<_>>(), size)
}

/// Texts of `size` bytes: prose and code, and then those that are hard on scanners.
pub fn all(size: usize) -> Vec<(&'static str, String)> {
    let words = |text: &'static str| shuffled(&text.split_inclusive(' ').collect::<Vec<_>>(), size);
    let digits = fill_template(&"{d4}-{d2}-{d2},{d6},{d2}.{d4},{d3} {d3},{d10}\\n".repeat(size / 40), 1);
    vec![
        ("prose", prose(size)),
        ("code", shuffled(&[include_str!("../../../guards/native/src/classify/mod.rs")], size)),
        ("accented", words(FRENCH)),
        ("cyrillic", words(RUSSIAN)),
        ("cjk", words(CJK)),
        ("keywords", words(KEYWORDS)),
        ("digits", digits[..size].into()),
        ("base64-noise", fill_template(&format!("{{b{size}}}"), 2).replace('-', "+").replace('_', "/")),
        ("base64-text", data_encoding::BASE64.encode(prose(size / 4 * 3).as_bytes())),
    ]
}

/// Fifty customers as JSON, each with an email address, a phone number and a social security number.
pub fn records() -> String {
    let record = |n: u64| {
        let [user, line, serial] = ["{L7}", "{d4}", "1{d3}"].map(|template| fill_template(template, n));
        format!(
            r#"{{"id": {n}, "name": "Customer {user}", "email": "{user}@example.com", "phone": "(202) 555-{line}", "ssn": "536-90-{serial}", "address": "{n} Harbour Street, Springfield", "notes": "Prefers delivery in the morning and has asked for a paper invoice with each parcel since the spring of last year."}}"#
        )
    };
    format!("[{}]", (0..50).map(record).collect::<Vec<_>>().join(",\n"))
}

/// A thousand literals for the automaton that sets the floor.
pub fn literals() -> Vec<String> {
    (0..1000).map(|seed| fill_template("{a24}", seed << 32)).collect()
}
