//! A git push of any size: its refs go before the egress rules, and each of its objects before the guards.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::request;
use outrider_policy::GitService;
use serde_json::json;

use super::Exchange;
use super::driver::drive;
use super::fields::scan_plain;
use crate::body::charset::Charset;
use crate::body::file::FileKind;
use crate::body::{Body, Format};
use crate::git::{self, Commands, Content, Item, Kind, PushError};
use crate::protocol::mcp::mirror;
use crate::protocol::shape::Role;
use crate::rules::egress;
use crate::scan::{Party, Selection};
use crate::scope::{Direction, Scope};
use crate::step::Stop;
use crate::{Denial, Engine, Finding, Unscanned};

/// A larger object is scanned a window at a time, and is the base of no delta.
const MAX_WINDOW: usize = 4 << 20;
const REFS: &str = "the refs";
/// Other traffic gets a turn after this much has been scanned.
const TURN: usize = 256 * 1024;

/// The body of a push. Only bytes that are known to be clean come out, and the last only when all is.
pub struct Push {
    scope: Box<Scope>,
    /// All that has come, until the commands are read.
    start: BytesMut,
    pack: Option<Box<git::Reader>>,
    /// The head was refused, and the refusal waits for the refs, so that the client can show it.
    refusal: Option<Stop>,
    asking: Option<Finding>,
    /// A window of a large file is refused, and its end will tell its name.
    unnamed: Option<Stop>,
    scanned: usize,
}

impl Exchange {
    pub fn is_push(&self) -> bool {
        self.scope.request.git == Some(GitService::Push)
    }

    /// Some if the request is a git push. Feed it the body, call [`Self::begin_push`] before any of that is sent, and
    /// send what comes out.
    pub fn push(&mut self) -> Option<Push> {
        self.is_push().then(|| Push {
            scope: Box::new(self.scope.clone()),
            start: BytesMut::new(),
            pack: None,
            refusal: self.refusal.take(),
            asking: self.asking.take(),
            unnamed: None,
            scanned: 0,
        })
    }

    /// Awaits any approval, and brokers. Call it once something has come out of the push.
    pub async fn begin_push(&mut self, head: &mut request::Parts, push: &mut Push) -> Result<(), Denial> {
        let scope = &mut self.scope;
        scope.request.pushed.clone_from(&push.scope.request.pushed);
        let updates = scope.request.pushed.iter().flat_map(|commands| &commands.updates);
        // The ids bind the approval to the objects too.
        let refs: Vec<_> = updates.map(|it| json!({"ref": it.name, "from": it.old, "to": it.new})).collect();
        let mut outcome =
            super::fields::scan_headers(scope, Direction::Outbound, &mut head.headers, mirror::is_mirror).map(drop);
        if let (Some(asking), false, Ok(())) = (push.asking.take(), refs.is_empty(), &outcome) {
            let shown = json!({"push": refs}).to_string();
            outcome = drive(scope, |scope| egress::await_approval(scope, &asking, shown.as_bytes())).await;
        }
        let outcome = outcome.and_then(|()| scope.broker(head));
        self.denied(outcome)
    }
}

impl Push {
    /// Takes the next bytes, and adds what may be sent now to `out`.
    pub async fn feed(&mut self, chunk: &[u8], is_last: bool, out: &mut BytesMut) -> Result<(), Denial> {
        let outcome = self.judge(chunk, is_last, out).await;
        outcome.map_err(|finding| Denial::new(&self.scope, &finding))
    }

    /// Judges the rest under a newer engine.
    pub fn adopt(&mut self, engine: Arc<Engine>) {
        self.scope.engine = engine;
    }

    /// Bytes in memory now, for the budget.
    pub fn held(&self) -> usize {
        self.start.len() + self.pack.as_ref().map_or(0, |pack| pack.held())
    }

    fn malformed(&self, error: PushError) -> Stop {
        self.scope.log.stop(Finding::unreadable("malformed-push", &error.to_string()))
    }

    async fn judge(&mut self, chunk: &[u8], is_last: bool, out: &mut BytesMut) -> Result<(), Stop> {
        let counted = egress::check_lockdown(&self.scope)
            .and_then(|()| egress::count(&self.scope, Direction::Outbound, chunk.len()));
        self.refusal = self.refusal.take().or(counted.err());
        match &mut self.pack {
            Some(pack) => pack.feed(chunk),
            None => self.read_commands(chunk, is_last).await?,
        }
        if self.pack.is_some() {
            self.refusal.take().map_or(Ok(()), Err)?;
        }
        while let Some(item) = self.pack.as_mut().and_then(|pack| pack.next_item().transpose()) {
            match item.map_err(|error| self.malformed(error))? {
                Item::Content(content) => self.judge_content(content).await?,
                Item::Passed(_) if self.unnamed.is_some() => {}
                Item::Passed(bytes) => out.extend([self.start.split().freeze(), bytes]),
            }
        }
        if let Some(rest) = self.pack.as_mut().filter(|_| is_last).map(|pack| pack.finish()) {
            self.unnamed.take().map_or(Ok(()), Err)?;
            out.extend([self.start.split().freeze(), rest.map_err(|error| self.malformed(error))?]);
        }
        Ok(())
    }

    async fn read_commands(&mut self, chunk: &[u8], is_last: bool) -> Result<(), Stop> {
        self.start.extend_from_slice(chunk);
        let parsed = Commands::parse(&self.start, is_last);
        let Some((commands, length)) =
            parsed.map_err(|error| self.refusal.take().unwrap_or_else(|| self.malformed(error)))?
        else {
            return Ok(());
        };
        let mut pack = git::Reader::new(commands.id_bytes(), MAX_WINDOW.min(self.scope.room() / 8));
        pack.feed(&self.start.split_off(length));
        (self.pack, self.scope.request.pushed) = (Some(Box::new(pack)), Some(Arc::new(commands)));
        if self.refusal.is_none() {
            self.asking = egress::admit_push(&self.scope)?.or(self.asking.take());
            let text = git::without_authors(String::from_utf8_lossy(&self.start).replace('\0', "\n").as_bytes());
            self.scan(REFS.into(), Format::Text, text.into()).await.map_err(|finding| Box::new(finding.at(REFS)))?;
        }
        Ok(())
    }

    async fn judge_content(&mut self, Content { kind, bytes, path, is_last }: Content) -> Result<(), Stop> {
        let place = match (kind, path) {
            (Kind::Commit, _) => "a commit".into(),
            (Kind::Tag, _) => "a tag".into(),
            (Kind::Tree, _) => "the name of a file".into(),
            (_, Some(path)) => format!("the file {}", self.scope.engine.redact(&path)),
            (_, None) => "a file".to_owned(),
        };
        if self.unnamed.is_none() {
            if kind == Kind::Fragments {
                let selection = Selection::new(&self.scope, Direction::Outbound, Role::Other, Party::Other);
                selection.mark(&self.scope, Unscanned::OpaqueFormat)?;
            }
            let is_text = FileKind::of(&bytes) == FileKind::Text && Charset::of(None, &bytes).is_none();
            let (format, bytes) = match kind {
                Kind::Commit | Kind::Tag => (Format::Text, git::without_authors(&bytes).into()),
                _ => (if is_text { Format::Text } else { Format::File }, bytes),
            };
            self.unnamed = self.scan(place.clone(), format, bytes).await.err();
        }
        match self.unnamed.take_if(|_| is_last) {
            Some(finding) => Err(Box::new(finding.at(place))),
            None => Ok(()),
        }
    }

    async fn scan(&mut self, place: String, format: Format, bytes: Bytes) -> Result<(), Stop> {
        let scope = &mut *self.scope;
        self.scanned += bytes.len() + 1024;
        if self.scanned > TURN {
            self.scanned = 0;
            scope.engine.host.yield_now().await;
        }
        scope.reserved = 0;
        match scan_plain(scope, Direction::Outbound, place, Body::owned(format, bytes)).await?.rewritten(scope)? {
            Some(_) => Err(scope.log.cannot_rewrite("a push can't be rewritten")),
            None => Ok(()),
        }
    }
}
