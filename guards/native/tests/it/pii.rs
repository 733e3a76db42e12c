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

#[test]
fn a_key_in_any_spelling_names_a_person_a_street_or_a_birth() {
    let names = [
        "full_name",
        "firstName",
        "Customer Name",
        "LASTNAME",
        "billing.given-name",
        "user[surname]",
        "patientname",
        "First_Name__c",
    ];
    let streets = ["street", "address_line1", "addressLine2", "Street Address", "shipping_address", "address", "ADDR1"];
    let births = ["dob", "date_of_birth", "birthDate", "Date of Birth", "customerDOB", "Geburtsdatum"];
    for (keys, values, rule) in [
        (
            &names[..],
            &["Li", "Zoë O'Hara", "van der Berg", "ngozi", "SMITH, JOHN", "Αθανασίου", "李雷"][..],
            "PersonName",
        ),
        (&["name"], &["Ann Lee", "Oluwaseun Adeyemi", "Piet van der Berg", "Alice", "Rose O'Hara"], "PersonName"),
        (&streets, &["4 Elm Rd", "Kerkstraat 9", "PO Box 12", "12 Main St\nSpringfield, IL 62701"], "StreetAddress"),
        (&births, &["1985-03-12", "1985-03-12T00:00:00Z", "3/12/85", "19850312", "March 3, 1985"], "BirthDate"),
    ] {
        for (key, value) in keys.iter().flat_map(|key| values.iter().map(move |value| (key, value))) {
            let found = scan_under(key, value, Wanted::ALL_PII);
            assert!(
                matches!(found[..], [it] if it.rule == rule && it.span() == (0..value.len())),
                "{key}: {value}: {found:?}"
            );
            assert_eq!(scan_under(key, value, Wanted::pii_types(PiiType::DEFAULT)), []);
        }
    }
}

#[test]
fn a_bare_name_or_address_of_a_thing_passes() {
    for value in
        ["Read", "Task", "Glob", "read_file", "lodash", "main.rs", "Claude Code", "GitHub MCP Server", "Premium Plan"]
    {
        assert_eq!(scan_under("name", value, Wanted::ALL_PII), [], "{value}");
    }
    for value in ["10.0.0.1", "jo@example.com", "db:5432", "0x1F", "fe80::1", "/run/app.sock", "4 bytes", "Main"] {
        assert_eq!(scan_under("address", value, Wanted::pii(PiiType::StreetAddress)), [], "{value}");
    }
}

#[test]
fn headings_reach_the_last_row_of_a_long_table() {
    let rows = (0..9000).map(|row| format!("{row},Ngozi Eze,{}", 2125550000 + row));
    let lines: Vec<_> = ["Export".into(), "id,full_name,phone".into()].into_iter().chain(rows).collect();
    let numbered: Vec<_> = lines.iter().zip(1..).map(|(line, n)| format!("{n:6}\t{line}")).collect();
    for kind in [PiiType::Phone, PiiType::PersonName] {
        for lines in [&lines, &numbered] {
            assert_eq!(scan(lines.join("\n"), Wanted::pii(kind)).len(), 9000, "{kind:?}");
        }
    }
}

#[test]
fn no_id_of_thirteen_digits_is_a_card() {
    for id in (0..2000u64).map(|n| 4_000_000_000_000 + n * 1_499_999_977) {
        assert!(
            scan(format!("[{id}]"), Wanted::ALL_PII).iter().all(|it| it.score < PiiType::DEFAULT_MIN_SCORE),
            "{id}"
        );
    }
}

#[test]
fn a_name_is_whole_with_its_nickname_and_under_a_part_of_name() {
    let nicknamed =
        ["Robert \"Bob\" Lee", "Robert (Bob) Lee", "Robert 'Bob' Lee", "Robert “Bob” Lee", "Ann Lee \"Annie\""];
    let parts = ["name.first", "name.last", "name.given", "name.family", "name.middle"];
    for (key, value) in nicknamed.map(|it| ("full_name", it)).into_iter().chain(parts.map(|it| (it, "Kowal"))) {
        let found: Vec<_> = scan_under(key, value, Wanted::ALL_PII).iter().map(|it| (it.span(), it.score)).collect();
        assert_eq!(found, [(0..value.len(), 0.85)], "{key}: {value}");
    }
    assert_eq!(scan_under("font.family", "Helvetica", Wanted::ALL_PII), []);
}
