//! A map that stays within a budget by forgetting what was used longest ago.

use std::hash::Hash;

use lru::LruCache;

#[derive(Debug)]
pub struct Recent<K: Hash + Eq, V> {
    entries: LruCache<K, (V, usize)>,
    weight: usize,
    pub budget: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn new(budget: usize) -> Self {
        Self { entries: LruCache::unbounded(), weight: 0, budget }
    }

    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        self.weight += weight;
        while self.weight > self.budget
            && let Some((_, (_, freed))) = self.entries.pop_lru()
        {
            self.weight -= freed;
        }
        self.entries.put(key, (value, weight));
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Counts as a use.
    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).map(|(value, _)| value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.pop(key).inspect(|(_, weight)| self.weight -= weight).map(|(value, _)| value)
    }
}
