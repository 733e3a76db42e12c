//! Rate limits and data budgets, as token buckets that outlive a change of policy.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::decision::Origin;
use crate::diagnostic::Problems;
use crate::units::parse_duration;

/// Past this many buckets the full ones are forgotten, and new ones of a rule share one bucket.
const MOST_BUCKETS: usize = 4096;

/// So much per period.
#[derive(Clone, Debug)]
pub(crate) struct Allowance {
    pub origin: Origin,
    amount: u64,
    period: Duration,
}

impl Allowance {
    /// `name` is the field that holds the amount, below the field of `origin`.
    pub fn new(origin: Origin, name: &str, amount: u64, per: Option<&str>, problems: &mut Problems) -> Self {
        problems.refuse(amount == 0, &origin.field, name, "must be at least 1; to allow none, use action: Deny");
        let period = problems.take(&origin.field, "per", parse_duration(per.unwrap_or("1m")));
        Self { origin, amount: amount.max(1), period: period.unwrap_or_default() }
    }
}

/// What has been spent so far. Keep one for the life of the process.
#[derive(Debug, Default)]
pub struct Meters {
    /// For each bucket, the time in nanoseconds at which it is full again.
    full_at: Mutex<HashMap<u64, u128>>,
    keys: RandomState,
}

impl Meters {
    /// Takes `cost` from the bucket of `subject`, or nothing if there isn't that much left.
    pub(crate) fn spend(&self, allowance: &Allowance, subject: &str, cost: u64, now: SystemTime) -> bool {
        let Allowance { origin, amount, period } = allowance;
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let kind = origin.field.rsplit('.').next();
        let key_of = |subject: &str| self.keys.hash_one((&origin.policy, &origin.rule, kind, amount, period, subject));
        let mut key = key_of(subject);
        let mut buckets = self.full_at.lock();
        if buckets.len() >= MOST_BUCKETS && !buckets.contains_key(&key) {
            buckets.retain(|_, full_at| *full_at > now);
            if buckets.len() >= MOST_BUCKETS {
                key = key_of("");
            }
        }
        let full_at = buckets.entry(key).or_insert(now);
        let limit = now + period.as_nanos();
        // The clamp forgives a clock that was set back.
        let after = (*full_at).clamp(now, limit) + period.as_nanos() * u128::from(cost) / u128::from(*amount);
        if after <= limit {
            *full_at = after;
        }
        after <= limit
    }
}
