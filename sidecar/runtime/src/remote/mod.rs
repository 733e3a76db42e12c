//! Asks a remote guard's server, at addresses that the egress rules let it have.

mod classifier;
mod pieces;
mod presidio;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use outrider_control::display::one_line;
use outrider_inspect::{GuardFailure, RemoteAnswer, RemoteFinding};
use outrider_policy::{GuardKind, Plan, PlannedRemote, RemoteApi};
use outrider_telemetry::{Client, ClientOptions};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::pieces::{Piece, pieces};

const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_KEPT_PIECES: usize = 4096;

#[derive(Default)]
pub(crate) struct Remotes {
    extra_roots: String,
    /// For one plan, by the guard's place in it. A connection was judged by that plan, so it ends with it.
    clients: Mutex<(Weak<Plan>, HashMap<usize, Client>)>,
    /// What was found in the pieces of texts that are not yet judged whole, so that a retry gets further.
    progress: Mutex<HashMap<u64, Vec<RemoteFinding>>>,
    keys: RandomState,
}

/// One guard's server.
struct Server<'a> {
    client: Client,
    remote: &'a PlannedRemote,
}

impl Remotes {
    pub fn new(extra_roots: Option<&str>) -> Self {
        Self { extra_roots: extra_roots.unwrap_or_default().into(), ..Self::default() }
    }

    /// What was judged before a failure is in the answer, so a retry has less to do.
    pub async fn ask(&self, plan: &Arc<Plan>, guard: usize, texts: &[String]) -> RemoteAnswer {
        let GuardKind::Remote(remote) = &plan.guards[guard].kind else { return RemoteAnswer::default() };
        let sizes = if remote.api == RemoteApi::Presidio { presidio::SIZES } else { classifier::SIZES };
        let question = (&remote.url, &remote.labels, remote.min_score.to_bits(), &remote.language);
        let (pieces, key) = (pieces(texts, sizes), |piece: &Piece<'_>| self.keys.hash_one((question, piece.text)));
        let mut found: Vec<_> = pieces.iter().map(|piece| self.progress.lock().remove(&key(piece))).collect();
        let asking = async {
            let server = Server { client: self.client(plan, guard, remote)?, remote };
            let (open, slots): (Vec<_>, Vec<_>) =
                pieces.iter().map(|piece| piece.text).zip(&mut found).filter(|(_, slot)| slot.is_none()).unzip();
            let (mut rest, mut slots) = (&open[..], slots.into_iter());
            while !rest.is_empty() {
                let batch;
                (batch, rest) = rest.split_at(sizes.batch_length(rest));
                let answers = match remote.api {
                    RemoteApi::Presidio => presidio::analyze(&server, batch).await?,
                    RemoteApi::Classifier => classifier::predict(&server, batch).await?,
                };
                answers.into_iter().zip(&mut slots).for_each(|(answer, slot)| *slot = Some(answer));
            }
            Ok(())
        };
        let late = |_| Err(format!("its server gave no answer within {:?}; raise the guard's timeout", remote.timeout));
        let failure = tokio::time::timeout(remote.timeout, asking).await.unwrap_or_else(late).err().map(GuardFailure);
        let judged = pieces.iter().zip(&found).find(|(_, it)| it.is_none()).map_or(texts.len(), |(piece, _)| piece.of);
        let (mut findings, progress) = (vec![Vec::new(); judged], &mut *self.progress.lock());
        if progress.len() > MAX_KEPT_PIECES {
            progress.clear();
        }
        for (piece, found) in pieces.iter().zip(found).filter_map(|(piece, found)| Some((piece, found?))) {
            match piece.of < judged {
                true => found.into_iter().for_each(|finding| piece.place(finding, &mut findings)),
                false => drop(progress.insert(key(piece), found)),
            }
        }
        RemoteAnswer { findings, failure }
    }

    fn client(&self, plan: &Arc<Plan>, guard: usize, remote: &PlannedRemote) -> Result<Client, String> {
        let (of, clients) = &mut *self.clients.lock();
        if of.as_ptr() != Arc::as_ptr(plan) {
            (*of, *clients) = (Arc::downgrade(plan), HashMap::new());
        }
        if let Some(client) = clients.get(&guard) {
            return Ok(client.clone());
        }
        let (plan, destination) = (of.clone(), remote.destination.clone());
        let check = Arc::new(move |address| {
            let plan = plan.upgrade().ok_or("the policy has changed")?;
            let objection =
                plan.egress.binding_on(&plan.guards[guard], plan.egress.address(&destination, address, None));
            objection.map_or(Ok(()), |ruling| Err(GuardFailure::refused(&ruling).0))
        });
        let options = ClientOptions {
            public_roots: remote.line().scheme == "https",
            extra_roots: &self.extra_roots,
            http2_only: false,
        };
        let client = Client::checking(check, options).map_err(|error| error.to_string())?;
        Ok(clients.entry(guard).or_insert(client).clone())
    }
}

impl Server<'_> {
    /// A failure never quotes the reply, which may repeat the text.
    async fn post<R: DeserializeOwned>(&self, message: serde_json::Value) -> Result<R, String> {
        let request = Request::post(&self.remote.url).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(message.to_string().into()).map_err(|error| error.to_string())?;
        let unreachable =
            |error: &dyn ToString| format!("{} can't be asked: {}", self.remote.url, one_line(&error.to_string(), 300));
        let (head, body) = self.client.send(request).await.map_err(|error| unreachable(&error))?.into_parts();
        if !head.status.is_success() {
            return Err(format!("{} answered {}", self.remote.url, head.status));
        }
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| unreachable(&error))?.to_bytes();
        serde_json::from_slice(&body).map_err(|_| self.malformed())
    }

    fn malformed(&self) -> String {
        format!("the answer of {} is not that of api: {:?}", self.remote.url, self.remote.api)
    }
}
