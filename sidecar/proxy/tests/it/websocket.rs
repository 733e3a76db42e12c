//! WebSocket, frame by frame.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::support::*;

const TEXT: u8 = 0x81;
const BINARY: u8 = 0x82;
const CLOSE: u8 = 0x88;
const PING: u8 = 0x89;
const FIRST_TEXT: u8 = 0x01;
const LAST: u8 = 0x80;

fn frame(first: u8, payload: &[u8], masked: bool) -> Vec<u8> {
    let (flag, mask) = if masked { (0x80, &[7, 31, 99, 200][..]) } else { (0, &[][..]) };
    let mut frame = match payload.len() {
        length @ ..126 => vec![first, flag | length as u8],
        length => [&[first, flag | 127][..], &(length as u64).to_be_bytes()].concat(),
    };
    frame.extend(mask);
    frame.extend(payload.iter().enumerate().map(|(at, byte)| byte ^ mask.get(at % 4).unwrap_or(&0)));
    frame
}

async fn read(stream: &mut TcpStream, masked: bool) -> (u8, Vec<u8>) {
    let [first, second] = soon(stream.read_u16()).await.unwrap().to_be_bytes();
    assert_eq!(second & 0x80 != 0, masked);
    let length = match second & 0x7f {
        126 => stream.read_u16().await.unwrap().into(),
        127 => stream.read_u64().await.unwrap() as usize,
        length => length.into(),
    };
    let mask = if masked { stream.read_u32().await.unwrap().to_be_bytes() } else { [0; 4] };
    let mut payload = vec![0; length];
    stream.read_exact(&mut payload).await.unwrap();
    (first, payload.iter().enumerate().map(|(at, byte)| byte ^ mask[at % 4]).collect())
}

/// The client's end and the server's. The client offers compression, and the server speaks with its handshake.
async fn open(proxy: &Program) -> (TcpStream, TcpStream) {
    let ((listener, port), mut client) = (listener().await, proxy.dial().await);
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let offer = "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Extensions: permessage-deflate\r\n";
    write(&mut client, format!("GET http://api.test:{port}/ws HTTP/1.1\r\n{upgrade}{offer}\r\n")).await;
    let mut server = accept(&listener).await;
    let head = read_until(&mut server, "\r\n\r\n").await;
    assert!(head.contains("websocket") && !head.contains("deflate"), "{head}");
    let accepted = format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n");
    write(&mut server, [accepted.as_bytes(), &frame(TEXT, b"welcome", false)].concat()).await;
    assert!(read_until(&mut client, "\r\n\r\n").await.starts_with("HTTP/1.1 101"));
    assert_eq!(read(&mut client, false).await, (TEXT, b"welcome".to_vec()));
    (client, server)
}

async fn assert_closed(client: &mut TcpStream, server: &mut TcpStream, status: u16) {
    for (stream, masked) in [(client, false), (server, true)] {
        let (first, payload) = read(stream, masked).await;
        assert_eq!((first, &payload[..2]), (CLOSE, &status.to_be_bytes()[..]));
        assert_eq!(read_rest(stream).await, "");
    }
}

#[tokio::test]
async fn messages_pass_both_ways_and_are_masked_whole() {
    let proxy = Program::proxy(GUARDED, &[]).await;
    let (mut client, mut server) = open(&proxy).await;
    let fragments =
        [frame(FIRST_TEXT, b"to ada.love", true), frame(PING, b"hello?", true), frame(LAST, b"lace@mill.org", true)];
    write(&mut client, fragments.concat()).await;
    assert_eq!(read(&mut server, true).await, (PING, b"hello?".to_vec()));
    assert_eq!(read(&mut server, true).await, (TEXT, b"to <EMAIL_ADDRESS>".to_vec()));

    for size in [0, 125, 126, 65_535, 65_536, 150_001] {
        let payload = prose(size).into_bytes();
        let (_, got) = tokio::join!(write(&mut client, frame(BINARY, &payload, true)), read(&mut server, true));
        assert!(got == (BINARY, payload.clone()), "{size}");
        let (_, got) = tokio::join!(write(&mut server, frame(TEXT, &payload, false)), read(&mut client, false));
        assert!(got == (TEXT, payload), "{size}");
    }
    write(&mut client, frame(CLOSE, b"\x03\xe8goodbye", true)).await;
    assert_eq!(read(&mut server, true).await, (CLOSE, b"\x03\xe8goodbye".to_vec()));
    drop(server);
    assert_eq!(read_rest(&mut client).await, "");
}

#[tokio::test]
async fn a_secret_in_fragments_or_in_a_ping_closes_the_connection() {
    let (proxy, token) = (Program::proxy(OPEN, &[]).await, token().into_bytes());
    let fragments =
        [frame(FIRST_TEXT, &token[..3], true), frame(0, &token[3..20], true), frame(LAST, &token[20..], true)];
    for leak in [fragments.concat(), frame(PING, &token, true), frame(BINARY, &token, true)] {
        let (mut client, mut server) = open(&proxy).await;
        write(&mut client, leak).await;
        assert_closed(&mut client, &mut server, 1008).await;
    }
}

#[tokio::test]
async fn a_frame_that_cannot_be_scanned_closes_the_connection() {
    let proxy = Program::proxy(OPEN, &["--max-body-bytes=1Ki"]).await;
    let compressed = frame(TEXT | 0x40, b"deflated", true);
    let oversized = [frame(FIRST_TEXT, &[b'a'; 1000], true), frame(LAST, &[b'a'; 1000], true)].concat();
    for (frames, status) in [(compressed, 1002), (frame(LAST, b"stray", true), 1002), (oversized, 1009)] {
        let (mut client, mut server) = open(&proxy).await;
        write(&mut client, frames).await;
        assert_closed(&mut client, &mut server, status).await;
    }
}

#[tokio::test]
async fn lockdown_cuts_an_open_websocket() {
    let proxy = Program::proxy(OPEN, &[]).await;
    let (mut client, mut server) = open(&proxy).await;
    proxy.set_policy("mode: Lockdown").await;
    assert_eq!((read_rest(&mut client).await, read_rest(&mut server).await), (String::new(), String::new()));
}

#[tokio::test]
async fn a_kill_after_the_server_got_a_call_leaves_a_record() {
    let mut proxy = Program::proxy(OPEN, &[]).await;
    let (mut client, mut server) = open(&proxy).await;
    write(&mut client, frame(TEXT, crate::audit::refund().as_bytes(), true)).await;
    read(&mut server, true).await;
    assert_eq!(crate::audit::kill(&mut proxy).await.pop().unwrap()["tool"], "issue_refund");
}
