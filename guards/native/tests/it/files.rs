//! Reading only the strings of a file finds what reading all of it does.

use data_encoding::{BASE64, HEXLOWER};
use outrider_native::known::{Decoding, KnownSecrets};
use outrider_native::{Context, Finding, Scanner, Scratch, Wanted, credential_examples, fill_template};

use crate::{noise, scan};

fn spellings(text: &str) -> Vec<Vec<u8>> {
    let each = |spell: &dyn Fn(char) -> String| text.chars().map(spell).collect::<String>().into_bytes();
    let full_width = |letter: char| char::from_u32(letter as u32 + 0xfee0).filter(|_| letter.is_ascii_graphic());
    vec![
        text.into(),
        BASE64.encode(text.as_bytes()).into(),
        HEXLOWER.encode(text.as_bytes()).into(),
        each(&|letter| format!("{:02x} ", letter as u32)),
        each(&|letter| format!("%{:02X}", letter as u32)),
        each(&|letter| format!("{letter}\0")),
        each(&|letter| format!("{letter}\u{200b}")),
        each(&|letter| format!("\x1b[1m{letter}")),
        each(&|letter| full_width(letter).unwrap_or(letter).into()),
    ]
}

fn amid_noise(text: &[u8], seed: usize) -> Vec<u8> {
    [&noise(seed as u64, 1500 + seed % 64)[..], b"\x01\0\0", text, b"\0\0\x01", &noise(!seed as u64, 1500)].concat()
}

fn of_providers(findings: &[Finding]) -> Vec<Finding> {
    findings.iter().filter(|found| !found.generic).copied().collect()
}

#[test]
fn every_providers_key_is_found_in_a_file_however_it_is_spelled() {
    let (scanner, mut scratch, mut found) = (Scanner::default(), Scratch::default(), 0);
    for (seed, text) in credential_examples(1).flat_map(|example| spellings(&example.matching)).enumerate() {
        let file = amid_noise(&text, seed);
        let expected = of_providers(&scan(&file, Wanted::CREDENTIALS));
        let (findings, _) = scanner.scan_file(&file, Wanted::CREDENTIALS, Context::default(), &mut scratch, usize::MAX);
        assert_eq!(of_providers(findings), expected, "{}", text.escape_ascii());
        found += expected.len();
    }
    assert!(found > 800, "{found}");
}

#[test]
fn a_custom_pattern_is_found_outside_a_files_strings() {
    let (scanner, mut scratch) = (Scanner::new(&["K-[0-9]{6}"]).unwrap(), Scratch::default());
    let (file, wanted) = (amid_noise(b"K-492817", 1), Wanted::CREDENTIALS | Wanted::CUSTOM);
    assert_eq!(scanner.scan_file(&file, wanted, Context::default(), &mut scratch, usize::MAX).0.len(), 1);
}

#[test]
fn known_secrets_are_found_in_a_file_however_they_are_spelled() {
    let (short, long) = (fill_template("{a8}", 1), fill_template("{a40}", 2));
    let mut cases: Vec<_> = [&short, &long].map(|value| (value.clone().into_bytes(), spellings(value))).into();
    cases.push((b"\xe9t\xe9\"\x01\xffpass".into(), vec![b"\xe9t\xe9\\\"\x01\xffp%61ss".into()]));
    for (value, texts) in cases {
        let (secrets, mut found) = (KnownSecrets::new([value]), 0);
        for (seed, text) in texts.iter().cycle().take(128).enumerate() {
            let [in_strings, everywhere] = [Decoding::InStrings, Decoding::Everywhere].map(|decoding| {
                let mut matches = Vec::new();
                secrets.find_at_most(&amid_noise(text, seed), decoding, &mut matches, usize::MAX);
                matches
            });
            assert_eq!(in_strings, everywhere, "{}", text.escape_ascii());
            found += everywhere.len();
        }
        assert!(found > 64, "{found}");
    }
}
