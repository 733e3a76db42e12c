//! The report of an exchange that is still going on, so that it can be audited before it ends.

use std::sync::Arc;

use super::Exchange;
use crate::scope::Peer;
use crate::{Engine, Report};

/// Reads an exchange's report from any task.
pub struct Reporter {
    engine: Arc<Engine>,
    peer: Arc<Peer>,
}

impl Exchange {
    pub fn reporter(&self) -> Reporter {
        Reporter { engine: self.scope.engine.clone(), peer: self.scope.peer.clone() }
    }
}

impl Reporter {
    /// Whether there are findings, calls or an approval that no report has had yet.
    pub fn has_news(&self) -> bool {
        self.peer.log.has_news()
    }

    /// Takes those. Call it between two steps: a step may yet change the findings that it has made.
    pub fn take_news(&self) -> Report {
        self.peer.take_report(&self.engine, false)
    }

    /// What the exchange is, with no finding or call. It takes nothing, so it may be called at any time.
    pub fn outline(&self) -> Report {
        self.peer.label(&self.engine, self.peer.log.outline())
    }
}
