//! Holding back the tail of a stream.

use outrider_native::{Context, PiiType, Scanner, Scratch, Wanted, credential_examples, fill_template};

fn held(text: &str, wanted: Wanted) -> &str {
    &text[Scanner::new(&[r"\bticket \d{4}"]).unwrap().hold_back(text.as_bytes(), wanted)..]
}

/// However the text is cut, no byte of a finding is released before the finding is seen.
fn assert_nothing_leaks(text: &str, wanted: Wanted) {
    let (scanner, mut scratch) = (Scanner::new(&[r"\bticket \d{4}"]).unwrap(), Scratch::default());
    let start = scanner.scan(text.as_bytes(), wanted, Context::default(), &mut scratch)[0].start;
    for cut in start..text.len() {
        let head = &text.as_bytes()[..cut];
        let seen = !scanner.scan(head, wanted, Context::default(), &mut scratch).is_empty();
        assert!(seen || scanner.hold_back(head, wanted) <= start, "released {:?}", String::from_utf8_lossy(head));
    }
}

#[test]
fn no_split_releases_the_start_of_a_credential() {
    // These keys begin with characters that could be any word's, so their first few can be out before the marker.
    let marked_late =
        ["azure-client-secret", "azure-service-key", "terraform-cloud-token", "mailchimp-api-key", "recovery-phrase"];
    for example in credential_examples(0).filter(|example| !marked_late.contains(&example.rule)) {
        assert_nothing_leaks(&format!("Use {} now", example.matching), Wanted::CREDENTIALS);
    }
}

#[test]
fn no_split_releases_the_start_of_a_labelled_secret() {
    for template in ["The password is Quiet{a4}7!{a4} now", "Use --api-key quiet{a26}7 now"] {
        assert_nothing_leaks(&fill_template(template, 1), Wanted::CREDENTIALS);
    }
}

#[test]
fn no_split_releases_the_start_of_personal_data_or_a_custom_match() {
    for value in
        ["jo@example.com", "+44 20 7946 0958", "(202) 555-0143", "4111 1111 1111 1111", "GB29 NWBK 6016 1331 9268 19"]
    {
        assert_nothing_leaks(&format!("It is {value} now"), Wanted::pii_types(PiiType::DEFAULT));
    }
    assert_nothing_leaks("See ticket 1234 now", Wanted::CUSTOM);
}

#[test]
fn prose_is_not_held_back() {
    for text in
        ["The quick brown fox", "It works.", "Well, that's", "one two ", "你好，世界", "a well-known fact", "- item"]
    {
        assert_eq!(
            held(text, Wanted::CREDENTIALS | Wanted::INJECTION | Wanted::pii(PiiType::Ssn) | Wanted::CUSTOM),
            ""
        );
    }
}

#[test]
fn only_the_last_word_is_held_for_an_email_address() {
    assert_eq!(held("Write to jane", Wanted::pii(PiiType::Email)), "jane");
    assert_eq!(held("Write to jane ", Wanted::pii(PiiType::Email)), "");
}

#[test]
fn no_split_releases_the_start_of_a_secret_that_a_tool_has_printed() {
    for template in [
        "so \x1b[32mghp_{a9}\x1b[1;31m{a27}\x1b[0m now",
        "a line that is forty bytes, ghp_{a8}\\n{a28} now",
        "     1\t- name: DB_PASSWORD\\n     2\t  value: quiet{a4}7!Q now",
        "Private-Lines: 1\\nAAAA{a44}\\nPrivate-MAC: 0",
        "mnemonic: {phrase}.",
        "пароль: quiet7£{a5} now",
        "密码是quiet7!Q{a5} now",
    ] {
        assert_nothing_leaks(&fill_template(template, 1), Wanted::CREDENTIALS);
    }
}

#[test]
fn a_name_a_street_and_a_date_of_birth_are_held_until_they_end() {
    let wanted = Wanted::pii_types([PiiType::PersonName, PiiType::StreetAddress, PiiType::BirthDate]);
    for (lead, value) in
        [("Name: ", "Piet van der Berg"), ("{\"street\": \"", "4 Elm Rd"), ("| id | dob |\n", "| 1 | 3 May 1985")]
    {
        (1..=value.len()).for_each(|cut| assert_eq!(held(&format!("{lead}{}", &value[..cut]), wanted), &value[..cut]));
    }
    assert_eq!(held("Name: Ann Lee\nShe wrote to us", wanted), "");
}

#[test]
fn bytes_in_spaced_hex_are_held_once_they_spell_text() {
    assert_eq!(held("so 67 68 70 5f 4", Wanted::CREDENTIALS), "67 68 70 5f 4");
    assert_eq!(held("so 67 68 70 5f ", Wanted::CREDENTIALS), "67 68 70 5f ");
    assert_eq!(held("on 10 11 12 and so ", Wanted::CREDENTIALS), "");
}
