//! Which names the agent resolved to which address. Plain TCP shows only an address, and rules are written in names.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

const GENERATION: usize = 2048;
const NAMES_PER_ADDRESS: usize = 8;

type Table = HashMap<IpAddr, Vec<Arc<str>>>;

/// Entries outlive their TTL, since clients keep addresses for as long as they like. When the young generation is
/// full the old one goes; an entry that is used moves to the young.
#[derive(Default)]
pub struct Names(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: Table,
    old: Table,
}

impl Names {
    pub fn remember(&self, address: IpAddr, name: &str) {
        let mut generations = self.0.lock();
        let names = renew(&mut generations, address);
        names.retain(|known| **known != *name);
        names.truncate(NAMES_PER_ADDRESS - 1);
        names.insert(0, name.into());
    }

    /// The most recently resolved first.
    pub fn of(&self, address: IpAddr) -> Vec<Arc<str>> {
        let mut generations = self.0.lock();
        let known = generations.young.contains_key(&address) || generations.old.contains_key(&address);
        if known { renew(&mut generations, address).clone() } else { Vec::new() }
    }
}

fn renew(Generations { young, old }: &mut Generations, address: IpAddr) -> &mut Vec<Arc<str>> {
    let earlier = old.remove(&address);
    if young.len() >= GENERATION && !young.contains_key(&address) {
        *old = std::mem::take(young);
    }
    young.entry(address).or_insert(earlier.unwrap_or_default())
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
