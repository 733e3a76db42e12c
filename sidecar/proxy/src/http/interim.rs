//! Interim replies, such as 103 Early Hints, on their way to an HTTP/1.1 client. hyper's server cannot send them, so
//! they are written beside it.

use std::sync::Arc;

use bytes::BytesMut;
use http::{HeaderMap, Request, StatusCode};
use outrider_inspect::{Denial, Exchange};
use parking_lot::Mutex;

use super::Body;

/// They are only hints, so more than can be passed on at once are dropped.
const MAX_RECEIVED: usize = 8;
const MAX_UNSENT: usize = 16 * 1024;

#[derive(Default)]
pub struct Interim {
    received: Mutex<Vec<(StatusCode, HeaderMap)>>,
    pub(super) unsent: Mutex<BytesMut>,
}

impl Interim {
    pub fn listen_to(self: &Arc<Self>, request: &mut Request<Body>) {
        let interim = self.clone();
        hyper::ext::on_informational(request, move |reply| {
            let mut received = interim.received.lock();
            // The client has had its 100 from us.
            if reply.status().as_u16() >= 102 && received.len() < MAX_RECEIVED {
                received.push((reply.status(), reply.headers().clone()));
            }
        });
    }

    /// Queues those that have come for the client. `exchange` judges them, and is None under `HostOnly`.
    pub(super) fn pass_on(&self, exchange: Option<&Exchange>) -> Result<(), Denial> {
        let received = std::mem::take(&mut *self.received.lock());
        for (status, mut headers) in received {
            exchange.map_or(Ok(()), |exchange| exchange.response_trailers(&mut headers))?;
            let mut unsent = self.unsent.lock();
            if unsent.len() < MAX_UNSENT {
                unsent.extend_from_slice(format!("HTTP/1.1 {status}\r\n").as_bytes());
                for (name, value) in &headers {
                    unsent.extend_from_slice(&[name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
                }
                unsent.extend_from_slice(b"\r\n");
            }
        }
        Ok(())
    }
}
