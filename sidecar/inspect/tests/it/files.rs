//! Bodies are read as what they are, and what is rewritten stays valid.

use std::io::{Cursor, Write};
use std::path::Path;

use data_encoding::{BASE64, BASE64_MIME, BASE64URL_NOPAD};
use flate2::{Compression, write::GzEncoder};
use outrider_inspect::{Framer, Framing, Report, Unscanned, Verdict};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::*;
use crate::splits::seeded;
use crate::wires::{APIS, pieces};

pub const LABEL: &str = "<EMAIL_ADDRESS>";
pub const BINARY: (&str, &str) = ("content-type", "application/octet-stream");

pub fn masking() -> Rig {
    guards(json!([pii_guard("Mask")]))
}

fn gzipped(content: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(content).unwrap();
    gzip.finish().unwrap()
}

fn zipped(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn tarred(content: &[u8]) -> Vec<u8> {
    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
    header.set_size(content.len() as u64);
    tar.append_data(&mut header, "a", content).unwrap();
    tar.into_inner().unwrap()
}

pub fn packed(text: &str, layers: &[usize]) -> Vec<u8> {
    layers.iter().fold(text.into(), |content: Vec<u8>, layer| match layer {
        0 => gzipped(&content),
        1 => tarred(&content),
        _ => zipped(&[("a", &content)]),
    })
}

/// A field of protobuf that has a length.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let length = content.len();
    let length = if length < 0x80 { vec![length as u8] } else { vec![length as u8 | 0x80, (length >> 7) as u8] };
    [&[number << 3 | 2][..], &length, content].concat()
}

fn trace(text: &str) -> Vec<u8> {
    let attribute = [field(1, b"prompt"), field(2, &field(1, text.as_bytes()))].concat();
    field(1, &field(2, &field(2, &[field(1, &[7; 16]), field(9, &attribute)].concat())))
}

pub fn quoted_printable(text: &str, width: usize) -> String {
    let bytes: Vec<_> = text
        .bytes()
        .map(
            |byte| {
                if byte.is_ascii_graphic() && byte != b'=' { char::from(byte).into() } else { format!("={byte:02X}") }
            },
        )
        .collect();
    bytes.chunks(width).map(|line| line.concat()).collect::<Vec<_>>().join("=\r\n")
}

pub fn unquoted(raw: &str) -> String {
    let raw = raw.replace("=\r\n", "").replace('=', "%");
    percent_encoding::percent_decode_str(&raw).decode_utf8().unwrap().into()
}

fn findings(report: Report) -> Vec<(String, u32)> {
    let mut found: Vec<_> = report.findings.into_iter().map(|finding| (finding.rule, finding.count)).collect();
    found.sort();
    found
}

/// Prose with the address among its words.
fn texts() -> impl Strategy<Value = String> {
    let words = prop::sample::select(
        &["plain", "caf\u{e9}", "\"quoted\"", "a=b", "back\\slash", "\u{65e5}\u{672c}", EMAIL][..],
    );
    prop::collection::vec(words, 0..24).prop_map(|words| format!("Dear all, {} and {EMAIL} too", words.join(" ")))
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_rewritten_body_parses_and_says_the_same_but_for_the_value(said in texts(), width in 1..70_usize) {
        let (rig, masked) = (masking(), said.replace(EMAIL, LABEL));
        let post = |url: &str, kind: &str, body: Vec<u8>| rig.send("POST", url, &[("content-type", kind)], body).sent();

        let lines = |text: &str| format!("{}\n{}\n", json!({"a": text}), json!([text, 1]));
        prop_assert_eq!(post(SITE, "application/jsonl", lines(&said).into()), lines(&masked));

        let encoded = parse(rig.post(SITE, &json!([BASE64.encode(said.as_bytes()), BASE64URL_NOPAD.encode(said.as_bytes())])).sent());
        for string in encoded.as_array().unwrap() {
            let digits = string.as_str().unwrap().trim_end_matches('=').replace('+', "-").replace('/', "_");
            prop_assert_eq!(&text(BASE64URL_NOPAD.decode(digits.as_bytes()).unwrap()), &masked);
        }

        let head = "MIME-Version: 1.0\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n";
        let mail = text(post(SITE, "message/rfc822", format!("{head}{}", quoted_printable(&said, width)).into()));
        prop_assert_eq!(&unquoted(mail.strip_prefix(head).unwrap()), &masked);

        let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        let form = |content: &[u8]| [b"--b\r\nContent-Type: text/plain; charset=utf-16le\r\n\r\n", content, b"\r\n--b--\r\n"].concat();
        prop_assert_eq!(post(SITE, "multipart/form-data; boundary=b", form(&wide(&said))), form(&wide(&masked)));

        prop_assert_eq!(post("https://otel.example/v1/traces", "application/x-protobuf", trace(&said)), trace(&masked));

        let chunks: Vec<_> = said.as_bytes().chunks(width).map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()).collect();
        let chunked = rig.send("PUT", SITE, &[("x-amz-decoded-content-length", "0")], [&chunks.concat(), &b"0\r\n\r\n"[..]].concat());
        prop_assert_eq!(&text(chunked.sent()), &masked);
    }

    #[test]
    fn a_value_is_found_in_any_nesting_of_archives_and_a_clean_one_passes_unchanged(
        said in texts(),
        layers in prop::collection::vec(0..3_usize, 1..=4),
    ) {
        let rig = masking();
        prop_assert!(rig.send("POST", SITE, &[BINARY], packed(&said, &layers)).denial().message.contains("rule Email"));
        let clean = packed(&said.replace(EMAIL, "nobody"), &layers);
        let trip = rig.send("POST", SITE, &[BINARY], clean.clone());
        prop_assert_eq!(trip.sent(), clean);
        prop_assert_eq!(trip.report().unscanned, []);
    }

    #[test]
    fn a_damaged_file_is_refused_or_passes_as_it_came(
        layers in prop::collection::vec(0..3_usize, 1..=2),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let office = zipped(&[("[Content_Types].xml", b"<a/>"), ("d.xml", b"<p><t>one &amp; </t><t>two</t></p>")]);
        for mut file in [packed("Some notes.", &layers), office, trace("Some notes.")] {
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut file) = *byte);
            let outcome = masking().send("POST", "https://site.example/v1/traces", &[BINARY], file.clone()).outcome;
            prop_assert!(outcome.is_err() || outcome.is_ok_and(|sent| sent == file));
        }
    }

    #[test]
    fn any_split_of_a_body_gives_the_same_findings(said in texts(), (piece, chunk) in (1..20_usize, 1..200_usize)) {
        let rig = guards(json!([with(pii_guard("Mask"), json!({"phases": ["Response"]}))]));
        let expected = vec![("Email".to_owned(), said.matches(EMAIL).count() as u32)];
        let found = |mut trip: Trip, media, body: &[u8]| {
            feed(trip.stream(media), body.chunks(chunk));
            findings(trip.report())
        };
        prop_assert_eq!(&found(rig.get(SITE), ("content-type", "text/plain"), said.as_bytes()), &expected);
        let lines = format!("{}\n", json!({"a": said}));
        prop_assert_eq!(&found(rig.get(SITE), ("content-type", "application/x-ndjson"), lines.as_bytes()), &expected);
        // Responses repeats each text several times.
        for api in APIS.into_iter().filter(|api| !api.url().ends_with("/responses")) {
            let stream = api.stream(&pieces(&said, piece), &[]);
            prop_assert_eq!(&found(rig.post(api.url(), &api.prompt("hi")), api.media(), stream.as_bytes()), &expected);
        }

        let delta = |text: &String| json!({"contentBlockIndex": 0, "delta": {"text": text}}).to_string();
        let frames: Vec<_> = pieces(&said, piece).iter().map(|text| Framing::Amazon.event("contentBlockDelta", &delta(text))).collect();
        let mut trip = rig.post("https://model.example/model/m/converse-stream", &APIS[0].prompt("hi"));
        let stream = trip.stream(("content-type", "application/vnd.amazon.eventstream"));
        let (mut sent, mut framer) = (feed(stream, frames.concat().chunks(chunk)).0.into(), Framer::new(Framing::Amazon));
        let events = std::iter::from_fn(|| framer.next(&mut sent)).map(|frame| parse(frame.payload.unwrap()));
        let heard: String = events.map(|event| event["delta"]["text"].as_str().unwrap().to_owned()).collect();
        prop_assert_eq!((heard, findings(trip.report())), (said.replace(EMAIL, LABEL), expected));
    }
}

#[test]
fn a_file_that_is_not_read_is_marked_on_every_turn_of_a_conversation() {
    let (rig, pdf) = (masking(), format!("%PDF-1.4\n{} {EMAIL}", "stream ".repeat(200)));
    let file = json!({"type": "file", "file": {"file_data": format!("data:application/pdf;base64,{}", BASE64.encode(pdf.as_bytes()))}});
    let prompt = json!({"model": "m", "messages": [{"role": "user", "content": [file]}]});
    for _ in 0..2 {
        let trip = rig.post(MODEL, &prompt);
        assert_eq!(parse(trip.sent()), prompt);
        assert_eq!(trip.report().unscanned, [Unscanned::OpaqueFormat]);
    }
}

#[test]
fn an_office_files_thumbnail_passes_and_a_refusal_names_the_member_that_is_unread() {
    let rig = guards(json!([with(pii_guard("Mask"), json!({"onUnscanned": "Block"}))]));
    let send = |picture: &str| {
        let file = zipped(&[("[Content_Types].xml", b"<a/>"), (picture, b"\xff\xd8\xff\0")]);
        rig.send("POST", SITE, &[BINARY], file)
    };
    let report = send("docProps/thumbnail.jpeg").report();
    assert_eq!((report.verdict, report.unscanned), (Verdict::Allow, vec![]));
    assert!(send("word/media/image 1.jpeg").denial().message.contains("member word/media/image?1.jpeg can't be read"));
}

#[test]
fn the_name_of_an_archives_member_is_scanned() {
    let send = |name: &str| masking().send("POST", SITE, &[BINARY], zipped(&[(name, b"hi")]));
    assert!(send(&format!("inbox/{EMAIL}/1.txt")).denial().message.contains("rule Email"));
    for name in [
        "icons/logo@2x.png",
        "logo@2x.dark.png",
        "lib@1.2.3.min.js",
        "node_modules/@types/node@20.11.5/a.d.ts",
        "logs/20240312-154501.log",
    ] {
        assert_eq!(send(name).report().verdict, Verdict::Allow, "{name}");
    }
}

#[test]
fn an_archive_is_opened_wherever_it_stands() {
    let wrapped = |zip: &[u8], joint| BASE64_MIME.encode(zip).replace("\r\n", joint);
    let related = "multipart/related; type=application/json; boundary=b";
    let bodies = |said: &str| {
        let said = said.repeat(5);
        let (zip, tar) = (packed(&said, &[2]), packed(&said, &[1]));
        let part = format!("Content-Transfer-Encoding: base64\r\n\r\n{}", wrapped(&zip, "\r\n"));
        let link = format!("<d><a href=\"http://corp.net/{}\">here</a></d>", said.replace(' ', "?"));
        [
            ("text/xml", format!("<a><file>{}</file></a>", BASE64.encode(&zip)).into_bytes()),
            ("application/yaml", format!("file: !!binary |\n  {}\nnext: 1\n", wrapped(&zip, "\n  ")).into()),
            ("application/json", json!(["Here:\n".to_owned() + &wrapped(&gzipped(&tar), "\n")]).to_string().into()),
            (related, format!("--b\r\n{part}--b--\r\n").into()),
            ("message/rfc822", format!("to: all\r\nX-My_Id: 1\r\n{part}").into()),
            (BINARY.1, [tarred(b"first"), tar].concat()),
            (BINARY.1, zipped(&[("mimetype", b"odt"), ("content.xml", link.as_bytes())])),
        ]
    };
    let rig = rig(json!({}));
    let send = |(kind, body): &(&str, Vec<u8>)| rig.send("POST", SITE, &[("content-type", kind)], body.clone());
    for (clean, leaking) in bodies("nothing much to see ").iter().zip(&bodies(&format!("key {} ", github_token()))) {
        let trip = send(clean);
        assert_eq!(trip.sent(), clean.1);
        assert_eq!(trip.report().unscanned, [], "{}", clean.0);
        assert!(send(leaking).denial().message.contains("github-token"), "{}", leaking.0);
    }
}

#[test]
fn an_address_in_an_archive_amid_text_does_not_cost_that_text() {
    let body = json!([format!("DATA = '{}'", BASE64.encode(&gzipped(format!("Kept up by {EMAIL}").as_bytes())))]);
    assert_eq!(parse(masking().post(SITE, &body).sent()), body);
}

#[test]
fn what_is_packed_in_a_way_that_is_not_read_is_marked() {
    let xz = [&b"\xfd7zXZ\0"[..], &[7; 90]].concat();
    let joined = [packed("first", &[2]), packed("second", &[2])].concat();
    for trip in
        [masking().post(SITE, &json!({"content": BASE64.encode(&xz)})), masking().send("POST", SITE, &[BINARY], joined)]
    {
        assert_eq!(trip.report().unscanned, [Unscanned::OpaqueFormat]);
    }
}

#[test]
fn utf_16_in_base64_and_a_batchs_token_ids_are_read() {
    let wide = |said: &str| {
        let bytes: Vec<_> = format!("\u{feff}Ask {said} now").encode_utf16().flat_map(u16::to_le_bytes).collect();
        json!({"content": BASE64.encode(&bytes)})
    };
    assert_eq!(parse(masking().post(SITE, &wide(EMAIL)).sent()), wide(LABEL));
    let batch =
        |input: Value| format!("{}\n", json!({"custom_id": "1", "body": {"model": "m", "input": [input]}})).repeat(2);
    // The first ids are the printable characters.
    let ids = |said: &str| batch(said.bytes().map(|byte| byte - b'!').collect());
    let send = |body: String| masking().send("POST", "https://model.example/v1/files", &[BINARY], body).sent();
    assert_eq!([send(ids(EMAIL)), send(ids("clean"))], [batch(json!(LABEL)), ids("clean")]);
}

#[test]
fn a_secret_is_named_by_what_it_is_paired_with() {
    let bodies: [fn(&str, &str) -> Value; 4] = [
        |name, value| json!({"env": [{"name": "A", "value": "1"}, {"name": name, "value": value}]}),
        |name, value| json!({"Name": format!("/prod/{name}"), "Tags": [{"a": 1}], "Value": value}),
        |name, value| json!({name: {"sensitive": true, "value": value}}),
        |name, value| json!({"args": [format!("--{name}"), value]}),
    ];
    let (rig, value) = (rig(json!({})), outrider_native::fill_template("xU9k2{a12}", 1));
    for body in bodies {
        let seen = |name| text(rig.post(MODEL, &APIS[0].history(&body(name, &value).to_string(), &[])).sent());
        assert!(!seen("db_password").contains(&value) && seen("build").contains(&value), "{}", body("", ""));
    }
}

#[test]
fn an_integer_attribute_with_a_finding_becomes_a_string() {
    let trace =
        |value: &[u8]| field(1, &field(2, &field(2, &field(9, &[field(1, b"card"), field(2, value)].concat()))));
    let card = 4_111_111_111_111_111_u64;
    let digits = (0..8).map(|at| (card >> (7 * at)) as u8 & 0x7f | if at < 7 { 0x80 } else { 0 });
    let body = trace(&[3 << 3].into_iter().chain(digits).collect::<Vec<_>>());
    let label = parse(masking().post(SITE, &json!([card])).sent())[0].as_str().unwrap().to_owned();
    let sent = masking().send("POST", "https://otel.example/v1/traces", &[BINARY], body).sent();
    assert_eq!(sent, trace(&field(1, label.as_bytes())));
}

#[test]
fn base64_in_a_tools_result_gets_one_placeholder_that_restores_it_whole() {
    let (rig, encoded) = (guards(usual_guards()), BASE64.encode(format!("Write to {EMAIL} today").as_bytes()));
    let history =
        json!({"model": "m", "messages": [{"role": "tool", "content": json!({"note": encoded}).to_string()}]});
    let mut trip = rig.post(MODEL, &history);
    let name = placeholder(trip.sent());
    assert_eq!(APIS[0].read_whole(&trip.reply(&APIS[0].whole(&name, &[]))).text, encoded);
}

#[test]
fn a_cursor_in_base64_reaches_its_server_as_it_is() {
    let body = json!({"nextCursor": BASE64.encode(json!({"after": EMAIL}).to_string().as_bytes())});
    assert_eq!(parse(masking().post(SITE, &body).sent()), body);
}

#[test]
fn a_cell_is_named_by_its_column_and_a_part_of_a_name_by_the_name() {
    let rig = guards(json!([with(pii_guard("Mask"), json!({"pii": {"types": ["PersonName"]}}))]));
    let bodies: [fn(&str) -> Value; 7] = [
        |name| json!({"name": [{"use": "official", "family": name, "given": [name, name]}], "family": "Linux"}),
        |name| json!({"full_name": {"S": name}, "day": {"S": "Tuesday"}}),
        |name| json!({"full_name": {"0": name, "1": name}}),
        |name| json!([{"Name": "full_name", "Value": name}, {"Name": "day", "Value": "Tuesday"}]),
        |name| json!([["id", "full_name"], [1, name], [2, name]]),
        |name| json!({"columns": [{"name": "id"}, {"name": "full_name"}], "rows": [[1, name]]}),
        |name| json!({"name": {"last": name}, "last": "Tuesday"}),
    ];
    for body in bodies {
        let sent = text(rig.post(SITE, &body("Maria Lopez")).sent());
        let label = &sent[sent.find('<').unwrap()..=sent.find('>').unwrap()];
        assert_eq!(parse(&sent), body(label));
    }
}

#[test]
fn no_file_outside_the_protocols_names_a_provider() {
    let mut folders = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    while let Some(folder) = folders.pop() {
        for path in
            folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("protocol"))
        {
            let source = std::fs::read_to_string(&path).unwrap_or_default().to_lowercase();
            let named =
                ["anthropic", "bedrock", "cohere", "gemini", "ollama", "openai"].map(|name| source.contains(name));
            assert!(!named.contains(&true), "{}", path.display());
            folders.extend(path.is_dir().then_some(path));
        }
    }
}
