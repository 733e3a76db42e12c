//! Text that is not UTF-8. It is decoded once, for all detectors, and encoded again only if it is rewritten.

use encoding_rs::{Encoding, ISO_2022_JP, UTF_8, UTF_16BE, UTF_16LE};
use memchr::memmem;

/// Browsers look this far into a page for its charset.
const PRESCAN: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Known(&'static Encoding),
    /// The web has no UTF-32, but JSON parsers such as Python's and Jackson detect it.
    Utf32 {
        big_endian: bool,
    },
}

impl Charset {
    /// None if the bytes can be scanned as they are. Their own marks count for more than what is `declared`.
    pub fn of(declared: Option<&'static Encoding>, bytes: &[u8]) -> Option<Self> {
        let encoding = match bytes {
            [0xff, 0xfe, 0, 0, ..] | [9..0x7f, 0, 0, 0, 9..0x7f, 0, 0, 0, ..] => {
                return Some(Self::Utf32 { big_endian: false });
            }
            [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 9..0x7f, 0, 0, 0, 9..0x7f, ..] => {
                return Some(Self::Utf32 { big_endian: true });
            }
            [0xff, 0xfe, ..] | [9..0x7f, 0, 9..0x7f, 0, ..] => UTF_16LE,
            [0xfe, 0xff, ..] | [0, 9..0x7f, 0, 9..0x7f, ..] => UTF_16BE,
            _ => declared.or_else(|| in_markup(bytes)).filter(|encoding| *encoding != UTF_8)?,
        };
        // Servers call UTF-8 by other names, and text in those is hardly ever valid UTF-8.
        let is_plain =
            str::from_utf8(bytes).is_ok() && !bytes.contains(if encoding == ISO_2022_JP { &0x1b } else { &0 });
        (!is_plain).then_some(Self::Known(encoding))
    }

    /// Whether ASCII takes other bytes in it, so that a reader who takes it for bytes sees another text.
    pub fn is_wide(self) -> bool {
        !matches!(self, Self::Known(encoding) if encoding.is_ascii_compatible())
    }

    /// With U+FFFD for what is invalid. A byte-order mark stays, as a character.
    pub fn decode(self, bytes: &[u8]) -> String {
        match self {
            Self::Known(encoding) => encoding.decode_without_bom_handling(bytes).0.into(),
            Self::Utf32 { big_endian } => {
                let units = bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|unit| if big_endian { u32::from_be_bytes(*unit) } else { u32::from_le_bytes(*unit) });
                units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
            }
        }
    }

    pub fn encode(self, text: &[u8]) -> Vec<u8> {
        let text = String::from_utf8_lossy(text);
        match self {
            Self::Known(encoding) if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Known(encoding) if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Known(encoding) => encoding.encode(&text).0.into(),
            Self::Utf32 { big_endian: true } => {
                text.chars().flat_map(|letter| u32::from(letter).to_be_bytes()).collect()
            }
            Self::Utf32 { big_endian: false } => {
                text.chars().flat_map(|letter| u32::from(letter).to_le_bytes()).collect()
            }
        }
    }
}

/// What a page's `<meta>` or an XML declaration says.
fn in_markup(bytes: &[u8]) -> Option<&'static Encoding> {
    let start = bytes[..bytes.len().min(PRESCAN)].trim_ascii_start().strip_prefix(b"<")?.to_ascii_lowercase();
    let label = [&b"charset="[..], b"encoding="]
        .iter()
        .find_map(|word| Some(&start[memmem::find(&start, word)? + word.len()..]))?;
    Encoding::for_label_no_replacement(label.split(|byte| b"\"' ;/>".contains(byte)).find(|word| !word.is_empty())?)
}
