//! Credentials: every rule's own examples, the places and encodings that keys hide in, and what must pass.

use std::collections::BTreeSet;

use data_encoding::{BASE32, BASE32_NOPAD, BASE64, BASE64_MIME, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use outrider_native::{Wanted, credential_examples, credential_rule_names, fill_template};

use crate::{cases, noise, scan, scan_under};

fn rules(text: impl AsRef<[u8]>) -> Vec<&'static str> {
    scan(text, Wanted::CREDENTIALS).iter().map(|finding| finding.rule).collect()
}

fn token() -> String {
    fill_template("ghp_{a36}", 1)
}

#[test]
fn there_are_over_a_hundred_rules_with_distinct_names() {
    let names: BTreeSet<_> = credential_rule_names().collect();
    assert_eq!(names.len(), credential_rule_names().count());
    assert!(names.len() > 100);
}

#[test]
fn every_rule_matches_its_example_and_no_rule_its_near_miss() {
    let mut wrong = Vec::new();
    for example in (0..20).flat_map(credential_examples) {
        if rules(format!("see {} for that", example.matching)) != [example.rule] {
            wrong.push((example.rule, rules(&example.matching), example.matching));
        }
        if !rules(&example.near_miss).is_empty() {
            wrong.push(("none", rules(&example.near_miss), example.near_miss));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn each_case_is_found_exactly_as_marked() {
    for (case, seed) in cases(include_str!("credentials.txt")).zip(0..) {
        let (text, expected) = match case.split(['⟦', '⟧']).collect::<Vec<_>>()[..] {
            [head, marked, tail] => {
                let (rule, template) = marked.split_once(' ').unwrap();
                let secret = fill_template(template, seed);
                (format!("{head}{secret}{tail}"), vec![(rule, head.len()..head.len() + secret.len())])
            }
            _ => (case.clone(), Vec::new()),
        };
        let found: Vec<_> = scan(&text, Wanted::CREDENTIALS).iter().map(|found| (found.rule, found.span())).collect();
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn a_key_is_found_with_its_exact_span_wherever_it_stands() {
    let (key, long) = (token(), "a".repeat(50_000));
    for (head, tail) in [
        ("", ""),
        ("https://example.com/a/", "/b?c=d"),
        ("{\"", "\": 1}"),
        ("a=1&note=", "&b=2"),
        ("--x\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\n", "\r\n--x--"),
        ("line\\n", "\\n"),
        ("naïve 密钥", "。"),
        (&long, " "),
    ] {
        let found = scan(format!("{head}{key}{tail}"), Wanted::CREDENTIALS);
        assert_eq!(found.iter().map(|f| f.span()).collect::<Vec<_>>(), vec![head.len()..head.len() + key.len(); 1]);
    }
}

#[test]
fn a_key_is_found_in_the_middle_of_an_unbroken_string() {
    for padding in ["a", "A", "x", "0", "abc123", &fill_template("{a500}", 9)] {
        for key in [token(), fill_template("AKIA{Z14}27", 2), fill_template("sk-ant-api03-{b93}", 3)] {
            let side = padding.repeat(25_000 / padding.len());
            assert_eq!(rules(format!("{side}{key}{side}")).len(), 1, "{key} within {padding}");
        }
    }
}

#[test]
fn a_key_is_found_on_either_side_of_a_window_boundary_and_across_it() {
    let key = token();
    for offset in (96 * 1024 - 45..96 * 1024 + 5).step_by(7) {
        let text = format!("{}{key}{}", " ".repeat(offset), " ".repeat(20_000));
        let found = scan(text, Wanted::CREDENTIALS);
        assert_eq!(found.iter().map(|f| f.start).collect::<Vec<_>>(), [offset]);
    }
}

#[test]
fn a_key_is_found_through_each_encoding_at_each_alignment() {
    for padding in 0..6 {
        let plain = format!("{} {} and more", &"padding"[..padding], token());
        let bytes = plain.as_bytes();
        let each = |format: fn(&u8) -> String| bytes.iter().map(format).collect::<String>();
        let encodings = [&BASE64, &BASE64URL_NOPAD, &BASE32, &HEXLOWER, &HEXUPPER].map(|code| code.encode(bytes));
        let others = [
            BASE32_NOPAD.encode(bytes).to_lowercase(),
            BASE64_MIME.encode(format!("{}{plain}", "-".repeat(40)).as_bytes()),
            BASE64.encode(&[&noise(1, 99), bytes, &noise(2, 99)].concat()),
            each(|byte| format!("%{byte:02X}")),
            each(|byte| format!("%25{byte:02x}")),
            each(|byte| format!("\\u{byte:04x}")),
            each(|byte| format!("\\x{byte:02x}")),
            each(|byte| format!("&#{byte};")),
            each(|byte| format!("{}\0", *byte as char)),
            each(|byte| format!("{}\u{200b}", *byte as char)),
        ];
        for encoded in encodings.iter().chain(&others) {
            let text = format!("data {}{encoded} end", &"glued"[..padding]);
            let found = scan(&text, Wanted::CREDENTIALS);
            assert!(matches!(found[..], [only] if only.rule == "github-token" && only.encoded), "{text}: {found:?}");
            let masked = format!("{}<KEY>{}", &text[..found[0].start], &text[found[0].end..]);
            assert_eq!(rules(masked), [""; 0]);
        }
    }
}

#[test]
fn encodings_are_followed_four_deep_and_no_deeper() {
    let mut text = token();
    for (depth, code) in [&BASE64, &HEXLOWER, &BASE32, &BASE64, &BASE64].into_iter().enumerate() {
        text = code.encode(text.as_bytes()).replace('=', "%3D");
        assert_eq!(rules(&text).len(), usize::from(depth < 4), "depth {}", depth + 1);
    }
}

#[test]
fn a_good_checksum_raises_the_score_and_a_bad_one_clears_nothing() {
    let body = fill_template("{a30}", 4);
    let digits = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let crc = crc32fast::hash(body.as_bytes()) as usize;
    let sum: String = (0..6).rev().map(|place| digits[crc / 62usize.pow(place) % 62] as char).collect();
    assert_eq!(scan(format!("ghp_{body}{sum}"), Wanted::CREDENTIALS)[0].score, 1.0);
    assert_eq!(scan(format!("ghp_{body}wrong1"), Wanted::CREDENTIALS)[0].score, 0.9);
}

#[test]
fn a_finding_knows_its_providers_hosts() {
    let github = scan(token(), Wanted::CREDENTIALS)[0];
    assert!(github.is_own_host("api.github.com") && !github.is_own_host("notgithub.com") && !github.generic);
    assert!(scan_under("authorization", fill_template("Bearer {a39}1", 5), Wanted::CREDENTIALS)[0].generic);
}

#[test]
fn the_key_that_a_value_sits_under_makes_it_a_secret() {
    let value = fill_template("{a23}8", 6);
    for (key, expected) in [("password", 1), ("x-api-key", 1), ("clientSecret", 1), ("id", 0), ("nextPageToken", 0)] {
        assert_eq!(scan_under(key, &value, Wanted::CREDENTIALS).len(), expected, "{key}");
    }
}

#[test]
fn a_private_key_is_covered_whole_also_inside_a_json_string() {
    let key = fill_template("-----BEGIN PRIVATE KEY-----\\n{a64}\\n{a64}\\n{a10}==\\n-----END PRIVATE KEY-----", 7);
    for key in [key.replace('\n', "\\n"), key.replace('\n', "\r\n"), key] {
        let text = format!("key: \"{key}\", next");
        assert_eq!(&text[scan(&text, Wanted::CREDENTIALS)[0].span()], key);
    }
}

#[test]
fn images_and_other_noise_hold_no_credentials() {
    let bytes = noise(8, 400_000);
    for code in [&BASE64, &BASE64URL_NOPAD, &BASE32, &HEXLOWER] {
        assert_eq!(scan(code.encode(&bytes), Wanted::ALL), []);
    }
}

#[test]
fn code_and_manuals_that_speak_of_secrets_pass() {
    for text in [
        "let password = read_password(prompt)?;",
        "password: ${{ secrets.DB_PASSWORD }}",
        "api_key = settings.OPENAI_API_KEY_V2",
        "export API_TOKEN=<your-token>",
        "client(password=utf8Password, retries=3)",
        "Certificate{PrivateKey: testRSA2048Key, Leaf: leaf}",
        "const OTHER_PASSWORD: WIN32_ERROR = 2108;",
        "if line == \"-----BEGIN RSA PRIVATE KEY-----\" {",
        "redis://:${REDIS_PASSWORD}@cache:6379/0 and http://localhost:8080/users/@me",
        "\"password\": \"Enter your password\"",
        "checksum = \"{h64}\"\n\"integrity\": \"sha512-{a86}==\"",
        "commit {h40}, request {h8}-{h4}-{h4}-{h4}-{h12}",
    ] {
        let text = if text.contains("{h") { fill_template(text, 9) } else { text.into() };
        assert_eq!(rules(&text), [""; 0], "{text}");
    }
}

#[test]
fn keys_with_nothing_between_them_are_each_found() {
    for template in ["ghp_{a36}", "AKIA{Z16}", "AIzaSy{a33}", "sk-ant-api03-{a93}"] {
        let key = fill_template(template, 10);
        let spans: Vec<_> = scan(key.repeat(3), Wanted::CREDENTIALS).iter().map(|found| found.span()).collect();
        assert_eq!(spans, [0, 1, 2].map(|n| n * key.len()..(n + 1) * key.len()), "{template}");
    }
}
