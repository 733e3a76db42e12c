//! Tells from a client's first bytes what it speaks.

use rustls::server::Acceptor;

/// The first byte of a TLS connection. The major version, always 3, follows.
pub const TLS_HANDSHAKE: u8 = 0x16;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
/// Text this long with no end of line goes to the HTTP parser, which has its own limit.
const MAX_FIRST_LINE: usize = 16 * 1024;

#[derive(Debug, PartialEq)]
pub enum Sniffed {
    Tls {
        server_name: Option<String>,
    },
    /// A TLS record that rustls will not take: a protocol version before 1.2, or a malformed hello.
    BadTls,
    Http1,
    Http2,
    Other,
    /// More bytes could make it TLS or HTTP.
    Undecided,
}

pub fn sniff(start: &[u8]) -> Sniffed {
    match start {
        [] | [TLS_HANDSHAKE] => Sniffed::Undecided,
        [TLS_HANDSHAKE, 3, ..] => client_hello(start),
        _ if start.starts_with(HTTP2_PREFACE) => Sniffed::Http2,
        _ => first_line(start),
    }
}

fn client_hello(mut bytes: &[u8]) -> Sniffed {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        if acceptor.read_tls(&mut bytes).is_err() {
            return Sniffed::BadTls;
        }
        match acceptor.accept() {
            Ok(Some(hello)) => return Sniffed::Tls { server_name: hello.client_hello().server_name().map(Into::into) },
            Ok(None) => {}
            Err(_) => return Sniffed::BadTls,
        }
    }
    Sniffed::Undecided
}

/// Leans towards HTTP: whatever a lenient server might take for a request must meet our parser, and not pass as
/// plain TCP.
fn first_line(start: &[u8]) -> Sniffed {
    let text = start.trim_ascii_start();
    let end = memchr::memchr(b'\n', text);
    let line = &text[..end.unwrap_or(text.len())];
    let method = line.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    if !method.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte)) {
        return Sniffed::Other;
    }
    let version = line.windows(5).any(|word| word.eq_ignore_ascii_case(b"HTTP/"));
    match end {
        Some(_) if version => Sniffed::Http1,
        Some(_) => Sniffed::Other,
        None if start.len() > MAX_FIRST_LINE => Sniffed::Http1,
        None => Sniffed::Undecided,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_bytes_name_the_protocol() {
        for (start, expected) in [
            (&b"GET / HTTP/1.1\r\n"[..], Sniffed::Http1),
            (b"\r\n\r\nget\t/\x01\thttp/1.1\n", Sniffed::Http1),
            (b"PRI * HTTP/2.0\r\n\r\nSM", Sniffed::Http2),
            (b"PRI * HTTP/2.0\r", Sniffed::Undecided),
            (b"POST /a/long/pa", Sniffed::Undecided),
            (b"GET key\r\n", Sniffed::Other),
            (b"*1\r\n$4\r\nPING\r\n", Sniffed::Other),
            (b"SSH-2.0-OpenSSH_9.2", Sniffed::Other),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", Sniffed::Other),
            (b"\x16\x03\x01\x02\x00\x01", Sniffed::Undecided),
            (b"\x16\x03\x01\x00\x04\x02\x00\x00\x00", Sniffed::BadTls),
        ] {
            assert_eq!(sniff(start), expected, "{}", start.escape_ascii());
        }
    }
}
