//! Copies of pulled modules, in ConfigMaps of the operator's namespace. With them, a replica that starts while a
//! registry is down can still start pods.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ListParams, ObjectMeta};
use kube::{Resource, ResourceExt};
use outrider_modules::{Fetcher, Module, digest};

use super::modules::Source;
use crate::Operator;

/// Its value is the same on all parts of one module.
const KEY_LABEL: &str = "outrider.dev/module";
const DIGEST_ANNOTATION: &str = "outrider.dev/digest";
const DATA: &str = "part";
/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 900 << 10;
/// The leader may hear of a policy later than the replica that pulled its module.
const GRACE: SignedDuration = SignedDuration::from_mins(5);

/// The pull Secret counts, so that a policy with no login gets no module that needed one.
fn key(pinned: &str, pull_secret: Option<&str>) -> String {
    digest(format!("{pinned} {}", pull_secret.unwrap_or_default()).as_bytes())["sha256:".len()..][..40].to_owned()
}

fn api(operator: &Operator) -> Api<ConfigMap> {
    Api::namespaced(operator.client.clone(), &operator.args.namespace)
}

fn name(key: &str, part: usize) -> String {
    format!("outrider-module-{key}-{part}")
}

pub async fn save(operator: &Operator, pinned: &str, pull_secret: Option<&str>, module: &Module) -> kube::Result<()> {
    let key = key(pinned, pull_secret);
    for (part, bytes) in module.bytes().chunks(PART_BYTES).enumerate() {
        let metadata = ObjectMeta {
            name: Some(name(&key, part)),
            labels: Some([(KEY_LABEL.into(), key.clone())].into()),
            annotations: Some([(DIGEST_ANNOTATION.into(), module.digest().into())].into()),
            ..ObjectMeta::default()
        };
        let binary_data = Some(BTreeMap::from([(DATA.into(), ByteString(bytes.to_vec()))]));
        let object = ConfigMap { metadata, binary_data, immutable: Some(true), data: None };
        match api(operator).create(&Default::default(), &object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            created => drop(operator.metrics.wrote("ConfigMap", created)?),
        }
    }
    Ok(())
}

/// None unless the source is pinned, and its copy whole.
pub async fn load(operator: &Operator, fetcher: &Fetcher, source: &Source) -> Option<Module> {
    let key = key(&source.reference, source.pull_secret.as_deref());
    let (mut bytes, mut digest) = (Vec::new(), None);
    for part in 0..operator.args.modules.max_module_bytes.div_ceil(PART_BYTES) {
        let Some(mut found) = api(operator).get_opt(&name(&key, part)).await.ok()? else { break };
        digest = found.annotations_mut().remove(DIGEST_ANNOTATION);
        bytes.extend(found.binary_data?.remove(DATA)?.0);
    }
    let digest = digest?;
    fetcher.check(&bytes).ok().filter(|module| module.digest() == digest)
}

/// Deletes the copies that no policy names any more.
pub async fn sweep(operator: &Operator, now: Timestamp) -> kube::Result<()> {
    let found = api(operator).list_metadata(&ListParams::default().labels(KEY_LABEL)).await?;
    let desired = operator.desired.borrow().clone();
    let wanted: BTreeSet<_> =
        desired.sources().map(|source| key(&source.reference, source.pull_secret.as_deref())).collect();
    for part in found {
        let is_old = part.meta().creation_timestamp.as_ref().is_some_and(|made| now.duration_since(made.0) > GRACE);
        if is_old && !part.labels().get(KEY_LABEL).is_some_and(|key| wanted.contains(key)) {
            let _ =
                operator.metrics.wrote("ConfigMap", api(operator).delete(&part.name_any(), &Default::default()).await);
        }
    }
    Ok(())
}
