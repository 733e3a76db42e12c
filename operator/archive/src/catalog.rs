//! The sealed objects, and which of them the retention keeps.
//!
//! One is named `CLASS/NAMESPACE/STAMP-PART-FROM-TO.jsonl.zst`, with its records' first and last time, all in Unix milliseconds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::{Store, StoreError, now};

/// Has the time at which the store was first used.
const BEGUN: &str = "begun";

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub records: Duration,
    pub findings: Duration,
    pub max_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Records,
    Findings,
}

impl Class {
    fn folder(self) -> &'static str {
        if self == Self::Records { "records" } else { "findings" }
    }
}

/// They sort by namespace, then in the order of writing, with each twin after its object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Object {
    pub namespace: Box<str>,
    pub stamp: i64,
    pub part: usize,
    pub from: i64,
    pub to: i64,
    pub class: Class,
    pub size: u64,
}

impl Object {
    pub fn name(&self) -> String {
        let Self { namespace, stamp, part, from, to, class, .. } = self;
        format!("{}/{namespace}/{stamp}-{part}-{from}-{to}.jsonl.zst", class.folder())
    }

    fn parse(class: Class, name: &str, size: u64) -> Option<Self> {
        let [_, namespace, file] = name.split('/').collect::<Vec<_>>()[..] else { return None };
        let numbers: Option<Vec<i64>> = file.strip_suffix(".jsonl.zst")?.split('-').map(|it| it.parse().ok()).collect();
        let [stamp, part, from, to] = numbers?[..] else { return None };
        Some(Self { namespace: namespace.into(), stamp, part: part.try_into().ok()?, from, to, class, size })
    }

    fn is_twin_of(&self, other: &Self) -> bool {
        (&self.namespace, self.stamp, self.part) == (&other.namespace, other.stamp, other.part)
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    objects: BTreeSet<Object>,
    pub begun: i64,
}

impl Catalog {
    pub async fn load(store: &Store) -> Result<Self, StoreError> {
        let stated = store.get(BEGUN).await?.and_then(|text| str::from_utf8(&text).ok()?.parse().ok());
        let mut catalog = Self { objects: BTreeSet::new(), begun: stated.unwrap_or_else(now) };
        // It also shows that the store can be written.
        store.put(BEGUN, catalog.begun.to_string().into()).await?;
        for class in [Class::Records, Class::Findings] {
            let listed = store.list(class.folder()).await?;
            catalog.objects.extend(listed.iter().filter_map(|(name, size)| Object::parse(class, name, *size)));
        }
        Ok(catalog)
    }

    pub fn newest(&self) -> i64 {
        self.objects.iter().map(|object| object.stamp).max().unwrap_or(0)
    }

    pub fn add(&mut self, object: Object) {
        self.objects.insert(object);
    }

    pub fn remove(&mut self, objects: &[Object]) {
        objects.iter().for_each(|object| drop(self.objects.take(object)));
    }

    /// For each namespace, in order: its objects, and the twins of those that are gone.
    pub fn readable(&self, namespace: Option<&str>) -> BTreeMap<Box<str>, Vec<Object>> {
        let mut readable = BTreeMap::<_, Vec<Object>>::new();
        for object in self.objects.iter().filter(|object| namespace.is_none_or(|name| *object.namespace == *name)) {
            let own = readable.entry(object.namespace.clone()).or_default();
            own.extend((!own.last().is_some_and(|last| last.is_twin_of(object))).then(|| object.clone()));
        }
        readable
    }

    /// For room, the oldest of the namespace that has the most go first, and findings only once all else has.
    pub fn expired(&self, retention: Retention, now: i64) -> Vec<Object> {
        let life =
            |class| if class == Class::Records { retention.records } else { retention.findings.max(retention.records) };
        let is_old =
            |object: &&Object| u128::try_from(now - object.stamp).is_ok_and(|age| age > life(object.class).as_millis());
        let (mut expired, kept): (Vec<_>, Vec<_>) = self.objects.iter().partition(is_old);
        let mut excess = kept.iter().map(|object| object.size).sum::<u64>().saturating_sub(retention.max_bytes);
        for class in [Class::Records, Class::Findings] {
            let mut namespaces = BTreeMap::<&str, (u64, Vec<&Object>)>::new();
            for object in kept.iter().rev().filter(|object| excess > 0 && object.class == class) {
                let (size, newest_first) = namespaces.entry(&object.namespace).or_default();
                *size += object.size;
                newest_first.push(object);
            }
            while excess > 0
                && let Some((size, newest_first)) = namespaces.values_mut().max_by_key(|(size, _)| *size)
                && let Some(oldest) = newest_first.pop()
            {
                (*size, excess) = (*size - oldest.size, excess.saturating_sub(oldest.size));
                expired.push(oldest);
            }
        }
        expired.into_iter().cloned().collect()
    }
}
