//! A cache of one kind, holding only what the operator needs of each object.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::{WatchStreamExt, watcher};
use tokio::sync::watch;

/// A namespace, empty for a cluster-wide object, and a name.
pub type Key = (String, String);
pub type Objects<T> = Arc<BTreeMap<Key, Arc<T>>>;

/// `None` until the first list has arrived.
pub struct Store<T>(watch::Sender<Option<Objects<T>>>);

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

/// The objects of one namespace.
pub fn within<'a, T>(objects: &'a Objects<T>, namespace: &'a str) -> impl Iterator<Item = &'a Arc<T>> {
    let from = objects.range((namespace.to_owned(), String::new())..);
    from.take_while(move |((found, _), _)| found == namespace).map(|(_, object)| object)
}

impl<T: PartialEq> Store<T> {
    pub fn snapshot(&self) -> Objects<T> {
        self.0.borrow().clone().unwrap_or_default()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.borrow().as_ref()?.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Objects<T>>> {
        self.0.subscribe()
    }

    pub async fn synced(&self) {
        let _ = self.subscribe().wait_for(Option::is_some).await;
    }

    /// Keeps the store current for ever, and calls `changed` after each change to what it holds.
    ///
    /// Objects arrive untyped and are read one by one, so one that makes no sense holds up no other.
    pub async fn follow(
        &self,
        client: kube::Client,
        resource: ApiResource,
        config: watcher::Config,
        read: impl Fn(DynamicObject) -> Option<T>,
        changed: impl Fn(),
    ) {
        let api = Api::<DynamicObject>::all_with(client, &resource);
        let mut events = watcher(api, config.page_size(100).timeout(super::contact::WATCH_SECONDS))
            .backoff(Retry::default())
            .boxed();
        let key = |object: &DynamicObject| {
            (object.metadata.namespace.clone().unwrap_or_default(), object.metadata.name.clone().unwrap_or_default())
        };
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            let modified = match event {
                Ok(watcher::Event::Init) => {
                    listed.clear();
                    false
                }
                Ok(watcher::Event::InitApply(object)) => {
                    let key = key(&object);
                    listed.extend(read(object).map(|value| (key, Arc::new(value))));
                    false
                }
                Ok(watcher::Event::InitDone) => {
                    self.0.send_replace(Some(Arc::new(std::mem::take(&mut listed))));
                    true
                }
                Ok(watcher::Event::Apply(object)) => self.put(key(&object), read(object)),
                Ok(watcher::Event::Delete(object)) => self.put(key(&object), None),
                Err(error) => {
                    tracing::warn!(kind = resource.kind, %error, "a watch failed; trying again");
                    false
                }
            };
            if modified {
                changed();
            }
        }
    }

    fn put(&self, key: Key, value: Option<T>) -> bool {
        self.0.send_if_modified(|objects| {
            let objects = objects.get_or_insert_default();
            if objects.get(&key).map(Arc::as_ref) == value.as_ref() {
                return false;
            }
            match value {
                Some(value) => Arc::make_mut(objects).insert(key, Arc::new(value)),
                None => Arc::make_mut(objects).remove(&key),
            };
            true
        })
    }
}

/// The library's default waits up to a minute, which would delay a lockdown after the API server returns.
struct Retry(outrider_telemetry::Backoff);

impl Default for Retry {
    fn default() -> Self {
        Self(outrider_telemetry::Backoff::new(std::time::Duration::from_millis(250), std::time::Duration::from_secs(4)))
    }
}

impl Iterator for Retry {
    type Item = std::time::Duration;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.pause())
    }
}

impl kube::runtime::utils::Backoff for Retry {
    fn reset(&mut self) {
        self.0.reset();
    }
}
