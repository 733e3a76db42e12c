//! Fetches the WASM modules that policies name, several at a time so that one slow registry delays no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use outrider_modules::{Credentials, FetchError, Fetcher, Module};
use outrider_telemetry::Backoff;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::kept_modules;
use crate::Operator;
use crate::retry_after::retry_after;

const CONFIGMAP_POLL: Duration = Duration::from_secs(2);
/// How soon a ConfigMap's module that found no room is read again.
const ROOM_RETRY: Duration = Duration::from_secs(30);
/// The most that a registry's `Retry-After` counts for.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Any policy's author can name any number of modules, so both those on their way and those held are bounded.
static PULLS: Semaphore = Semaphore::const_new(6);
/// The room for pulled modules, and again for the others, as a number of the largest that is allowed.
const ROOM: usize = 8;

/// Where a module comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub reference: String,
    /// Of a ConfigMap. `None`: the operator's.
    pub namespace: Option<String>,
    pub pull_secret: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Fetched {
    pub module: Module,
    /// For `oci://`: the reference by digest.
    pub pinned: Option<String>,
}

/// The latest outcome for each source. One that is absent is still on its way.
#[derive(Clone, Debug, Default)]
pub struct Modules(pub BTreeMap<Source, Result<Fetched, String>>);

impl Modules {
    /// A module that was pulled by its tag also answers to its pin.
    pub fn get(&self, source: &Source) -> Option<&Result<Fetched, String>> {
        let by_pin = |(other, outcome): &(&Source, &Result<Fetched, String>)| {
            let pinned = outcome.as_ref().ok().and_then(|fetched| fetched.pinned.as_ref());
            pinned == Some(&source.reference) && other.pull_secret == source.pull_secret
        };
        self.0.get(source).or_else(|| self.0.iter().find(by_pin).map(|(_, outcome)| outcome))
    }

    /// Keeps a module if all that came the same way then fit in `room` bytes. Equal ones share their bytes.
    fn admit(&mut self, source: &Source, mut new: Fetched, room: usize) -> Result<Fetched, String> {
        let others = self.0.iter().filter(|(other, _)| *other != source).flat_map(|(_, outcome)| outcome);
        let alike = others.filter(|fetched| fetched.pinned.is_some() == new.pinned.is_some());
        let cached: BTreeMap<_, _> = alike.map(|fetched| (fetched.module.digest(), &fetched.module)).collect();
        if let Some(&same) = cached.get(new.module.digest()) {
            new.module = same.clone();
        } else if cached.values().map(|module| module.bytes().len()).sum::<usize>() + new.module.bytes().len() > room {
            let which = if new.pinned.is_some() { "pulled" } else { "ConfigMap" };
            return Err(format!(
                "the cluster's {which} modules would exceed {room} bytes, {ROOM} times wasm.maxModuleBytes"
            ));
        }
        self.0.insert(source.clone(), Ok(new.clone()));
        Ok(new)
    }
}

/// Keeps a task for each source that the desired state wants, and forgets the rest.
pub async fn follow(operator: Arc<Operator>) {
    let mut desired = operator.desired.subscribe();
    let mut tasks = BTreeMap::new();
    while desired.changed().await.is_ok() {
        let wanted: BTreeSet<Source> = desired.borrow_and_update().sources().cloned().collect();
        tasks.retain(|source, _| wanted.contains(source));
        let mut modules = operator.modules.lock();
        let kept = wanted.iter().filter_map(|source| Some((source.clone(), modules.get(source)?.clone())));
        *modules = Modules(kept.collect());
        for source in wanted {
            let known = modules.0.contains_key(&source);
            let start = || AbortOnDropHandle::new(tokio::spawn(keep(operator.clone(), source.clone(), known)));
            tasks.entry(source.clone()).or_insert_with(start);
        }
    }
}

/// `known`: an outcome is held already, as for a pin that its tag was pulled for.
async fn keep(operator: Arc<Operator>, source: Source, known: bool) {
    let fetcher = Fetcher::new(operator.args.modules.clone());
    if let Some(name) = source.reference.strip_prefix("builtin://") {
        let outcome = fetcher.builtin(name).map(|module| Fetched { module, pinned: None });
        record(&operator, &source, outcome.map_err(|error| error.to_string()));
    } else if let Some((name, key)) = source.reference.strip_prefix("configmap://").and_then(|at| at.split_once('/')) {
        follow_configmap(&operator, &fetcher, &source, name, key).await;
    } else if !known {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
        loop {
            let Failed { message, pause } = match pull(&operator, &fetcher, &source).await {
                Ok(fetched) => return record(&operator, &source, Ok(fetched)),
                Err(failed) => failed,
            };
            record(&operator, &source, Err(message));
            tokio::time::sleep(backoff.pause().max(pause)).await;
        }
    }
}

fn record(operator: &Operator, source: &Source, outcome: Result<Fetched, String>) {
    match &outcome {
        Ok(fetched) => tracing::info!(source.reference, digest = fetched.module.digest(), "a module is ready"),
        Err(error) => tracing::warn!(source.reference, error, "a module cannot be used"),
    }
    operator.modules.lock().0.insert(source.clone(), outcome);
    operator.stores.reconcile.notify_one();
}

/// Runs for ever. Polling the version needs only `get`; a watch would need the right to list every ConfigMap.
async fn follow_configmap(operator: &Operator, fetcher: &Fetcher, source: &Source, name: &str, key: &str) {
    let namespace = source.namespace.as_ref().unwrap_or(&operator.args.namespace);
    let api = Api::<ConfigMap>::namespaced(operator.client.clone(), namespace);
    let module_in = |found: Option<ConfigMap>| {
        let found = found.ok_or_else(|| format!("there is no ConfigMap {name} in {namespace}"))?;
        let bytes = found.binary_data.unwrap_or_default().remove(key);
        let bytes = bytes.ok_or_else(|| format!("ConfigMap {name} has no key {key} in its binaryData"))?;
        fetcher.check(&bytes.0).map_err(|error| error.to_string())
    };
    let mut seen = None;
    loop {
        let mut pause = CONFIGMAP_POLL;
        // While the API server is away, the last outcome stands.
        if let Ok(found) = api.get_metadata_opt(name).await
            && let version = Some(found.map(|found| found.metadata.resource_version))
            && version != seen
            && let Ok(found) = api.get_opt(name).await
        {
            let module = module_in(found);
            let usable = module.is_ok();
            let outcome = module.and_then(|module| admit(operator, source, Fetched { module, pinned: None }));
            if usable && outcome.is_err() {
                pause = ROOM_RETRY;
            } else {
                seen = version;
            }
            record(operator, source, outcome);
        }
        tokio::time::sleep(pause).await;
    }
}

/// Why a pull failed, and the pause that its registry asked for.
struct Failed {
    message: String,
    pause: Duration,
}

impl From<String> for Failed {
    fn from(message: String) -> Self {
        Self { message, pause: Duration::ZERO }
    }
}

impl From<FetchError> for Failed {
    fn from(error: FetchError) -> Self {
        let asked = match &error {
            FetchError::Busy { retry_after: value, .. } => retry_after(value, jiff::Timestamp::now()),
            _ => None,
        };
        Self { message: error.to_string(), pause: asked.unwrap_or_default().min(LONGEST_PAUSE) }
    }
}

async fn pull(operator: &Operator, fetcher: &Fetcher, source: &Source) -> Result<Fetched, Failed> {
    fetcher.check_allowed(&source.reference)?;
    if let Some(module) = kept_modules::load(operator, fetcher, source).await {
        return Ok(admit(operator, source, Fetched { module, pinned: Some(source.reference.clone()) })?);
    }
    let mut credentials = Credentials::default();
    if let Some(name) = &source.pull_secret {
        let namespace = &operator.args.namespace;
        let problem = |cause: String| format!("the pull Secret {name} in {namespace}: {cause}");
        let secret = Api::<Secret>::namespaced(operator.client.clone(), namespace).get_opt(name).await;
        let secret = secret.map_err(|error| problem(error.to_string()))?.ok_or_else(|| problem("not found".into()))?;
        let config = secret.data.unwrap_or_default().remove(".dockerconfigjson");
        let config = config.ok_or_else(|| problem("it is not of type kubernetes.io/dockerconfigjson".into()))?;
        credentials.add_docker_config(&config.0).map_err(|error| problem(error.to_string()))?;
    }
    let _turn = PULLS.acquire().await;
    let pulled = fetcher.pull(&source.reference, &credentials).await?;
    let fetched = admit(operator, source, Fetched { module: pulled.module, pinned: Some(pulled.pinned.clone()) })?;
    if let Err(error) =
        kept_modules::save(operator, &pulled.pinned, source.pull_secret.as_deref(), &fetched.module).await
    {
        tracing::warn!(source.reference, %error, "cannot keep a copy of a module; a restart will need its registry");
    }
    Ok(fetched)
}

fn admit(operator: &Operator, source: &Source, fetched: Fetched) -> Result<Fetched, String> {
    let room = operator.args.modules.max_module_bytes.saturating_mul(ROOM);
    operator.modules.lock().admit(source, fetched, room)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(name: &str) -> Module {
        let builtin_guards = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/guards");
        let fetcher = Fetcher::new(outrider_modules::Settings { builtin_guards, ..Default::default() });
        fetcher.builtin(name).expect("run `make guards`")
    }

    fn source(reference: &str) -> Source {
        Source { reference: reference.into(), namespace: None, pull_secret: None }
    }

    #[tokio::test]
    async fn a_busy_registry_gets_the_pause_that_it_asks_for() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let busy = async || (http::StatusCode::TOO_MANY_REQUESTS, [(http::header::RETRY_AFTER, "90")]);
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(busy)).into_future());
        let settings = outrider_modules::Settings { plain_http_registries: vec![host.clone()], ..Default::default() };
        let pulled = Fetcher::new(settings)
            .pulling_from(|address| address.is_loopback())
            .pull(&format!("oci://{host}/a:1"), &Credentials::default())
            .await;
        let Failed { message, pause } = pulled.unwrap_err().into();
        assert!(message.ends_with("status 429") && pause == Duration::from_secs(90), "{message}");
    }

    #[test]
    fn pulled_modules_are_held_within_their_room_and_an_equal_one_takes_none() {
        let (mut modules, room) = (Modules::default(), guard("replace-text").bytes().len());
        let mut admit = |reference: &str, name: &str| {
            modules.admit(&source(reference), Fetched { module: guard(name), pinned: Some(reference.into()) }, room)
        };
        let (first, equal) = (admit("a", "replace-text").unwrap(), admit("b", "replace-text").unwrap());
        assert!(Arc::ptr_eq(first.module.bytes(), equal.module.bytes()));
        assert!(admit("c", "prompt-injection").unwrap_err().contains("wasm.maxModuleBytes"));
    }

    #[test]
    fn configmaps_have_a_room_of_their_own_in_which_an_edit_replaces_the_old_module() {
        let sizes = ["replace-text", "prompt-injection"].map(|name| guard(name).bytes().len());
        let (mut modules, room) = (Modules::default(), sizes.into_iter().max().unwrap());
        let mut admit = |reference: &str, name: &str, pinned: bool| {
            let fetched = Fetched { module: guard(name), pinned: pinned.then(|| reference.into()) };
            modules.admit(&source(reference), fetched, room).map(drop)
        };
        assert_eq!(admit("pulled", "prompt-injection", true), Ok(()));
        assert_eq!([admit("a", "prompt-injection", false), admit("a", "replace-text", false)], [Ok(()), Ok(())]);
        assert!(admit("b", "prompt-injection", false).unwrap_err().contains("ConfigMap modules would exceed"));
    }
}
