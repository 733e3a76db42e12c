//! An HTTP/1 client's stream as hyper sees it, with the corrections for which hyper has no hook. Request targets are
//! escaped on the way in, and a half-close is not taken for giving up. Interim replies are added on the way out, and
//! hyper's bare answer to a request that it cannot parse is kept off the wire, so that a denial can take its place.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Buf;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Connection;
use super::target::TargetEscaper;
use crate::net::Stream;

const BARE_ANSWERS: [&[u8]; 3] = [
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
    b"HTTP/1.1 414 URI Too Long\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
];

/// A client that half-closes and one that has gone look alike. The first does it as soon as its request is sent.
const HALF_CLOSE: Duration = Duration::from_millis(250);

pub struct ClientIo {
    pub stream: Stream,
    pub escaper: TargetEscaper,
    /// Still to be sent or replaced. It says that the connection closes, so nothing may follow it.
    pub withheld: Option<&'static [u8]>,
    connection: Arc<Connection>,
    /// When bytes were last read, if none have been written since.
    unanswered: Option<Instant>,
    /// hyper has nothing left to write, so an interim reply would split no other.
    is_flushed: bool,
}

impl ClientIo {
    pub(super) fn new(stream: Stream, connection: Arc<Connection>) -> Self {
        Self {
            stream,
            escaper: TargetEscaper::default(),
            withheld: None,
            connection,
            unanswered: None,
            is_flushed: true,
        }
    }

    fn poll_interim(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut unsent = self.connection.interim.unsent.lock();
        while self.is_flushed && !unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => unsent.advance(written),
            }
        }
        unsent.clear();
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for ClientIo {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, escaper, connection, unanswered, .. } = self.get_mut();
        if connection.is_half_closed.load(Relaxed) {
            return Poll::Pending;
        }
        let room = buf.remaining();
        ready!(escaper.poll_read(Pin::new(stream), cx, buf))?;
        if buf.remaining() < room {
            *unanswered = Some(Instant::now());
        } else if escaper.is_between_requests() && unanswered.is_some_and(|since| since.elapsed() < HALF_CLOSE) {
            connection.is_half_closed.store(true, Relaxed);
            // So that the connection's task sees the flag.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientIo {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.withheld.is_some() {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        if let [only] = bufs
            && let Some(bare) = BARE_ANSWERS.into_iter().find(|bare| **only == **bare)
        {
            self.withheld = Some(bare);
            return Poll::Ready(Ok(bare.len()));
        }
        ready!(self.poll_interim(cx))?;
        (self.unanswered, self.is_flushed) = (None, false);
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_flushed = true;
        ready!(self.poll_interim(cx))?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
