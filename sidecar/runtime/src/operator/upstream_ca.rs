//! The chart's `sidecar.upstreamCA`. A company's bundle is too long for a variable, and for the spec of every pod.

use std::time::Duration;

use outrider_control::route;
use outrider_telemetry::Backoff;

use super::link::Link;
use crate::{Args, Role, StartError};

/// The most that a ConfigMap holds.
const MAX_BYTES: usize = 1 << 20;

impl Args {
    /// The pod's extra roots as PEM text, or none. The first start waits for the operator; a restart needs none.
    pub async fn fetch_upstream_ca(&self) -> Result<Option<String>, StartError> {
        if !self.pod.fetch_upstream_ca {
            return Ok(None);
        }
        let state_dir = self.state_dir(Role::Sidecar);
        let path = state_dir.join("upstream-ca.pem");
        if let Ok(kept) = std::fs::read_to_string(&path) {
            return Ok(Some(kept));
        }
        let pem = fetch(&Link::new(&self.pod)?).await;
        let written = std::fs::create_dir_all(&state_dir).and_then(|()| crate::state::replace(&path, pem.as_bytes()));
        written.map_err(|error| StartError::State { path: state_dir, error })?;
        Ok(Some(pem))
    }
}

async fn fetch(link: &Link) -> String {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(4));
    let mut last_problem = String::new();
    loop {
        let problem = match link.download(route::UPSTREAM_CA, MAX_BYTES).await {
            Ok(pem) => return String::from_utf8_lossy(&pem).into_owned(),
            Err(error) => error.to_string(),
        };
        if problem != last_problem {
            tracing::warn!(problem, "waiting for the operator to send sidecar.upstreamCA");
            last_problem = problem;
        }
        tokio::time::sleep(backoff.pause()).await;
    }
}
