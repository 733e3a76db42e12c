//! A request's body that is too large to hold. It is judged a round at a time, and never rewritten.

use std::sync::Arc;

use http::{HeaderMap, request};

use super::Exchange;
use super::fields::{objects_to, scan_fields, scan_plain};
use crate::body::sniff::Media;
use crate::body::windows::{Item, Windows};
use crate::body::{Body, Format};
use crate::protocol::Service;
use crate::protocol::shape::Role;
use crate::protocol::unparsed::RequestAlarm;
use crate::rules::egress;
use crate::scan::{Party, Selection};
use crate::scope::{Direction, Scope};
use crate::step::Stop;
use crate::{Denial, Engine, Finding, Unscanned};

/// Other traffic gets a turn after this much has been scanned.
const TURN: usize = 256 * 1024;
const TOO_LARGE: &str = "the body is too large to be rewritten";

/// A finding may begin in one round and end in the next, so send a round only once the next has passed too.
pub struct Upload {
    scope: Box<Scope>,
    windows: Windows,
    alarm: RequestAlarm,
    /// The size past which a body is not held.
    limit: usize,
    scanned: usize,
}

impl Exchange {
    /// Whether the request is to a model or an MCP server, and so must be held whole to be judged.
    pub fn is_call(&self, head: &request::Parts) -> bool {
        let request = &self.scope.request;
        let is_form = matches!(Media::of(&head.headers), Media::Multipart { .. });
        request.endpoint.is_all_prompt
            || (!is_form && (request.is_understood() || request.endpoint.service == Service::Embed))
    }

    /// Instead of `request_body`, for a body that is larger than `limit` and is no call. Also brokers.
    pub fn upload(&mut self, head: &mut request::Parts, limit: usize) -> Result<Upload, Denial> {
        self.begin_stream(head)?;
        let windows = Windows::new(&Media::of_request(head.uri.path(), &head.headers));
        Ok(Upload { scope: Box::new(self.scope.clone()), windows, alarm: RequestAlarm::default(), limit, scanned: 0 })
    }
}

impl Upload {
    /// The least that a round but the last must have, so that it holds the end of whatever began in the one before.
    pub const ROUND: usize = 256 * 1024;

    /// Judges the next bytes, decompressed.
    pub async fn judge(&mut self, plain: &[u8], is_last: bool) -> Result<(), Denial> {
        let outcome = self.scan(plain, is_last).await;
        self.denied(outcome)
    }

    /// Judges bytes as they are sent, if those are compressed. Each coding has room for some that a decoder skips.
    pub fn judge_compressed(&self, sent: &[u8]) -> Result<(), Denial> {
        let reason = "a guard objects to bytes of the body that its encoding skips";
        let refusal = || self.scope.log.stop(Finding::unreadable("content-encoding", reason));
        self.denied(if objects_to(&self.scope, sent) { Err(refusal()) } else { Ok(()) })
    }

    pub fn judge_trailers(&mut self, trailers: &mut HeaderMap) -> Result<(), Denial> {
        let outcome = scan_fields(&mut self.scope, Direction::Outbound, trailers, |_| true, |_| false);
        self.denied(outcome.map(drop))
    }

    /// Judges the rest under a newer engine.
    pub fn adopt(&mut self, engine: Arc<Engine>) {
        self.scope.engine = engine;
    }

    /// Bytes in memory now, for the budget.
    pub fn held(&self) -> usize {
        self.windows.held()
    }

    fn denied(&self, outcome: Result<(), Stop>) -> Result<(), Denial> {
        outcome.map_err(|finding| Denial::new(&self.scope, &finding))
    }

    async fn scan(&mut self, plain: &[u8], is_last: bool) -> Result<(), Stop> {
        let scope = &*self.scope;
        egress::check_lockdown(scope)?;
        egress::count(scope, Direction::Outbound, plain.len())?;
        if self.alarm.hears_call(scope, plain) {
            let what = "the size of a request that may hold prompts or calls";
            return Err(scope.log.stop(Finding::over_limit("max-body-bytes", what, self.limit)));
        }
        let selection = Selection::new(scope, Direction::Outbound, Role::Other, Party::Other);
        if selection.is_empty() {
            return Ok(());
        }
        self.windows.feed(plain, is_last);
        while let Some(item) = self.windows.next_item() {
            match item {
                Item::Window(format, bytes) => self.scan_window(format, bytes).await?,
                Item::Past(limit) if selection.acts() => {
                    let reason = format!("{limit}, so it can't be scanned");
                    return Err(self.scope.log.stop(Finding::unreadable(limit.rule(), &reason)));
                }
                Item::Past(_) | Item::Unread => selection.mark(&self.scope, Unscanned::OpaqueFormat)?,
            }
        }
        Ok(())
    }

    async fn scan_window(&mut self, format: Format, bytes: Vec<u8>) -> Result<(), Stop> {
        let scope = &mut *self.scope;
        self.scanned += bytes.len() + 1024;
        if self.scanned > TURN {
            self.scanned = 0;
            scope.engine.host.yield_now().await;
        }
        let scan = scan_plain(scope, Direction::Outbound, "body", Body::owned(format, bytes)).await?;
        if scan.edits.is_empty() { Ok(()) } else { Err(scope.log.cannot_rewrite(TOO_LARGE)) }
    }
}
