//! The sidecar's end of the stdio socket. The agent can reach it, so all that it does is judge what it is given,
//! on a session in which no placeholder is ever restored.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use outrider_control::pod::path;
use outrider_inspect::Session;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::timeout;

use super::frame::{Frame, HEADER_BYTES};
use super::guard::Guard;
use super::message::Message;
use crate::proxy::{Proxy, seconds};

const MAX_SESSIONS: usize = 256;

/// Listens in `shared_dir`, for as long as the process runs.
pub fn serve(proxy: &'static Proxy, shared_dir: &Path) -> io::Result<()> {
    let listener = crate::program::bind_for_all(&shared_dir.join(path::file_name(path::STDIO_SOCKET)))?;
    let places = Arc::new(Semaphore::new(MAX_SESSIONS));
    tokio::spawn(async move {
        loop {
            match (listener.accept().await, places.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(place)) => drop(tokio::spawn(async move {
                    if let Err(error) = session(proxy, stream).await {
                        tracing::debug!(%error, "a stdio session ended");
                    }
                    drop(place);
                })),
                (Ok(_), Err(_)) => tracing::warn!("a stdio server is refused, since {MAX_SESSIONS} are running"),
                (Err(_), _) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

async fn session(proxy: &'static Proxy, stream: UnixStream) -> io::Result<()> {
    let (reader, writer) = stream.into_split();
    let (mut reader, writer) = (BufReader::new(reader), Mutex::new(BufWriter::new(writer)));
    let stall_timeout = seconds(proxy.limits.stall_seconds);
    let (Frame::Hello, name) = timeout(stall_timeout, read(proxy, &mut reader)).await?? else {
        return Err(malformed());
    };
    let name = str::from_utf8(&name).ok().and_then(|name| super::name::checked(name).ok()).ok_or_else(malformed)?;
    let limit = proxy.limits.max_body_bytes;
    timeout(stall_timeout, write(&writer, [(Frame::Welcome, limit.to_string().into())])).await??;

    let (later, mut outcomes) = mpsc::channel(1);
    let guard = Guard::new(proxy.runtime.clone(), Session::relayed(&name), ("--max-body-bytes", limit), later);
    let answer = async {
        loop {
            let (frame, bytes) = read(proxy, &mut reader).await?;
            let original = bytes.as_ptr().addr();
            let deliveries = match frame {
                Frame::WholeFrom(side) => guard.judge(side, Message::Whole(bytes)).await,
                Frame::OutlineFrom(side) => guard.judge(side, Message::Outline(bytes)).await,
                Frame::Abandon => {
                    guard.abandon();
                    Vec::new()
                }
                _ => return Err(malformed()),
            };
            // The original carries its own lease, and a rewritten line is a copy.
            let copies = deliveries.iter().filter(|(_, line)| line.as_ptr().addr() != original);
            let mut lease = proxy.bodies.lease();
            lease.settle(copies.map(|(_, line)| line.len()).sum());
            let lines = deliveries.into_iter().map(|(side, line)| (Frame::For(side), line));
            let frames: Vec<_> = lines.chain([(Frame::Done, Bytes::new())]).collect();
            timeout(stall_timeout, write(&writer, frames)).await??;
        }
    };
    let answer_later = async {
        while let Some((side, line)) = outcomes.recv().await {
            timeout(stall_timeout, write(&writer, [(Frame::LaterFor(side), line)])).await??;
        }
        Ok(())
    };
    tokio::select! {
        ended = answer => ended,
        ended = answer_later => ended,
    }
}

async fn read(proxy: &'static Proxy, reader: &mut BufReader<OwnedReadHalf>) -> io::Result<(Frame, Bytes)> {
    let mut header = [0; HEADER_BYTES];
    reader.read_exact(&mut header).await?;
    let (frame, length) = Frame::parse(header)?;
    if length > proxy.limits.max_body_bytes {
        return Err(malformed());
    }
    let mut lease = proxy.bodies.lease();
    lease.grow(length).await.map_err(io::Error::other)?;
    let mut bytes = vec![0; length];
    timeout(seconds(proxy.limits.stall_seconds), reader.read_exact(&mut bytes)).await??;
    Ok((frame, lease.attach(bytes.into())))
}

async fn write(
    writer: &Mutex<BufWriter<OwnedWriteHalf>>,
    frames: impl IntoIterator<Item = (Frame, Bytes)>,
) -> io::Result<()> {
    let mut writer = writer.lock().await;
    for (frame, bytes) in frames {
        writer.write_all(&frame.header(bytes.len())).await?;
        writer.write_all(&bytes).await?;
    }
    writer.flush().await
}

fn malformed() -> io::Error {
    ErrorKind::InvalidData.into()
}
