//! Pins in a cluster. The operator owns them; a copy here answers from memory, and outlasts its absence.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use outrider_control::{MAX_BATCH, MAX_DEFINITION_BYTES, Pin, PinReply, PinRequest, Sighting, route};
use outrider_inspect::{PinState, ToolDefinition};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::MAX_PINS;
use crate::operator::Link;

/// A tool list waits this long for the operator, which may know of a pin that another pod has just made.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(3);

/// Digests by server, then tool.
type Digests = BTreeMap<String, BTreeMap<String, String>>;

pub(crate) struct OperatorPins {
    link: Arc<Link>,
    path: PathBuf,
    known: Mutex<Known>,
}

#[derive(Default, Serialize, Deserialize)]
struct Known {
    confirmed: Digests,
    /// First sightings that the operator has not had yet. They count as pins meanwhile.
    provisional: Digests,
    #[serde(skip)]
    reported: Reported,
}

/// Changes that the operator has been told of.
struct Reported(LruCache<Pin, ()>);

impl Default for Reported {
    fn default() -> Self {
        Self(LruCache::sparse(const { NonZeroUsize::new(MAX_PINS).unwrap() }))
    }
}

impl OperatorPins {
    pub fn new(link: Arc<Link>, state_dir: &Path) -> Self {
        let path = state_dir.join("operator-pins.json");
        let kept = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { link, path, known: Mutex::new(kept.unwrap_or_default()) }
    }

    /// Takes all of the namespace's pins from the watch.
    pub fn replace(&self, pins: Vec<Pin>) {
        let mut known = self.known.lock();
        known.confirmed.clear();
        known.reported.0.clear();
        pins.into_iter().for_each(|pin| known.confirm(pin));
        self.keep(&known);
    }

    pub async fn check(&self, server: &str, tools: &[ToolDefinition]) -> Vec<PinState> {
        let sightings: Vec<_> = {
            let mut known = self.known.lock();
            tools.iter().filter_map(|tool| known.sight(server, tool)).collect()
        };
        self.send(sightings).await;
        let known = self.known.lock();
        let state = |tool: &ToolDefinition| match known.pin(server, &tool.name) {
            Some(digest) if *digest == tool.digest => PinState::Matches,
            Some(_) => PinState::Changed,
            None => PinState::Unavailable,
        };
        tools.iter().map(state).collect()
    }

    /// Gives the operator the pins that were made while it was away.
    pub async fn hand_over(self: Arc<Self>) {
        let provisional = self.known.lock().provisional.clone();
        let sightings = provisional.into_iter().flat_map(|(server, tools)| {
            tools.into_iter().map(move |(tool, digest)| Sighting {
                server: server.clone(),
                tool,
                digest,
                definition: String::new(),
            })
        });
        self.send(sightings.collect()).await;
    }

    async fn send(&self, sightings: Vec<Sighting>) {
        // Escaping can double a definition, so only half a batch is sure to fit in the operator's limit on a body.
        for batch in sightings.chunks(MAX_BATCH / 2) {
            let request = PinRequest { sightings: batch.to_vec() };
            let reply = self.link.ask::<PinReply>(route::PINS, &request, OPERATOR_TIMEOUT).await;
            let mut known = self.known.lock();
            let Ok(reply) = reply.inspect_err(|error| tracing::warn!(%error, "tool pins are kept locally for now"))
            else {
                break;
            };
            reply.pins.into_iter().for_each(|pin| known.confirm(pin));
            for Sighting { server, tool, digest, .. } in request.sightings {
                known.reported.0.put(Pin { server, tool, digest }, ());
            }
        }
        if !sightings.is_empty() {
            self.keep(&self.known.lock());
        }
    }

    fn keep(&self, known: &Known) {
        let json = serde_json::to_vec(known).map_err(std::io::Error::from);
        if let Err(error) = json.and_then(|json| crate::state::replace(&self.path, &json)) {
            tracing::warn!(%error, "cannot keep tool pins for a restart");
        }
    }
}

impl Known {
    fn pin(&self, server: &str, tool: &str) -> Option<&String> {
        find(&self.confirmed, server, tool).or_else(|| find(&self.provisional, server, tool))
    }

    fn confirm(&mut self, pin: Pin) {
        if let Some(tools) = self.provisional.get_mut(&pin.server) {
            tools.remove(&pin.tool);
            self.provisional.retain(|_, tools| !tools.is_empty());
        }
        self.confirmed.entry(pin.server).or_default().insert(pin.tool, pin.digest);
    }

    /// Pins a new tool provisionally, and gives what the operator has yet to hear.
    fn sight(&mut self, server: &str, tool: &ToolDefinition) -> Option<Sighting> {
        let confirmed = find(&self.confirmed, server, &tool.name);
        if confirmed == Some(&tool.digest) {
            return None;
        }
        let seen = Pin { server: server.to_owned(), tool: tool.name.clone(), digest: tool.digest.clone() };
        if confirmed.is_none() {
            if self.provisional.values().map(BTreeMap::len).sum::<usize>() >= MAX_PINS {
                return None;
            }
            let tools = self.provisional.entry(seen.server.clone()).or_default();
            // Were the operator told of the later definition first, that one would become the pin.
            if *tools.entry(seen.tool.clone()).or_insert_with(|| seen.digest.clone()) != seen.digest {
                return None;
            }
        } else if self.reported.0.get(&seen).is_some() {
            return None;
        }
        let definition = tool.definition[..tool.definition.floor_char_boundary(MAX_DEFINITION_BYTES)].to_owned();
        Some(Sighting { server: seen.server, tool: seen.tool, digest: seen.digest, definition })
    }
}

fn find<'a>(digests: &'a Digests, server: &str, tool: &str) -> Option<&'a String> {
    digests.get(server)?.get(tool)
}
