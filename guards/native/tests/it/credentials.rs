//! Credentials: every rule's own examples, the places and encodings that keys hide in, and what must pass.

use std::collections::BTreeSet;

use data_encoding::{BASE32, BASE32_NOPAD, BASE64, BASE64_MIME, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use outrider_native::known::KnownSecrets;
use outrider_native::{
    Context, Path, PiiType, Scanner, Scratch, Wanted, credential_examples, credential_rule_names, fill_template,
};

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
fn a_key_is_found_wherever_its_punctuation_falls() {
    let (reference, mut scratch) = (Scanner::default().with_path(Path::Reference), Scratch::default());
    for template in ["whsec_{a5}={a28}", "glc_{a9}={a12}={a12}", "gldt-{a9}.{a10}", "{a3}8Q~{a9}~{a11}.{a12}"] {
        assert_eq!(rules(format!("see {} for that", fill_template(template, 1))).len(), 1, "{template}");
    }
    for example in credential_examples(0) {
        for (mark, first) in [b'=', b'.', b'~'].into_iter().flat_map(|mark| (4..16).map(move |first| (mark, first))) {
            let mut text = example.matching.clone().into_bytes();
            text.iter_mut().skip(first).step_by(13).for_each(|byte| *byte = mark);
            let expected = reference.scan(&text, Wanted::CREDENTIALS, Context::default(), &mut scratch);
            assert_eq!(scan(&text, Wanted::CREDENTIALS), expected, "{}", String::from_utf8_lossy(&text));
        }
    }
}

/// Fills in the templates in a text that may have other braces too.
fn filled(text: &str, seed: u64) -> String {
    let fill = |(part, place): (&str, u64)| match part.rfind('{').map(|open| part.split_at(open)) {
        Some((head, run)) if run == "{phrase}" || run.as_bytes().get(2).is_some_and(u8::is_ascii_digit) => {
            head.to_owned() + &fill_template(run, seed << 32 | place << 16)
        }
        _ => part.to_owned(),
    };
    text.split_inclusive('}').zip(0..).map(fill).collect()
}

#[test]
fn each_case_is_found_exactly_as_marked() {
    let mut wrong = Vec::new();
    for (case, seed) in cases(include_str!("credentials.txt")).zip(0..) {
        let (text, expected) = match case.split(['⟦', '⟧']).collect::<Vec<_>>()[..] {
            [head, marked, tail] => {
                let (rule, template) = marked.split_once(' ').unwrap();
                let (head, secret, tail) = (filled(head, seed), filled(template, seed), filled(tail, seed));
                (format!("{head}{secret}{tail}"), vec![(rule, head.len()..head.len() + secret.len())])
            }
            _ => (filled(&case, seed), Vec::new()),
        };
        let found: Vec<_> = scan(&text, Wanted::CREDENTIALS).iter().map(|found| (found.rule, found.span())).collect();
        if found != expected {
            wrong.push(format!("{text}: {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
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

#[test]
fn a_key_is_found_in_hex_with_any_separator_and_in_a_dump() {
    let plain = format!("the key {} and more", token());
    let hex =
        |bytes: &[u8], group, joint| bytes.chunks(group).map(|it| HEXLOWER.encode(it)).collect::<Vec<_>>().join(joint);
    let dump = |line: fn(usize, String, &str) -> String, group| -> String {
        let lines = plain.as_bytes().chunks(16).zip((0..).step_by(16));
        lines.map(|(bytes, offset)| line(offset, hex(bytes, group, " "), str::from_utf8(bytes).unwrap())).collect()
    };
    let joined = [" ", ":", "-", ",", ", 0x", "\n", "\t", "\", \""].map(|joint| hex(plain.as_bytes(), 1, joint));
    let others = [
        hex(plain.as_bytes(), 1, ":").to_uppercase(),
        hex(plain.as_bytes(), 4, " "),
        dump(|offset, hex, shown| format!("{offset:08x}: {hex:39}  {shown}\n"), 2),
        dump(|offset, hex, shown| format!("{offset:08x}  {hex:48}  |{shown}|\n"), 1),
        dump(|offset, hex, _| format!("{offset:07o} {hex}\n"), 1),
    ];
    let known = KnownSecrets::new([token()]);
    for text in
        joined.iter().chain(&others).flat_map(|it| (0..40).map(move |lead| format!("{}\n{it}", ">".repeat(lead))))
    {
        assert_eq!(rules(&text), ["github-token"], "{text}");
        let mut found = Vec::new();
        known.find(text.as_bytes(), &mut found);
        assert_eq!(found.len(), 1, "{text}");
    }
}

#[test]
fn a_recovery_phrase_is_found_however_its_words_are_listed() {
    let phrase = fill_template("{phrase}", 1);
    let numbered =
        |joint| phrase.split(' ').zip(1..).map(|(word, n)| format!("{n}. {word}{joint}")).collect::<String>();
    let in_array = format!("[\"{}\"]", phrase.replace(' ', "\", \""));
    let long = format!("{phrase} {}", fill_template("{phrase}", 2));
    for text in [phrase.replace(' ', "\n"), phrase.to_uppercase(), numbered("\n"), numbered("  "), in_array, long] {
        assert_eq!(rules(&text), ["recovery-phrase"], "{text}");
    }
}

#[test]
fn placeholders_and_labels_are_never_findings() {
    let scanner = Scanner::new(&["[A-Za-z]{6}_[a-zA-Z]{14}", "SECRET"]).unwrap();
    let places = [
        "postgres://app:%@db/app",
        "https://%@git/app",
        "password = \"%\"",
        "DB_PASSWORD=%",
        "api_key: '%'",
        "name: %",
        "Authorization: Bearer %",
        "{\"full_name\": \"% %\", \"street\": \"12 % St\"}",
        "mysql -p%",
        "password: %-7!",
        "%",
    ];
    let placeholder = "OTR_SECRET_kfbocmdahplieg";
    let others = ["OTR_PERSON_kFbOcMdAhPlIeG", "Otr_Secret_kfbocmdahplieg", "<SECRET>", "<PERSON>", "<STREET_ADDRESS>"];
    for stand_in in [placeholder, &placeholder.to_uppercase(), &placeholder.to_lowercase()].into_iter().chain(others) {
        for (text, key) in
            places.iter().flat_map(|it| ["", "password", "full_name"].map(|key| (it.replace('%', stand_in), key)))
        {
            let (context, mut scratch) = (Context::key(key.as_bytes()), Scratch::default());
            let found =
                scanner.scan(text.as_bytes(), Wanted::ALL.without(Wanted::pii(PiiType::Url)), context, &mut scratch);
            assert!(found.is_empty() || !key.is_empty() && text != stand_in, "{text}: {found:?}");
        }
    }
    assert_eq!(rules(format!("password={placeholder}{}", fill_template("Kq{a8}7!", 1))), ["password-assignment"]);
}

#[test]
fn a_password_with_a_space_is_found_under_its_key_and_a_sentence_is_not() {
    let value = fill_template("xU9{a6} v4K{a6}", 1);
    assert_eq!(scan_under("password", &value, Wanted::CREDENTIALS)[0].span(), 0..value.len());
    for sentence in ["Must have 8 characters!", "Enter your password", "Hashed with Argon2id (RFC 9106)"] {
        assert_eq!(scan_under("password", sentence, Wanted::CREDENTIALS), [], "{sentence}");
    }
}

#[test]
fn a_password_is_held_back_across_its_punctuation() {
    for (lead, joint) in [("password: ", "<"), ("password = \"", " "), ("<password>", " ")] {
        let text = format!("{lead}{}{joint}{}", fill_template("xU9{a6}", 1), fill_template("v4K{a6}", 2));
        for cut in lead.len() + 1..=text.len() {
            let held = Scanner::default().hold_back(&text.as_bytes()[..cut], Wanted::CREDENTIALS);
            assert!(held <= lead.len(), "{}", &text[..cut]);
        }
    }
}
