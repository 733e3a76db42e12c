//! The archive in a cluster: its own pod, which alone touches the store, and the operator's way to it.

mod link;
mod server;
pub mod ticket;

use axum::extract::Request;
use bytes::Bytes;
use http::{StatusCode, header};
use tokio::sync::{Semaphore, SemaphorePermit};

pub use self::link::Link;
pub use self::server::{Args, run};

/// `POST` an `Owner` on a line, and then a sidecar's batch.
const APPEND: &str = "/v1/append";
/// `GET`: 204 while the store can be written.
const HEALTH: &str = "/v1/health";
/// A batch ends with the record that fills it, and one record can have a mebibyte.
const MAX_BATCH_BYTES: usize = 4 << 20;

type Failure = (StatusCode, String);

/// Memory for the batches on their way. After an outage every sidecar has one.
struct Room(Semaphore);

impl Default for Room {
    fn default() -> Self {
        Self(Semaphore::new(4 * MAX_BATCH_BYTES))
    }
}

impl Room {
    async fn read(&self, request: Request) -> Result<(Bytes, SemaphorePermit<'_>), Failure> {
        let stated = request.headers().get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        let length = stated.unwrap_or(MAX_BATCH_BYTES).min(MAX_BATCH_BYTES);
        let busy = |_| (StatusCode::TOO_MANY_REQUESTS, "the archive is busy".to_owned());
        let room = self.0.try_acquire_many(length as u32).map_err(busy)?;
        let reading =
            tokio::time::timeout(std::time::Duration::from_secs(30), axum::body::to_bytes(request.into_body(), length));
        let unread = || (StatusCode::BAD_REQUEST, "the batch is over 4 MiB, or did not come whole".to_owned());
        Ok((reading.await.ok().and_then(Result::ok).ok_or_else(unread)?, room))
    }
}
