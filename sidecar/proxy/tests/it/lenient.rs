//! Requests and replies that break HTTP's grammar in ways that common clients and servers take.

use crate::support::*;

#[tokio::test]
async fn raw_brackets_and_quotes_in_a_query_are_escaped_and_scanned_on_a_kept_connection() {
    let (proxy, upstream) = (Program::proxy(OPEN, &[]).await, Upstream::echo().await);
    let host = format!("api.test:{}", upstream.port);
    for wire in [Wire::Proxied, Wire::Plain, Wire::Tls] {
        let tunnel = async || proxy.tunnel("api.test", upstream.port).await.unwrap();
        let (mut stream, origin): (Io, _) = match wire {
            Wire::Proxied => (Box::new(proxy.dial().await), format!("http://{host}")),
            Wire::Plain => (Box::new(tunnel().await), String::new()),
            _ => {
                let roots = proxy.path("state/ca.pem");
                (Box::new(tls(tunnel().await, &roots, "api.test", "http/1.1").await.unwrap()), String::new())
            }
        };
        let body = "<a href=\"/?q=>\">END";
        let sized = format!("Content-Length: {}\r\n\r\n{body}", body.len());
        let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
        for (query, escaped, rest) in
            [("stars:>100", "stars:%3E100", &sized), ("size:<5", "size:%3C5", &chunked), ("\"a\"", "%22a%22", &sized)]
        {
            write(&mut stream, format!("POST {origin}/s?q={query} HTTP/1.1\r\nHost: {host}\r\n{rest}")).await;
            let reply = read_until(&mut stream, "END").await;
            assert!(reply.starts_with("HTTP/1.1 200"), "{wire:?} {query}: {reply}");
            let seen = upstream.seen.lock().pop().unwrap();
            assert_eq!(seen.uri().query().unwrap(), format!("q={escaped}"));
            assert_eq!(seen.body(), body);
        }

        let leak = format!("GET {origin}/s?q=>\"{}\" HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n", token());
        write(&mut stream, leak).await;
        let reply = read_rest(&mut stream).await;
        assert!(reply.starts_with("HTTP/1.1 403") && reply.contains("github"), "{wire:?}: {reply}");
        assert!(upstream.seen.lock().is_empty());
    }
}

/// What a client gets for a reply that the server writes as it stands.
async fn relayed(proxy: &Program, headers: &str, body: &str) -> Answer {
    let (server, port) = listener().await;
    let mut client = proxy.client(Wire::Proxied, port).await;
    let serve = async {
        let mut stream = accept(&server).await;
        read_until(&mut stream, "\r\n\r\n").await;
        write(&mut stream, format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}")).await;
    };
    tokio::join!(client.get(), serve).0
}

#[tokio::test]
async fn a_reply_with_spaces_before_its_colons_is_scanned_unless_its_length_is_in_doubt() {
    let (proxy, text) = (Program::proxy(GUARDED, &[]).await, "write to ada.lovelace@mill.org");
    let headers = format!("Content-Type : text/plain\r\nName : value\r\nContent-Length : {}", text.len());
    let answer = relayed(&proxy, &headers, text).await;
    answer.assert(200, "write to <EMAIL_ADDRESS>");
    assert_eq!(answer.headers["name"], "value");

    relayed(&proxy, &format!("{headers}\r\nContent-Length: 5"), text).await.assert(502, "content-length");
}

#[tokio::test]
async fn a_content_encoding_that_names_no_compression_is_ignored() {
    let (proxy, text) = (Program::proxy(GUARDED, &[]).await, "write to ada.lovelace@mill.org");
    let headers =
        |name| format!("Content-Type: text/plain\r\nContent-Encoding: {name}\r\nContent-Length: {}", text.len());
    for name in ["utf8", "UTF-8", "ISO-8859-1", "8bit", "text/html; charset=utf-8"] {
        relayed(&proxy, &headers(name), text).await.assert(200, "write to <EMAIL_ADDRESS>");
    }
    relayed(&proxy, &headers("xz"), text).await.assert(502, "gzip, deflate, br or zstd");
}
