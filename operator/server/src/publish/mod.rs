//! Writes what the operator knows to the API, in batches: however many pods change, each object is written at most
//! twice a second. Every replica writes its own reports; only the leader writes the rest.

mod statuses;
mod sweep;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;
use kube::api::{Api, Patch, PatchParams};
use outrider_api::{GuardReport, GuardReportSpec, REPORT_HEARTBEAT};

use crate::Operator;
use crate::desired::status::{Specs, groups, whole_seconds};
use crate::settings::OPERATOR;

/// Time for sidecars to confirm a change before we write about it.
const SETTLE: Duration = Duration::from_millis(150);
const PAUSE: Duration = Duration::from_millis(350);
/// How soon a failed write is tried again.
const RETRY: Duration = Duration::from_secs(5);
const CONCURRENT_WRITES: usize = 8;

/// Runs for ever.
pub async fn run(operator: &Operator) {
    let publish = async {
        let (mut written, mut specs) = (BTreeMap::new(), Specs::default());
        loop {
            let _ = tokio::time::timeout(RETRY, operator.stores.publish.notified()).await;
            tokio::time::sleep(SETTLE).await;
            write_reports(operator, &mut written, &mut specs).await;
            statuses::write(operator).await;
            tokio::time::sleep(PAUSE).await;
        }
    };
    tokio::select! {
        () = publish => {}
        () = sweep::run(operator) => {}
    }
}

async fn all<T>(writes: Vec<impl Future<Output = T>>) -> Vec<T> {
    futures_util::stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).collect().await
}

/// `written` holds each namespace's report as last stored. One that has emptied is left for the leader to sweep.
async fn write_reports(operator: &Operator, written: &mut BTreeMap<String, GuardReportSpec>, specs: &mut Specs) {
    let desired = operator.desired.borrow().clone();
    let (sidecar, not_kept) = (&operator.args.settings.sidecar, operator.archive.problem());
    let stamp = |preset: &String| operator.args.sidecar_variables.stamp(sidecar, preset, &operator.authority.seal_key);
    let stamps: Vec<_> = sidecar.sizes.keys().map(stamp).collect();
    let (wanted, now) = (groups(&desired, &operator.sidecars.reports(), &stamps), Timestamp::now());
    written.retain(|namespace, _| wanted.contains_key(namespace));
    specs.follow(&desired);
    let mut writes = Vec::new();
    for (namespace, groups) in wanted {
        let specs = specs.named_in(&namespace, &groups);
        let is_same =
            |old: &GuardReportSpec| old.groups == groups && old.specs == specs && old.records_not_kept == not_kept;
        if !written.get(&namespace).is_some_and(|old| is_same(old) && now < old.updated_at.0 + REPORT_HEARTBEAT) {
            writes.push(write_report(
                operator,
                namespace,
                GuardReportSpec { updated_at: whole_seconds(now), groups, specs, records_not_kept: not_kept.clone() },
            ));
        }
    }
    written.extend(all(writes).await.into_iter().flatten());
}

async fn write_report(
    operator: &Operator,
    namespace: String,
    spec: GuardReportSpec,
) -> Option<(String, GuardReportSpec)> {
    let name = &operator.args.name;
    let report = GuardReport::new(name, spec);
    let api = Api::<GuardReport>::namespaced(operator.client.clone(), &namespace);
    let written = api.patch_metadata(name, &PatchParams::apply(OPERATOR).force(), &Patch::Apply(&report)).await;
    operator.metrics.wrote("GuardReport", written).ok().map(|_| (namespace, report.spec))
}
