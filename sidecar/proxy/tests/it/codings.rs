//! Compressed bodies, in both directions.

use crate::support::*;

const CODINGS: [(&str, &str); 5] =
    [("gzip", "gzip"), ("deflate", "deflate"), ("deflate", "raw"), ("br", "br"), ("zstd", "zstd")];

async fn post(client: &mut Client, coding: &str, body: Vec<u8>) -> Answer {
    client.call("POST", "/", &[("content-type", "text/plain"), ("content-encoding", coding)], full(body)).await
}

#[tokio::test]
async fn compressed_requests_are_scanned_and_clean_ones_keep_their_bytes() {
    let (proxy, upstream) = (Program::proxy(GUARDED, &[]).await, Upstream::echo().await);
    let mut client = proxy.client(Wire::Tls, upstream.port).await;
    for (header, coding) in CODINGS {
        let clean = encode(coding, prose(100_000).as_bytes());
        let answer = post(&mut client, header, clean.clone()).await;
        assert!(answer.body == clean && answer.headers["content-encoding"] == header, "{coding}");

        let leak = encode(coding, format!("{} {}", prose(100_000), token()).as_bytes());
        assert_eq!(post(&mut client, header, leak).await.status, 403, "{coding}");

        let masked = post(&mut client, header, encode(coding, b"write to ada.lovelace@mill.org")).await;
        assert!(
            masked.body == "write to <EMAIL_ADDRESS>" && !masked.headers.contains_key("content-encoding"),
            "{coding}"
        );
    }
}

#[tokio::test]
async fn compressed_replies_are_scanned() {
    let proxy = Program::proxy(GUARDED, &[]).await;
    for (header, coding) in CODINGS {
        let headers = [("content-type", "text/plain"), ("content-encoding", header)];
        let upstream = Upstream::fixed(&headers, encode(coding, token().as_bytes())).await;
        assert_eq!(proxy.client(Wire::H2, upstream.port).await.get().await.status, 403, "{coding}");
        let upstream = Upstream::fixed(&headers, encode(coding, b"write to ada.lovelace@mill.org")).await;
        let masked = proxy.client(Wire::Tls, upstream.port).await.get().await;
        assert!(
            masked.body == "write to <EMAIL_ADDRESS>" && !masked.headers.contains_key("content-encoding"),
            "{coding}"
        );
    }
}

#[tokio::test]
async fn nothing_hides_in_a_second_layer_a_second_member_or_a_tail() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    let mut client = proxy.client(Wire::Proxied, upstream.port).await;
    let leak = format!(" {} ", token()).into_bytes();
    assert_eq!(post(&mut client, "gzip, BR", encode("br", &encode("gzip", &leak))).await.status, 403);
    for coding in ["gzip", "zstd"] {
        let clean = encode(coding, b"hello");
        assert_eq!(post(&mut client, coding, [clean.clone(), encode(coding, &leak)].concat()).await.status, 403);
        assert_eq!(post(&mut client, coding, [&clean[..], &leak].concat()).await.status, 400);
        assert_eq!(post(&mut client, coding, clean[..clean.len() - 2].to_vec()).await.status, 400);
    }
    post(&mut client, "lzma", leak).await.assert(415, "gzip, deflate, br or zstd");
    assert!(upstream.seen.lock().is_empty());
}

#[tokio::test]
async fn what_a_decoder_skips_does_not_reach_the_upstream() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    let mut client = proxy.client(Wire::Proxied, upstream.port).await;
    let mut commented = flate2::GzBuilder::new().comment(token()).write(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut commented, b"hello").unwrap();
    post(&mut client, "gzip", commented.finish().unwrap()).await.assert(200, "hello");
    let skippable = [&[0x50, 0x2a, 0x4d, 0x18, 40, 0, 0, 0], token().as_bytes(), &encode("zstd", b"hello")].concat();
    post(&mut client, "zstd", skippable).await.assert(200, "hello");
    assert!(upstream.seen.lock().iter().all(|seen| seen.body() == "hello"));
}

#[tokio::test]
async fn expansion_is_capped_in_both_directions() {
    let bomb = encode("zstd", &vec![b' '; 64 << 20]);
    let upstream = Upstream::fixed(&[("content-type", "text/plain"), ("content-encoding", "zstd")], bomb.clone()).await;
    let proxy = Program::proxy(GUARDED, &["--max-body-bytes=256Ki", "--max-held-reply-bytes=64Ki"]).await;
    let mut client = proxy.client(Wire::Proxied, upstream.port).await;
    post(&mut client, "zstd", bomb).await.assert(413, "--max-expansion");
    let (read, complete) = drain(client.stream().await).await;
    assert!(!complete && read.len() < 1 << 20);
    proxy.record("--max-expansion").await;
}

#[tokio::test]
async fn a_compressed_download_keeps_its_bytes_and_length() {
    let archive = encode("gzip", &(0..200_000u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    let headers = [("content-type", "application/octet-stream"), ("content-encoding", "gzip")];
    let (proxy, upstream) = (Program::proxy(GUARDED, &[]).await, Upstream::fixed(&headers, archive.clone()).await);
    let answer = proxy.client(Wire::Tls, upstream.port).await.get().await;
    assert!(answer.body == archive && answer.headers["content-length"] == archive.len().to_string());
}
