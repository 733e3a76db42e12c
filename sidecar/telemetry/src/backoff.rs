//! Pauses between retries, spread out so that a fleet does not come back all at once.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// backon's schedule, for loops that never give up and that start again after a success.
#[derive(Debug)]
pub struct Backoff {
    schedule: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        // Jitter adds up to as much again, so the halves keep each pause within its bound.
        let schedule = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(longest / 2);
        let schedule = schedule.with_jitter().without_max_times();
        Self { schedule, pauses: schedule.build() }
    }

    /// Between half and all of a pause that doubles each time.
    pub fn pause(&mut self) -> Duration {
        self.pauses.next().expect("the schedule has no end")
    }

    pub fn reset(&mut self) {
        self.pauses = self.schedule.build();
    }
}
