//! The byte streams that the proxy reads and writes: TCP that can be read ahead, and TLS over it.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use outrider_budget::{OpenStream, budget};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::kernel_buffers::{Distance, KernelBuffers};

/// The most that one read takes when the budget is tight, so that a peer which stops reading leaves little waiting in
/// the process. hyper doubles its buffer of 8 KiB whenever a read fills that.
pub const SMALL_READ: usize = 8 * 1024 - 1;
const READ_AHEAD: usize = 64 * 1024;
/// A reader that offers this much room is served straight from the kernel.
const DIRECT_READ: usize = 8 * 1024;
/// What TLS may keep unsent when the budget is tight: one small read with its framing.
const SMALL_SEND_BUFFER: usize = SMALL_READ + 1024;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_AHEAD]);
}

/// TCP with bytes that were read but not yet consumed. rustls reads 4 KiB at a time; reading ahead through the
/// thread's scratch makes that one system call per message, while an idle connection holds no buffer.
pub struct Socket {
    tcp: TcpStream,
    ahead: Bytes,
    undelivered: Option<Arc<AtomicBool>>,
    buffers: KernelBuffers,
    _open: OpenStream,
}

impl Socket {
    pub fn new(tcp: TcpStream, peer: Distance) -> Self {
        let buffers = KernelBuffers::new(peer);
        Self { tcp, ahead: Bytes::new(), undelivered: None, buffers, _open: budget().open_stream() }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.tcp).poll_read(cx, buf))?;
        let count = buf.filled().len() - before;
        budget().note(count);
        self.buffers.received(&self.tcp, count);
        Poll::Ready(Ok(()))
    }

    /// A flag that is set if the peer closes without having acknowledged all that was written. Then it closed before
    /// the last message reached it, and sending that message again is safe.
    pub fn watch_delivery(&mut self) -> Arc<AtomicBool> {
        self.undelivered.insert(Arc::default()).clone()
    }

    /// Only an orderly close counts: a reset says nothing of what arrived.
    fn peer_closed(&self) {
        if let Some(flag) = &self.undelivered {
            let mut unacknowledged: libc::c_int = 0;
            // SAFETY: the descriptor is open, and this request writes one `int`.
            let status = unsafe { libc::ioctl(self.tcp.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged) };
            flag.fetch_or(status == 0 && unacknowledged > 0, Ordering::Relaxed);
        }
    }

    /// What has been read ahead.
    pub fn peeked(&self) -> &[u8] {
        &self.ahead
    }

    pub fn consume(&mut self, count: usize) {
        self.ahead.advance(count);
    }

    /// Reads further ahead, and says whether there was more. Safe to cancel.
    pub async fn peek_more(&mut self) -> io::Result<bool> {
        std::future::poll_fn(|cx| {
            SCRATCH.with_borrow_mut(|scratch| {
                let mut scratch = ReadBuf::new(scratch);
                ready!(self.poll_receive(cx, &mut scratch))?;
                self.ahead = [&self.ahead, scratch.filled()].concat().into();
                Poll::Ready(Ok(!scratch.filled().is_empty()))
            })
        })
        .await
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.ahead.is_empty() {
            let count = self.ahead.len().min(buf.remaining());
            buf.put_slice(&self.ahead.split_to(count));
            return Poll::Ready(Ok(()));
        }
        if buf.remaining() >= DIRECT_READ {
            return self.poll_receive(cx, buf);
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let mut scratch = ReadBuf::new(&mut scratch[..if budget().is_tight() { SMALL_READ } else { READ_AHEAD }]);
            ready!(self.poll_receive(cx, &mut scratch))?;
            let (now, later) = scratch.filled().split_at(scratch.filled().len().min(buf.remaining()));
            buf.put_slice(now);
            self.ahead = Bytes::copy_from_slice(later);
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.as_mut().poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { tcp, buffers, .. } = &mut *self;
        let count = ready!(match bufs {
            // `send` skips the file layer that `writev` goes through.
            [only] => Pin::new(&mut *tcp).poll_write(cx, only),
            _ => Pin::new(&mut *tcp).poll_write_vectored(cx, bufs),
        })?;
        buffers.sent(tcp, count);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}

/// One type for every connection, so that the HTTP machinery is compiled once.
pub enum Stream {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

impl Stream {
    pub fn tls(stream: impl Into<TlsStream<Socket>>) -> Self {
        let mut stream = Box::new(stream.into());
        if budget().is_tight() {
            match &mut *stream {
                TlsStream::Client(tls) => tls.get_mut().1.set_buffer_limit(Some(SMALL_SEND_BUFFER)),
                TlsStream::Server(tls) => tls.get_mut().1.set_buffer_limit(Some(SMALL_SEND_BUFFER)),
            }
        }
        Self::Tls(stream)
    }

    /// The socket below plain HTTP, with the bytes that the HTTP parser had read too far put back.
    pub fn into_socket(self, unread: &[u8]) -> Option<Socket> {
        let Self::Plain(mut socket) = self else { return None };
        socket.ahead = [unread, &socket.ahead].concat().into();
        Some(socket)
    }

    pub fn negotiated_http2(&self) -> bool {
        matches!(self, Self::Tls(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"))
    }
}

macro_rules! either {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Stream::Tls(tls) => Pin::new(tls.as_mut()).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        if room > SMALL_READ && budget().is_tight() {
            let mut part = ReadBuf::new(buf.initialize_unfilled_to(SMALL_READ));
            ready!(self.poll_read(cx, &mut part))?;
            let count = part.filled().len();
            buf.advance(count);
            return Poll::Ready(Ok(()));
        }
        let stream = self.as_mut();
        match ready!(either!(stream.poll_read(cx, buf))) {
            // Many peers close without TLS's own goodbye. HTTP's framing still shows a message that was cut short.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            other => other?,
        }
        if room > 0 && buf.remaining() == room {
            match &*self {
                Self::Plain(socket) => socket.peer_closed(),
                Self::Tls(tls) => tls.get_ref().0.peer_closed(),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        either!(self.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_shutdown(cx))
    }
}
