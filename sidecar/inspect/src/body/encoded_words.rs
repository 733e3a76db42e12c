//! The `=?charset?B?...?=` of a mail's head (RFC 2047), which a mailer cuts wherever a line is full.

use std::ops::Range;

use data_encoding::BASE64;
use encoding_rs::Encoding;
use memchr::memmem;

use super::base64::Base64;
use super::quoted_printable;

/// A word of this many bytes leaves room on its line for the field's name.
const WORD_BYTES: usize = 36;

/// Words with only white space between them, which a reader joins.
pub struct Run {
    pub span: Range<usize>,
    /// What stands in one charset is decoded together, since a word may end inside a character.
    pieces: Vec<(&'static Encoding, Vec<u8>)>,
}

impl Run {
    pub fn text(&self) -> String {
        self.pieces.iter().map(|(charset, bytes)| charset.decode_without_bom_handling(bytes).0).collect()
    }
}

/// The length, charset and bytes of the word that `text` begins with.
fn word(text: &[u8]) -> Option<(usize, &'static Encoding, Vec<u8>)> {
    let mut pieces = text.strip_prefix(b"=?")?.splitn(4, |&byte| byte == b'?');
    let (label, encoding, digits) = (pieces.next()?, pieces.next()?, pieces.next()?);
    let rest = pieces.next()?.strip_prefix(b"=")?;
    // A language may follow the charset.
    let charset = Encoding::for_label_no_replacement(label.split(|&byte| byte == b'*').next()?)?;
    let spaced = || digits.iter().map(|&byte| if byte == b'_' { b' ' } else { byte }).collect::<Vec<_>>();
    let bytes = match encoding {
        b"B" | b"b" => Base64::of(digits).decode()?,
        b"Q" | b"q" => quoted_printable::decode(&spaced()),
        _ => return None,
    };
    Some((text.len() - rest.len(), charset, bytes))
}

pub fn runs(head: &[u8]) -> impl Iterator<Item = Run> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let start =
            memmem::find_iter(&head[from..], b"=?").map(|at| from + at).find(|&at| word(&head[at..]).is_some())?;
        let (mut pieces, mut rest) = (Vec::<(_, Vec<u8>)>::new(), &head[start..]);
        while let Some((length, charset, bytes)) = word(rest) {
            match pieces.last_mut() {
                Some((last, earlier)) if *last == charset => earlier.extend(bytes),
                _ => pieces.push((charset, bytes)),
            }
            from = head.len() - rest.len() + length;
            rest = head[from..].trim_ascii_start();
        }
        Some(Run { span: start..from, pieces })
    })
}

/// The text as words on folded lines.
pub fn encode(text: &[u8], line_end: &str) -> Vec<u8> {
    let text = String::from_utf8_lossy(text);
    let (mut rest, mut words) = (&*text, Vec::new());
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(WORD_BYTES));
        words.push(format!("=?utf-8?B?{}?=", BASE64.encode(piece.as_bytes())));
    }
    words.join(&format!("{line_end} ")).into()
}
