//! A map that stays within a budget by forgetting what was used longest ago.

use std::hash::Hash;

use foldhash::HashMap;

/// Two generations: when the young one has used half of the budget, the old one is dropped.
#[derive(Debug)]
pub struct Recent<K, V> {
    young: HashMap<K, (V, usize)>,
    old: HashMap<K, (V, usize)>,
    young_weight: usize,
    pub budget: usize,
}

impl<K: Hash + Eq + Clone, V> Recent<K, V> {
    pub fn new(budget: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), young_weight: 0, budget }
    }

    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        if self.young_weight + weight > self.budget / 2 {
            self.old = std::mem::take(&mut self.young);
            self.young_weight = 0;
        }
        self.young_weight += weight;
        self.young.insert(key, (value, weight));
    }

    pub fn is_empty(&self) -> bool {
        self.young.is_empty() && self.old.is_empty()
    }

    /// Counts as a use.
    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        if let Some((value, weight)) = self.old.remove(key) {
            self.insert(key.clone(), value, weight);
        }
        self.young.get_mut(key).map(|(value, _)| value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let young = self.young.remove(key).inspect(|(_, weight)| self.young_weight -= weight);
        young.or_else(|| self.old.remove(key)).map(|(value, _)| value)
    }
}
