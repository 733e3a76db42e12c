//! The one body type that the proxy sends, in either direction.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use outrider_budget::budget;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// The body must not look complete: the connection is closed, or the stream reset.
#[derive(Debug, thiserror::Error)]
#[error("the body was cut short")]
pub struct Broken;

/// A piece up to this size may wait in a connection's queue with no lease to cover it.
pub const QUEUED_FREELY: usize = 128 * 1024;

type Slot = Arc<Mutex<Option<Frame<Bytes>>>>;
type Producer = Pin<Box<dyn Future<Output = Result<(), Broken>> + Send>>;

pub enum Body {
    Whole { data: Bytes, trailers: Option<Box<HeaderMap>> },
    Produced { producer: Option<Producer>, slot: Slot },
}

impl From<Bytes> for Body {
    fn from(data: Bytes) -> Self {
        Self::Whole { data, trailers: None }
    }
}

impl Body {
    /// A body that an async function writes. The function runs as the body is read, in the reader's task, and is
    /// dropped with the body. That can be right after its last byte, so it must finish its checks before sending that.
    pub fn produce<F>(produce: impl FnOnce(Outlet) -> F) -> Self
    where
        F: Future<Output = Result<(), Broken>> + Send + 'static,
    {
        let slot = Slot::default();
        Self::Produced { producer: Some(Box::pin(produce(Outlet(slot.clone())))), slot }
    }

    /// A second body with the same bytes, if they are at hand and no more than `limit`.
    pub fn copy_within(&self, limit: usize) -> Option<Self> {
        match self {
            Self::Whole { data, trailers } if data.len() <= limit => {
                Some(Self::Whole { data: data.clone(), trailers: trailers.clone() })
            }
            _ => None,
        }
    }
}

/// Data that tells when it is dropped.
struct Watched {
    data: Bytes,
    _on_drop: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// Where a producer writes.
pub struct Outlet(Slot);

impl Outlet {
    pub async fn data(&mut self, data: Bytes) {
        if !data.is_empty() {
            self.frame(Frame::data(data)).await;
        }
    }

    /// Returns when the reader asks for more. When the budget is tight, or with much data, it also waits for the write.
    pub async fn frame(&mut self, mut frame: Frame<Bytes>) {
        let mut written = None;
        if let Some(data) = frame.data_mut().filter(|data| data.len() > QUEUED_FREELY || budget().is_tight()) {
            let (_on_drop, dropped) = oneshot::channel();
            *data = Bytes::from_owner(Watched { data: std::mem::take(data), _on_drop });
            written = Some(dropped);
        }
        *self.0.lock() = Some(frame);
        // No waker is needed: the reader gets the frame from this very poll, and polls again for the next.
        let mut taken = false;
        std::future::poll_fn(|_| if std::mem::replace(&mut taken, true) { Poll::Ready(()) } else { Poll::Pending })
            .await;
        if let Some(written) = written {
            let _ = written.await;
        }
    }

    /// Gives what was already sent time to be flushed, which an error would not wait for.
    pub async fn abort(&mut self) -> Broken {
        tokio::task::yield_now().await;
        Broken
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        match self.get_mut() {
            Self::Whole { data, .. } if !data.is_empty() => Poll::Ready(Some(Ok(Frame::data(std::mem::take(data))))),
            Self::Whole { trailers, .. } => Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(*trailers)))),
            Self::Produced { producer, slot } => match producer.as_mut().map(|producer| producer.as_mut().poll(cx)) {
                Some(Poll::Pending) => slot.lock().take().map_or(Poll::Pending, |frame| Poll::Ready(Some(Ok(frame)))),
                Some(Poll::Ready(outcome)) => {
                    *producer = None;
                    Poll::Ready(outcome.err().map(Err))
                }
                None => Poll::Ready(None),
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole { data, trailers: None } if data.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole { data, trailers: None } => SizeHint::with_exact(data.len() as u64),
            _ => SizeHint::default(),
        }
    }
}
