//! Users' own patterns.

use outrider_native::{Context, Kind, PatternError, Scanner, Scratch, Wanted, check_pattern};

fn matches<'t>(patterns: &[&str], text: &'t str) -> Vec<(Kind, &'t str)> {
    let (scanner, mut scratch) = (Scanner::new(patterns).unwrap(), Scratch::default());
    let found = scanner.scan(text.as_bytes(), Wanted::CUSTOM, Context::default(), &mut scratch);
    found.iter().map(|finding| (finding.kind, &text[finding.span()])).collect()
}

#[test]
fn ordinary_patterns_are_accepted() {
    for pattern in [r"\bEMP-\d{6}\b", r"(?i)acme_[a-z0-9]{32}", r"\w+@corp\.example", r"[äöü]{3}\d+", r"BEGIN.*END"]
    {
        assert!(check_pattern(pattern).is_ok(), "{pattern}");
    }
}

#[test]
fn a_refused_pattern_says_why() {
    assert!(check_pattern("(abc").unwrap_err().to_string().contains("unclosed group"));
    assert!(check_pattern(r"(?<=a)b").unwrap_err().to_string().contains("look-around"));
    assert_eq!(check_pattern("a*"), Err(PatternError::MatchesEmpty));
    for slow in ["ignore.{0,80}rules", r"(?u)\bword\b", "(a{1000}){1000}"] {
        assert!(matches!(check_pattern(slow), Err(PatternError::Slow(_))), "{slow}");
    }
}

#[test]
fn overlapping_patterns_each_report_their_match() {
    let found = matches(&[r"EMP-\d{6}", r"\d{4}\b"], "é EMP-123456.");
    assert_eq!(found, [(Kind::Custom(0), "EMP-123456"), (Kind::Custom(1), "3456")]);
}

#[test]
fn patterns_match_as_written_and_through_encodings() {
    assert_eq!(matches(&["café-[0-9]+"], "at café-12"), [(Kind::Custom(0), "café-12")]);
    assert_eq!(matches(&[r"EMP-\d{6}"], "id=EMP%2D123456"), [(Kind::Custom(0), "EMP%2D123456")]);
    let encoded = data_encoding::BASE64.encode(b"the number is EMP-123456, he said");
    assert_eq!(matches(&[r"EMP-\d{6}"], &encoded).len(), 1);
}

#[test]
fn a_pattern_that_could_always_match_more_still_finds_each_match() {
    assert_eq!(matches(&["a+b|a"], &"a".repeat(3000)).len(), 3000);
}
