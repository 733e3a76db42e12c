//! Pauses between retries, spread out so that a fleet does not come back all at once.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// Between half and all of a pause that doubles each time.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        pause.mul_f64(0.5 + (crate::random_id() % 1024) as f64 / 2048.0)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}
