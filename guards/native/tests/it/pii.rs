//! Personal data, from the cases in `pii.txt`.

use outrider_native::{PiiType, Wanted};

use crate::{cases, scan, scan_under};

#[test]
fn each_case_is_found_exactly_as_marked() {
    let mut wrong = Vec::new();
    for case in cases(include_str!("pii.txt")) {
        let parts = case.split(['⟦', '⟧']).enumerate();
        let text: String =
            parts.map(|(index, part)| if index % 2 == 1 { part.split_once(' ').unwrap().1 } else { part }).collect();
        let mut marked = text.clone();
        for found in scan(&text, Wanted::ALL_PII).iter().rev().filter(|f| f.score >= PiiType::DEFAULT_MIN_SCORE) {
            marked.replace_range(found.span(), &format!("⟦{} {}⟧", found.rule, &text[found.span()]));
        }
        if marked != case {
            wrong.push((case, marked));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_key_gives_context_to_a_bare_number() {
    for (key, value, rule) in
        [("ssn", "536904399", "Ssn"), ("homePhone", "2025550143", "Phone"), ("sin", "130692544", "CaSin")]
    {
        assert_eq!(scan_under(key, value, Wanted::ALL_PII)[0].rule, rule);
        assert_eq!(scan_under("count", value, Wanted::ALL_PII), []);
    }
}

#[test]
fn context_words_raise_the_score() {
    let score = |text| scan(text, Wanted::ALL_PII)[0].score;
    assert!(score("card 4111111111111111") > score("it is 4111111111111111"));
    assert!(score("it is 4111111111111111") > score("order 4111111111111111"));
}

#[test]
fn only_wanted_types_are_reported_and_an_unwanted_one_is_not_misread() {
    let text = "jo@example.com, call about GB29 NWBK 6016 1331 9268 19";
    assert_eq!(scan(text, Wanted::pii(PiiType::Phone)), []);
    assert_eq!(scan(text, Wanted::pii(PiiType::Iban)).len(), 1);
}

#[test]
fn an_address_within_a_url_is_reported_beside_it() {
    let found = scan("https://example.com/?to=jo%40example.org", Wanted::ALL_PII);
    assert_eq!(found.iter().map(|f| (f.rule, f.span())).collect::<Vec<_>>(), [("Url", 0..40), ("Email", 24..40)]);
}
