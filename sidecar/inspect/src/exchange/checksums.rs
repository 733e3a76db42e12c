//! What headers say of a body's bytes, which a rewrite would make untrue.

use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512};
use crc::{CRC_32_ISCSI, CRC_32_ISO_HDLC, CRC_64_NVME, Crc};
use data_encoding::{BASE64, HEXLOWER};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use md5::{Digest, Md5};

fn checksum(algorithm: &str, body: &[u8]) -> Option<Vec<u8>> {
    Some(match &*algorithm.trim().to_ascii_lowercase().replace('-', "") {
        "md5" => Md5::digest(body).to_vec(),
        "sha" | "sha1" => digest::digest(&SHA1_FOR_LEGACY_USE_ONLY, body).as_ref().into(),
        "sha256" => digest::digest(&SHA256, body).as_ref().into(),
        "sha512" => digest::digest(&SHA512, body).as_ref().into(),
        "crc32" => Crc::<u32>::new(&CRC_32_ISO_HDLC).checksum(body).to_be_bytes().into(),
        "crc32c" => Crc::<u32>::new(&CRC_32_ISCSI).checksum(body).to_be_bytes().into(),
        "crc64nvme" => Crc::<u64>::new(&CRC_64_NVME).checksum(body).to_be_bytes().into(),
        _ => return None,
    })
}

/// The header's new value: empty if we know none of its algorithms, and None if it is no checksum.
fn renewed(name: &str, value: &str, body: &[u8]) -> Option<String> {
    let base64 = |algorithm| checksum(algorithm, body).map(|sum| BASE64.encode(&sum));
    let list = |mark| {
        let algorithms = value.split(',').filter_map(|item| Some(item.split_once('=')?.0.trim()));
        algorithms
            .filter_map(|name| Some(format!("{name}={mark}{}{mark}", base64(name)?)))
            .collect::<Vec<_>>()
            .join(",")
    };
    match name {
        "content-md5" | "x-ms-blob-content-md5" => base64("md5"),
        "content-digest" | "repr-digest" => Some(list(":")),
        "digest" | "x-goog-hash" => Some(list("")),
        "x-ms-content-crc64" => Some(String::new()),
        "x-amz-content-sha256" if value != "UNSIGNED-PAYLOAD" => {
            checksum("sha256", body).map(|sum| HEXLOWER.encode(&sum))
        }
        _ => base64(name.strip_prefix("x-amz-checksum-")?),
    }
}

/// Makes the headers describe this body, which goes plain: neither compressed nor in S3's chunks.
pub fn describe(headers: &mut HeaderMap, body: &[u8]) {
    headers.remove(header::CONTENT_ENCODING);
    let was_chunked = headers.remove("x-amz-decoded-content-length").is_some();
    if was_chunked || headers.contains_key(header::CONTENT_LENGTH) {
        headers.insert(header::CONTENT_LENGTH, body.len().into());
    }
    if let Some(name) = headers.remove("x-amz-trailer").and_then(|name| HeaderName::from_bytes(name.as_bytes()).ok()) {
        headers.insert(name, HeaderValue::from_static(""));
    }
    let mut unknown = Vec::new();
    for (name, value) in headers.iter_mut() {
        match renewed(name.as_str(), value.to_str().unwrap_or_default(), body).map(HeaderValue::try_from) {
            Some(Ok(new)) if !new.is_empty() => *value = new,
            Some(_) => unknown.push(name.clone()),
            None => {}
        }
    }
    unknown.iter().for_each(|name| drop(headers.remove(name)));
}
