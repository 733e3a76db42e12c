//! Which names the agent resolved to which address. Plain TCP shows only an address, and rules are written in names.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

const MAX_ADDRESSES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const NAMES_PER_ADDRESS: usize = 8;

/// Entries outlive their TTL, since clients keep addresses for as long as they like.
pub struct Names(Mutex<LruCache<IpAddr, Vec<Arc<str>>>>);

impl Default for Names {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_ADDRESSES).into())
    }
}

impl Names {
    pub fn remember(&self, address: IpAddr, name: &str) {
        let mut addresses = self.0.lock();
        let names = addresses.get_or_insert_mut(address, Vec::new);
        names.retain(|known| **known != *name);
        names.truncate(NAMES_PER_ADDRESS - 1);
        names.insert(0, name.into());
    }

    /// The most recently resolved first.
    pub fn of(&self, address: IpAddr) -> Vec<Arc<str>> {
        self.0.lock().get(&address).cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_in_use_outlasts_a_flood_of_others() {
        let names = Names::default();
        let address = |number: u32| IpAddr::from(number.to_be_bytes());
        names.remember(address(0), "db");
        for number in 1..10_000 {
            names.remember(address(number), "other");
            assert_eq!(names.of(address(0)), ["db".into()]);
        }
        assert!(names.of(address(1)).is_empty());
    }
}
