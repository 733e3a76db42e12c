//! Mail and markup are read in their encodings, and still parse with a label in them.

use data_encoding::BASE64;
use serde_json::json;

use crate::files::{BINARY, LABEL, masking, quoted_printable, unquoted};
use crate::rig::*;
use crate::wires::Api;

const MAIL: (&str, &str) = ("content-type", "message/rfc822");
const HEAD: &str = "MIME-Version: 1.0\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n";

fn masked(media: (&str, &str), body: &str) -> String {
    text(masking().send("POST", SITE, &[media], body.to_owned()).sent())
}

#[test]
fn each_message_of_an_mbox_is_read_in_its_own_encoding() {
    let opening = "From a Mon Jan  1 00:00:00 2024\r\n";
    let plain = format!("{opening}Subject: one\r\nDate: today\r\n\r\nFrom here on, a=3Db.\r\n\r\n");
    let quoted = format!("{opening}{HEAD}{}\r\n\r\n", quoted_printable(&format!("Ask {EMAIL} now"), 9));
    let sent = masked(("content-type", "application/mbox"), &format!("{plain}{quoted}{quoted}"));
    let message = format!("{opening}{HEAD}Ask {LABEL} now\r\n\r\n");
    assert_eq!(unquoted(sent.strip_prefix(&plain).unwrap()), message.repeat(2));
}

#[test]
fn a_mail_that_is_labelled_as_bytes_is_read_as_mail() {
    let sent = masked(BINARY, &format!("{HEAD}{}", quoted_printable(&format!("Ask {EMAIL} now"), 9)));
    assert_eq!(unquoted(&sent), format!("{HEAD}Ask {LABEL} now"));
}

#[test]
fn a_value_that_is_cut_over_encoded_words_is_replaced() {
    let mail = |subject: &str| format!("From: nobody\r\nSubject: Re: {subject} now\r\n\r\nhi\r\n");
    let word = |text: &str| format!("=?utf-8?B?{}?=", BASE64.encode(text.as_bytes()));
    let words = format!("=?iso-8859-1?q?F=FCr_{}?=\r\n {}", &EMAIL[..8], word(&EMAIL[8..]));
    assert_eq!(masked(MAIL, &mail(&words)), mail(&word(&format!("F\u{fc}r {LABEL}"))));
    let clean = mail("=?iso-8859-1?q?F=FCr_Sie?= =?unknown?q?a?= =?");
    assert_eq!(masked(MAIL, &clean), clean);
}

#[test]
fn a_masked_address_is_still_an_address() {
    let mail = |address: &str, label: &str| {
        format!("From: Maria <{address}>\r\nCc: \"{label}\" <{address}>, {address}\r\nSubject: {label}\r\n{HEAD}hi")
    };
    assert_eq!(masked(MAIL, &mail(EMAIL, EMAIL)), mail(&format!("\"{LABEL}\"@redacted.invalid"), LABEL));
}

#[test]
fn a_label_is_escaped_in_markup_and_not_in_what_is_said_to_a_model() {
    let xml = |value: &str| format!("<a to=\"{value}\"><e>{value}</e></a>\n");
    for media in ["application/xml", "image/svg+xml"] {
        assert_eq!(masked(("content-type", media), &xml(EMAIL)), xml("&lt;EMAIL_ADDRESS&gt;"));
    }
    assert_eq!(parse(masking().post(MODEL, &Api::Chat.prompt(&xml(EMAIL))).sent()), Api::Chat.prompt(&xml(LABEL)));
}

#[test]
fn a_call_that_copies_an_escaped_label_is_refused() {
    let file = format!("data:text/xml;base64,{}", BASE64.encode(format!("<e>{EMAIL}</e>").as_bytes()));
    let content = json!([{"type": "file", "file": {"file_data": file}}]);
    let mut trip = masking().post(MODEL, &json!({"model": "m", "messages": [{"role": "user", "content": content}]}));
    let call = ("save", vec![json!({"xml": "<e>&lt;EMAIL_ADDRESS&gt;</e>"}).to_string()]);
    let seen = Api::Chat.read_whole(&trip.reply(&Api::Chat.whole("", &[call])));
    assert!(seen.calls.is_empty() && seen.text.contains("stands for a value"), "{seen:?}");
}
