//! What a body is. Its bytes decide wherever they can, since clients parse a body whatever its label says.

use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};

use crate::json::BOM;

/// What `Content-Type` claims, whatever its case and parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Media {
    #[default]
    Unlabelled,
    Text,
    EventStream,
    Lines,
    Form,
    Multipart {
        boundary: Vec<u8>,
    },
    Grpc,
    /// Amazon's checksummed binary frames.
    Frames,
    Binary,
}

impl Media {
    pub fn of(headers: &HeaderMap) -> Self {
        let Some(value) = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes) else { return Self::Unlabelled };
        if value == b"application/json" {
            return Self::Text;
        }
        let mut fields = value.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        let name = String::from_utf8_lossy(fields.next().unwrap_or_default()).to_ascii_lowercase();
        let (family, kind) = name.split_once('/').unwrap_or((&name, ""));
        let has = |words: &[&str]| words.iter().any(|word| kind.contains(word));
        match family {
            _ if kind == "event-stream" => Self::EventStream,
            _ if has(&["ndjson", "jsonl", "json-seq", "stream+json"]) => Self::Lines,
            _ if kind == "x-www-form-urlencoded" => Self::Form,
            _ if kind.starts_with("grpc") || kind.starts_with("connect+") => Self::Grpc,
            _ if kind == "vnd.amazon.eventstream" => Self::Frames,
            "multipart" => {
                let boundary = fields.find(|field| field.len() > 9 && field[..9].eq_ignore_ascii_case(b"boundary="));
                let unquoted = |field: &[u8]| field[9..].iter().copied().filter(|&byte| byte != b'"').collect();
                boundary.map_or(Self::Text, |field| Self::Multipart { boundary: unquoted(field) })
            }
            _ if kind.ends_with("+xml") || kind.ends_with("+json") => Self::Text,
            "image" | "audio" | "video" | "font" => Self::Binary,
            "text" => Self::Text,
            _ if has(&["octet-stream", "zip", "tar", "pdf", "proto", "wasm", "x-git-", "archive", "x-xz", "zstd"]) => {
                Self::Binary
            }
            _ => Self::Text,
        }
    }
}

/// Text has no NUL near its start.
pub fn is_binary(bytes: &[u8]) -> bool {
    memchr::memchr(0, &bytes[..bytes.len().min(4096)]).is_some()
}

/// Whether a body opens like an event stream.
pub fn opens_events(bytes: &[u8]) -> bool {
    let text = bytes.strip_prefix(BOM).unwrap_or(bytes).trim_ascii_start();
    [&b"data:"[..], b"event:", b"id:", b"retry:", b":"].iter().any(|field| text.starts_with(field))
}

/// A form has its spaces and quotes escaped. `curl -d` labels any text a form.
pub fn is_form(bytes: &[u8]) -> bool {
    memchr::memchr3(b' ', b'\n', b'"', bytes.trim_ascii_end()).is_none()
}

/// UTF-16 or UTF-32, which JSON parsers such as Python's and Jackson detect by themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wide {
    width: usize,
    big_endian: bool,
}

impl Wide {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let (width, big_endian) = match bytes {
            [0xff, 0xfe, 0, 0, ..] | [9..0x7f, 0, 0, 0, 9..0x7f, 0, 0, 0, ..] => (4, false),
            [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 9..0x7f, 0, 0, 0, 9..0x7f, ..] => (4, true),
            [0xff, 0xfe, ..] | [9..0x7f, 0, 9..0x7f, 0, ..] => (2, false),
            [0xfe, 0xff, ..] | [0, 9..0x7f, 0, 9..0x7f, ..] => (2, true),
            _ => return None,
        };
        Some(Self { width, big_endian })
    }

    /// The bytes in a code unit.
    pub fn width(self) -> usize {
        self.width
    }

    /// The text as UTF-8, with U+FFFD for what is invalid.
    pub fn decode(self, bytes: &[u8]) -> String {
        let push = |sum: u32, byte: &u8| sum << 8 | u32::from(*byte);
        let unit = |unit: &[u8]| if self.big_endian { unit.iter().fold(0, push) } else { unit.iter().rfold(0, push) };
        let units = bytes.chunks_exact(self.width).map(unit);
        if self.width == 4 {
            return units.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
        }
        char::decode_utf16(units.map(|unit| unit as u16)).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }

    pub fn encode(self, text: &[u8]) -> Vec<u8> {
        let (text, mut out) = (String::from_utf8_lossy(text), Vec::with_capacity(text.len() * self.width));
        let put = |unit: u32| match self.big_endian {
            true => out.extend_from_slice(&unit.to_be_bytes()[4 - self.width..]),
            false => out.extend_from_slice(&unit.to_le_bytes()[..self.width]),
        };
        if self.width == 4 {
            text.chars().map(u32::from).for_each(put);
        } else {
            text.encode_utf16().map(u32::from).for_each(put);
        }
        out
    }
}
