//! What a body's label says that it is.

use encoding_rs::Encoding;
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};

use super::otlp::Signal;
use crate::json::BOM;

/// What `Content-Type` claims, whatever its case and parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Media {
    #[default]
    Unlabelled,
    Text,
    /// Text in a charset that it names.
    Encoded(&'static Encoding),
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
    Otlp(Signal),
    /// In S3's `aws-chunked`.
    Chunked(Box<Self>),
}

impl Media {
    pub fn of(headers: &HeaderMap) -> Self {
        headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes).map_or(Self::Unlabelled, Self::named)
    }

    pub fn of_request(path: &str, headers: &HeaderMap) -> Self {
        let is_gzip = || headers.get("grpc-encoding").is_none_or(|name| name == "gzip" || name == "identity");
        match (Self::of(headers), Signal::posted_to(path)) {
            (media, _) if headers.contains_key("x-amz-decoded-content-length") => Self::Chunked(Box::new(media)),
            (Self::Binary | Self::Grpc, Some(signal)) if is_gzip() => Self::Otlp(signal),
            (media, _) => media,
        }
    }

    pub fn named(label: &[u8]) -> Self {
        if label == b"application/json" {
            return Self::Text;
        }
        let label = String::from_utf8_lossy(label).replace("\" ", "\"").replace(" ;", ";");
        // Servers get the parameters wrong, and clients still go by the type.
        let parsed = label.parse::<mime::Mime>().or_else(|_| {
            let mut parts = label.split(',').next().unwrap_or_default().split(';').map(str::trim);
            let essence = parts.next().unwrap_or_default().to_owned();
            let sound = parts.filter(|parameter| format!("a/b;{parameter}").parse::<mime::Mime>().is_ok());
            sound.fold(essence, |label, parameter| label + ";" + parameter).parse()
        });
        let Ok(label) = parsed else { return Self::Text };
        let (family, kind) = label.essence_str().split_once('/').unwrap_or_default();
        let has = |words: &[&str]| words.iter().any(|word| kind.contains(word));
        let charset = label
            .get_param(mime::CHARSET)
            .and_then(|name| Encoding::for_label_no_replacement(name.as_str().as_bytes()));
        let text = charset.filter(|charset| *charset != encoding_rs::UTF_8).map_or(Self::Text, Self::Encoded);
        match family {
            _ if kind == "event-stream" => Self::EventStream,
            _ if has(&["ndjson", "jsonl", "json-seq", "stream+json"]) => Self::Lines,
            _ if kind == "x-www-form-urlencoded" => Self::Form,
            _ if kind.starts_with("grpc") || kind.starts_with("connect+") => Self::Grpc,
            _ if kind == "vnd.amazon.eventstream" => Self::Frames,
            "multipart" => {
                label.get_param(mime::BOUNDARY).map_or(text, |name| Self::Multipart { boundary: name.as_str().into() })
            }
            _ if family == "text" || kind.ends_with("+xml") || kind.ends_with("+json") => text,
            "image" | "audio" | "video" | "font" => Self::Binary,
            _ if has(&[
                "octet-stream",
                "zip",
                "tar",
                "pdf",
                "proto",
                "wasm",
                "x-git-",
                "archive",
                "x-xz",
                "zstd",
                "document",
            ]) =>
            {
                Self::Binary
            }
            _ => text,
        }
    }

    pub fn charset(&self) -> Option<&'static Encoding> {
        if let Self::Encoded(charset) = self { Some(charset) } else { None }
    }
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
