//! Keeps a pod's audit checkpoints where neither its agent nor its node's disk can change them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use jiff::Timestamp;
use kube::Api;
use outrider_api::{AuditCheckpoint, AuditCheckpointSpec, StoredCheckpoint};
use outrider_control::Checkpoint;

use super::{Caller, Failure, require};
use crate::Operator;
use crate::desired::status::whole_seconds;
use crate::text::clip;

const KEPT: usize = 16;

pub(super) async fn store(
    State(operator): State<Arc<Operator>>,
    Caller(sidecar): Caller,
    Json(Checkpoint { chain, sequence, line }): Json<Checkpoint>,
) -> Result<StatusCode, Failure> {
    let line = line.trim_end().to_owned();
    require(chain.len() <= 128 && line.len() <= 4096 && !line.contains('\n'), "a checkpoint is one line of 4 KiB")?;
    let (pod, updated_at) = (sidecar.pod(), whole_seconds(Timestamp::now()));
    let api = Api::<AuditCheckpoint>::namespaced(operator.client.clone(), &pod.namespace);
    let name = format!("{}-{}", clip(&pod.id.name, 200).trim_end_matches(['.', '-']), clip(&pod.id.uid, 8));
    let found = api.get_opt(&name).await?;
    let spec = AuditCheckpointSpec { pod: pod.id.clone(), updated_at: updated_at.clone(), checkpoints: Vec::new() };
    let mut object = found.unwrap_or_else(|| AuditCheckpoint::new(&name, spec));
    if append(&mut object.spec.checkpoints, StoredCheckpoint { chain, sequence, line }) {
        object.spec.updated_at = updated_at;
        let written = match object.metadata.resource_version {
            Some(_) => api.replace(&name, &Default::default(), &object).await,
            None => api.create(&Default::default(), &object).await,
        };
        operator.metrics.wrote("AuditCheckpoint", written)?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Adds a checkpoint unless its chain already has a later one. The last of each chain is the last to make room.
fn append(kept: &mut Vec<StoredCheckpoint>, new: StoredCheckpoint) -> bool {
    if kept.iter().any(|old| old.chain == new.chain && old.sequence >= new.sequence) {
        return false;
    }
    kept.push(new);
    if kept.len() > KEPT {
        let superseded = (0..kept.len()).find(|&at| kept[at + 1..].iter().any(|later| later.chain == kept[at].chain));
        kept.remove(superseded.unwrap_or(0));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_never_moves_backwards_and_a_new_chain_does_not_push_out_the_end_of_the_old() {
        let at = |chain: &str, sequence| StoredCheckpoint { chain: chain.into(), sequence, line: String::new() };
        let mut kept = vec![at("old", 7)];
        assert!(!append(&mut kept, at("old", 7)) && !append(&mut kept, at("old", 3)));
        assert!((1..=40).all(|sequence| append(&mut kept, at("new", sequence))));
        assert_eq!((kept.len(), kept.first(), kept.last()), (KEPT, Some(&at("old", 7)), Some(&at("new", 40))));
    }
}
