//! Files, mail, protobuf and binary frames, whose readers take any bytes.

use std::sync::{Arc, LazyLock};

use outrider_inspect::body::sniff::Media;
use outrider_inspect::body::windows::{Item, Windows};
use outrider_inspect::{Engine, Framer, Framing};
use serde_json::json;

use crate::sidecar::{engine, send_as};

/// A path, and a header that says what the body is.
const KINDS: [(&str, &str, &str); 8] = [
    ("/upload", "content-type", "application/octet-stream"),
    ("/upload", "content-type", "multipart/form-data; boundary=b"),
    ("/upload", "content-type", "message/rfc822"),
    ("/upload", "content-type", "text/html; charset=shift_jis"),
    ("/upload", "x-amz-decoded-content-length", "0"),
    ("/v1/traces", "content-type", "application/x-protobuf"),
    ("/v1/files", "content-type", "multipart/form-data; boundary=b"),
    ("/v1/embeddings", "content-type", "application/json"),
];

/// A body with no finding goes byte for byte. The first byte says what it is labelled as.
pub fn uploads(data: &[u8]) {
    static ENGINE: LazyLock<Arc<Engine>> = LazyLock::new(|| {
        engine(&json!({"guards": [{"name": "p", "pii": {}, "action": "Mask", "phases": ["Request"]}]}))
    });
    let Some((kind, body)) = data.split_first() else { return };
    let (path, name, value) = KINDS[usize::from(*kind) % KINDS.len()];
    if let Some((exchange, sent)) = send_as(&ENGINE, path, (name, value), body) {
        let is_recalled = body.windows(8).any(|word| word == b"outrider");
        assert!(sent == body || is_recalled || !exchange.finish().findings.is_empty());
    }
}

/// Any split of Amazon's frames gives the same frames, and they add up to the stream. The first byte is the pieces' size.
pub fn frames(data: &[u8]) {
    let Some((size, stream)) = data.split_first() else { return };
    let read = |size: usize| {
        let (mut framer, mut frames) = (Framer::new(Framing::Amazon), Vec::new());
        for mut piece in stream.chunks(size).map(bytes::Bytes::copy_from_slice) {
            frames.extend(std::iter::from_fn(|| framer.next(&mut piece)));
        }
        frames.into_iter().chain(framer.rest()).map(|frame| (frame.raw, frame.payload)).collect::<Vec<_>>()
    };
    let whole = read(stream.len().max(1));
    assert_eq!(whole, read(usize::from(size % 32) + 1));
    assert_eq!(whole.iter().flat_map(|(raw, _)| raw.to_vec()).collect::<Vec<_>>(), stream);
}

/// However a large body comes, each byte that is neither padding nor compressed is in a window. The first byte says what
/// it is labelled as, and the second how large its rounds are.
pub fn windows(data: &[u8]) {
    let [kind, size, body @ ..] = data else { return };
    let media = match kind % 3 {
        0 => Media::Binary,
        1 => Media::Multipart { boundary: b"b".into() },
        _ => Media::Chunked(Box::new(Media::Text)),
    };
    let (mut windows, mut shown) = (Windows::new(&media), Vec::new());
    let rounds = body.chunks(usize::from(*size) * 16 + 1).map(|round| (round, false));
    for (round, is_last) in rounds.chain([(&[][..], true)]) {
        windows.feed(round, is_last);
        while let Some(item) = windows.next_item() {
            if let Item::Window(_, bytes) = item {
                shown.extend(bytes);
            }
        }
    }
    let is_compressed = body.windows(3).any(|start| start == b"\x1f\x8b\x08" || start == b"PK\x03");
    if kind % 3 < 2 && !is_compressed {
        let mut shown = shown.iter();
        assert!(
            body.iter().filter(|byte| !matches!(byte, 0 | b'\r' | b'\n')).all(|byte| shown.any(|other| other == byte))
        );
    }
}
